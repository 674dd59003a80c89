/* Hardware that is broken on purpose. The guest chooses how by writing names to a file that it
 * shares with the host; README.md describes each.
 */
#include <stdio.h>
#include <string.h>

#include "board.h"

static const char *const names[N_FAULTS] = {
	[FAULT_ATOMS] = "atoms",	   [FAULT_WRAP] = "wrap",
	[FAULT_RESTART] = "restart",	   [FAULT_IDLE] = "idle",
	[FAULT_CONTEXT] = "context",	   [FAULT_KERNEL] = "kernel",
	[FAULT_EXCEPTIONS] = "exceptions", [FAULT_ALIGNMENT] = "alignment",
	[FAULT_SPE_LOSS] = "spe-loss",	   [FAULT_SPE_TARGET] = "spe-target",
};

static char *path;
static _Atomic unsigned faults;

void faults_follow(const char *file)
{
	path = strdup(file);
}

static unsigned fault_bit(const char *name)
{
	for (enum fault fault = 0; fault < N_FAULTS; fault++)
		if (strcmp(name, names[fault]) == 0)
			return BIT(fault);
	fprintf(stderr, "board: there is no fault called %s\n", name);
	return 0;
}

void faults_refresh(void)
{
	FILE *file = path ? fopen(path, "r") : NULL;
	unsigned found = 0;
	char name[32];

	if (!file)
		return;
	while (fscanf(file, "%31s", name) == 1)
		found |= fault_bit(name);
	fclose(file);
	faults = found;
}

bool is_broken(enum fault fault)
{
	return faults & BIT(fault);
}
