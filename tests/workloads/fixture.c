/* What the daemon records for tests/formats. It moves to CPU 1, where nothing else runs, spends its
 * time in leaf(), and crashes in fail().
 */
__attribute__((noinline)) static void spin(void)
{
	__asm__ volatile(".rept 200\n fdiv d0, d0, d0\n .endr" ::: "d0");
}

__attribute__((noinline)) static void leaf(void)
{
	for (int i = 0; i < 200; i++)
		spin();
}

__attribute__((noinline)) static void outer(void)
{
	for (int i = 0; i < 3; i++)
		leaf();
}

__attribute__((noinline)) static void fail(void)
{
	__asm__ volatile("mov x0, #0x18\n str x0, [x0]" ::: "x0");
}

static void move_to_cpu_1(void)
{
	static const unsigned long mask = 2;

	/* sched_setaffinity(0, 8, &mask) */
	__asm__ volatile("mov x2, %0\n mov x0, #0\n mov x1, #8\n mov x8, #122\n svc #0" ::"r"(&mask)
			 : "x0", "x1", "x2", "x8");
}

void _start(void)
{
	move_to_cpu_1();
	for (int i = 0; i < 20; i++)
		outer();
	fail();
}
