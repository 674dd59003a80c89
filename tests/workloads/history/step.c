/* A function named STEP, as a library or as a program that calls it as often as its argument says.
 * SHAPE changes its branches, so that one build cannot pass for another.
 */
#include <stdlib.h>

#ifndef STEP
#define STEP step
#define SHAPE 1
#endif

static volatile int sink;

void STEP(int round);

__attribute__((noipa)) void STEP(int round)
{
#pragma GCC unroll 8
	for (int i = 0; i < SHAPE; i++)
		if (round >> i & 1)
			sink += i;
}

int main(int argc, char **argv)
{
	for (long i = argc > 1 ? strtol(argv[1], NULL, 10) : 0; i > 0; i--)
		STEP((int)i);
	return 0;
}
