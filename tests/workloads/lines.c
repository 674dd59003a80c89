/* For N rounds, a multiple of 10, each marked line runs as often as its comment says. */
#include <stdlib.h>

static volatile unsigned sink;

static inline void twice_inlined(unsigned value)
{
	sink ^= value; /* runs N + N / 2 */
}

__attribute__((noipa)) static void rare(void)
{
	sink += 7; /* runs 1 */
}

__attribute__((noipa)) static void never(void)
{
	sink -= 7; /* runs 0 */
}

__attribute__((noipa)) static void tenth(void)
{
	sink++; /* runs N / 10 */
}

static void (*volatile indirect)(void) = tenth;

__attribute__((noipa)) static void round_of(int i)
{
	twice_inlined(3); /* runs N */
	if (i % 2)
		twice_inlined(5); /* runs N / 2 */
	if (i % 10 == 0)
		indirect(); /* runs N / 10 */
	if (i == 7)
		rare(); /* runs 1 */
	if (i < 0)
		never(); /* runs 0 */
	sink += 2;	 /* runs N */
}

int main(int argc, char **argv)
{
	int rounds = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 10;

	for (int i = 0; i < rounds; i++)
		round_of(i); /* runs N */
	return 0;
}
