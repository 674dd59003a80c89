#include "client/doctor/report/idle_states.h"

#include "common/base/sysfs.h"

#define STATE "/sys/devices/system/cpu/cpu%d/cpuidle/state%d"

struct idle_states idle_states_read(int cpu)
{
	struct idle_states states = { .cpu = cpu };

	for (int i = 0; i < MAX_IDLE_STATES; i++)
		states.entries[i] = sysfs_number(-1, STATE "/usage", cpu, i);
	return states;
}

char *idle_states_describe(const struct idle_states *before)
{
	const struct idle_states now = idle_states_read(before->cpu);
	g_autofree char *name = NULL;
	int deepest = -1, count = 0;

	for (; count < MAX_IDLE_STATES && now.entries[count] >= 0; count++)
		if (now.entries[count] > before->entries[count])
			deepest = count;
	if (!count)
		return g_strdup("the kernel knows no deep idle state here");
	if (deepest < 0)
		return g_strdup("it entered none of its idle states");
	name = sysfs_text(STATE "/name", before->cpu, deepest);
	return g_strdup_printf("it went as deep as %s, %s", name ?: "?",
			       deepest == count - 1 ? "its deepest idle state"
						    : "and its deeper states were not tried");
}
