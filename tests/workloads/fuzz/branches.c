/* Every kind of branch, in a program small enough to be part of a fuzzer's input. */
#define KEEP __attribute__((noipa))

static long system_call(long number)
{
	register long x8 __asm__("x8") = number, x0 __asm__("x0") = 0;

	__asm__ volatile("svc 0; isb" : "+r"(x0) : "r"(x8) : "memory");
	return x0;
}

KEEP static long leaf(long n)
{
	return n % 5 ? n + 1 : system_call(173);
}

KEEP static long tail(long n)
{
	return leaf(n * 3);
}

KEEP static long recurse(long n) // NOLINT(misc-no-recursion)
{
	return n < 2 ? leaf(n) : recurse(n - 1) ^ recurse(n - 2);
}

static long (*const volatile table[])(long) = { leaf, tail, recurse };

void start(void);
void start(void)
{
	for (long i = 0; i < 24; i++)
		table[i % 3](i % 7);
	system_call(93);
}
