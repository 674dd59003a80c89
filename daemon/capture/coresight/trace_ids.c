#include "daemon/capture/coresight/trace_ids.h"

/* An STM or another such source may hold a few. */
#define IDS_OF_OTHERS 4

static unsigned count_open(const struct group *group)
{
	unsigned count = 0;

	for (unsigned i = 0; i < group->rings->len; i++)
		count += ((const struct ring *)group->rings->pdata[i])->aux.bytes != NULL;
	return count;
}

static bool uses_all_ids(unsigned open_rings)
{
	return open_rings <= MAX_TRACE_ID && open_rings >= MAX_TRACE_ID - IDS_OF_OTHERS;
}

/* Vendors carry these changes back, so the count tells more than the kernel's version. */
static const char *find_limit(const GPtrArray *groups, const struct group *group)
{
	unsigned in_machine = 0;

	if (uses_all_ids(count_open(group)))
		return "the kernel has 111 trace ids for all the CPUs of one ETR, and none is left; capture.cpus chooses which CPUs get them";
	for (unsigned i = 0; i < groups->len; i++)
		in_machine += count_open(groups->pdata[i]);
	if (uses_all_ids(in_machine))
		return "Linux 6.3 to 6.11 have 111 trace ids for the whole machine, and none is left; capture.cpus chooses which CPUs get them, and Linux 6.12 has enough";
	return NULL;
}

/* The kernel gives ids back only when its last trace event ends, so trying again is of no use. */
void trace_ids_blame(const GPtrArray *groups, const struct group *group)
{
	for (unsigned i = 0; i < group->rings->len; i++) {
		struct ring *ring = group->rings->pdata[i];
		const char *limit = ring->lacked_memory ? find_limit(groups, group) : NULL;

		ring->lacked_memory = false;
		if (!limit)
			continue;
		ring_fail(ring, RING_FAILED, limit);
		ring->aux.retry_at = TIME_MAX;
	}
}
