/* The least of programs: outer() is called 20 times, and calls leaf() 3 times each. */
static volatile int total;

__attribute__((noinline)) static void leaf(void)
{
	total++;
}

__attribute__((noinline)) static void outer(void)
{
	for (int i = 0; i < 3; i++)
		leaf();
}

void _start(void)
{
	for (int i = 0; i < 20; i++)
		outer();
	__asm__ volatile("mov x0, #0\n mov x8, #94\n svc #0"); /* exit_group(0) */
}
