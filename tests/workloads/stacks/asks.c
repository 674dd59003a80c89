/* Does a little work, takes a signal, and asks for a snapshot. */
#include <signal.h>

#include "include/backtrail.h"
#include "scenario.h"

static struct backtrail recorder;

FN static void notice(int number)
{
	sink += (unsigned)number;
}

FN static void ask(void)
{
	probe();
	backtrail_trigger(&recorder, "asked");
	NO_TAIL();
}

int main(void)
{
	backtrail_open(&recorder);
	signal(SIGUSR1, notice);
	raise(SIGUSR1);
	notice(0);
	ask();
	settled();
	sleep(1);
	return 0;
}
