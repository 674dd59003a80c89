/* A program that spends its time in a variant of an ifunc, and that exports only the ifuncs. */
#include <stdlib.h>

#define SEPARATE __attribute__((noipa))

typedef void work_fn(long rounds);

static volatile long sink;
static volatile int machine = 1;

SEPARATE static void add_up_plainly(long rounds)
{
	while (rounds--)
		sink += rounds;
}

SEPARATE static void add_up_widely(long rounds)
{
	while (rounds--)
		sink += 2 * rounds;
}

SEPARATE static void no_variant(long rounds)
{
	sink -= rounds;
}

SEPARATE static void remember(work_fn *function)
{
	sink = function != NULL;
}

__attribute__((used)) static work_fn *choose(void)
{
	remember(no_variant);
	return machine ? add_up_widely : add_up_plainly;
}

void add_up(long rounds) __attribute__((ifunc("choose")));

int main(int argc, char **argv)
{
	add_up(argc > 1 ? strtol(argv[1], NULL, 10) : 100);
	no_variant(1);
	return 0;
}
