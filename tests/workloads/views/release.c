/* Usage: release REQUESTS
 *
 * Two releases of a service. With -DSECOND, parse is ten times as long and pack a tenth, lookup is
 * called three times and not once, audit is new and log_old is gone. Only the second has a clone of
 * scale.
 */
#include <stdlib.h>

#define FUNCTION __attribute__((noipa)) static
#ifdef SECOND
#define CHOOSE(first, second) second
#else
#define CHOOSE(first, second) first
#endif
#define WORK(rounds)                       \
	for (int i = 0; i < (rounds); i++) \
	sink++

static volatile unsigned sink;

FUNCTION void parse(void)
{
	WORK(CHOOSE(10, 100));
}

FUNCTION void pack(void)
{
	WORK(CHOOSE(50, 5));
}

FUNCTION void lookup(void)
{
	WORK(10);
}

FUNCTION void CHOOSE(log_old, audit)(void)
{
	WORK(30);
}

FUNCTION void scale(void) __asm__(CHOOSE("scale", "scale.constprop.0"));
FUNCTION void scale(void)
{
	WORK(5);
}

FUNCTION void serve(void)
{
	parse();
	for (int i = 0; i < CHOOSE(1, 3); i++)
		lookup();
	CHOOSE(log_old, audit)();
	scale();
	pack();
	sink++;
}

int main(int argc, char **argv)
{
	for (long i = argc > 1 ? strtol(argv[1], NULL, 10) : 0; i > 0; i--)
		serve();
	return 0;
}
