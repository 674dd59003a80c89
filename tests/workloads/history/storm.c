/* Usage: storm COUNT: execs itself until the file "calm" exists, and makes "raging" after COUNT. */
#include "workload.h"

int main(int argc, char **argv)
{
	long left = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	char next[24];

	if (access("calm", F_OK) == 0)
		return 0;
	if (!left)
		check(creat("raging", 0600) >= 0, "raging");
	snprintf(next, sizeof(next), "%ld", left - 1);
	return execl(argv[0], argv[0], next, NULL);
}
