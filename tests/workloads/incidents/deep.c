/* Usage: deep ROUNDS
 *
 * Works for a while, and then crashes ten calls below main, seven of which were entered at the
 * start.
 */
#include <stdlib.h>

#define SEPARATE __attribute__((noipa))
#define VALUES 64

static volatile long sink;
static int *volatile nowhere = (int *)0x18;
static long rounds;

static int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

SEPARATE static void work(long round)
{
	int values[VALUES];

	for (int i = 0; i < VALUES; i++)
		values[i] = (int)((i * 7919L + round * 31) % 101);
	qsort(values, VALUES, sizeof(*values), compare);
	sink += values[3];
}

SEPARATE static void l10_store(void)
{
	*nowhere = 1; /* the fault */
	sink++;
}

#define CALLS(caller, callee)             \
	SEPARATE static void caller(void) \
	{                                 \
		callee();                 \
		sink++;                   \
	}

CALLS(l9_apply, l10_store)

SEPARATE static void l8_row(long round)
{
	work(round);
	if (round == rounds)
		l9_apply();
	sink++;
}

SEPARATE static void l7_scan(void)
{
	for (long round = 0; round <= rounds; round++)
		l8_row(round);
}

CALLS(l6_exec, l7_scan)
CALLS(l5_plan, l6_exec)
CALLS(l4_query, l5_plan)
CALLS(l3_dispatch, l4_query)
CALLS(l2_conn, l3_dispatch)
CALLS(l1_serve, l2_conn)

int main(int argc, char **argv)
{
	rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	l1_serve();
	return EXIT_FAILURE;
}
