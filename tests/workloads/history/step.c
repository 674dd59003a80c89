/* A function named STEP, as a library or as a program that calls it as often as its argument says.
 * With a second argument it then prints a line, and waits for the end of its input.
 * SHAPE changes its branches, so that one build cannot pass for another.
 */
#include <stdlib.h>
#include <unistd.h>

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
	return argc > 2 &&
	       (write(STDOUT_FILENO, "\n", 1) != 1 || read(STDIN_FILENO, &argc, 1) != 0);
}
