/* Calls that are long or short beside a gap in the trace. The argument names a scenario. */
#include <string.h>

#define KEPT __attribute__((noipa))

static volatile unsigned sink;

KEPT void leaf(unsigned i)
{
	for (unsigned k = 0; k < 60; k++)
		if (i * 2654435761U >> (20 + k % 4) & 1)
			sink++;
}

/* About 1,000 instructions. */
KEPT void hot(unsigned i)
{
	for (unsigned k = 0; k < 2; k++)
		leaf(i + k);
	sink++;
}

#define LOOP(name)                                    \
	KEPT void name(unsigned rounds)               \
	{                                             \
		for (unsigned i = 0; i < rounds; i++) \
			hot(i);                       \
		sink++;                               \
	}

LOOP(first_phase)
LOOP(second_phase)
LOOP(job)
LOOP(bottom)

KEPT void both_phases(void)
{
	first_phase(1000);
	second_phase(1000);
	sink++;
}

KEPT void jumps_again(void)
{
	sink++;
	both_phases();
}

KEPT void jumps(unsigned stay)
{
	sink++;
	if (!stay)
		jumps_again();
}

/* Its tail calls' functions are called inside them and after them as well. */
KEPT void phases(void)
{
	jumps(0);
	jumps(1);
	bottom(300);
	sink++;
}

KEPT void jobs(void)
{
	static volatile unsigned count = 4;

	for (unsigned i = 0; i < count; i++)
		job(700);
	sink++;
}

KEPT void one_slow_job(void)
{
	static volatile unsigned count = 41;

	for (unsigned i = 0; i < count; i++)
		job(i == 20 ? 1500 : 2);
	sink++;
}

/* Each level works on its way in and on its way out. */
KEPT void recurse(unsigned depth)
{
	for (unsigned i = 0; i < 300; i++)
		hot(i);
	if (depth)
		recurse(depth - 1);
	else
		bottom(1000);
	for (unsigned i = 0; i < 300; i++)
		hot(i);
}

int main(int argc, char **argv)
{
	if (strcmp(argv[argc - 1], "phases") == 0)
		phases();
	else if (strcmp(argv[argc - 1], "jobs") == 0)
		jobs();
	else if (strcmp(argv[argc - 1], "one_slow_job") == 0)
		one_slow_job();
	else
		recurse(3);
	return sink == 0;
}
