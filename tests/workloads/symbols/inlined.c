/* Two levels of inlining, a static function, a library call and an ifunc. */
#include <stdio.h>
#include <stdlib.h>

static volatile int sink;

static inline __attribute__((always_inline)) void innermost(int n)
{
	sink = n * 3;
}

static inline __attribute__((always_inline)) void middle(int n)
{
	for (int i = 0; i < n; i++)
		innermost(i);
}

static __attribute__((noinline)) void hidden(int n)
{
	middle(n);
	puts(getenv("HOME"));
}

static void (*choose(void))(int)
{
	return hidden;
}

void chosen(int n) __attribute__((ifunc("choose")));

int main(int argc, char **argv)
{
	(void)argv;
	hidden(argc);
	chosen(argc);
	return 0;
}
