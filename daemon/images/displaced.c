#include "daemon/images/displaced.h"

#include "daemon/images/image.h"
#include "daemon/tracker/moved_text.h"

static bool replaces_a_file(const struct state *state, const struct change *change)
{
	const struct process *process = state_process(state, change->pid);
	const struct mapping *first = process ? space_next(process->now.maps, change->start) : NULL;

	return first && first->start < change->end && image_of(first)->kind == KIND_FILE;
}

bool displaced_take(struct displaced *displaced, const struct state *state,
		    const struct sideband *record)
{
	const struct change *change = &record->change;

	if (!may_hold_moved_text(&record->file))
		return false;
	if (replaces_a_file(state, change)) {
		displaced->ranges[displaced->count++ % MAX_DISPLACED] =
			(struct displaced_range){ change->pid, change->start, change->end };
		return true;
	}
	for (unsigned i = 0; i < MIN(displaced->count, MAX_DISPLACED); i++) {
		const struct displaced_range *range = &displaced->ranges[i];

		if (range->pid == change->pid && range->start < change->end &&
		    change->start < range->end)
			return true;
	}
	return false;
}
