/* Which code ran in a slice, without order or times. That takes a fraction of what listing its
 * ranges does, and is spread over the CPUs.
 */
#pragma once

#include "daemon/worker/replay/replay.h"

struct outliner;

/* A row of `slices`. */
struct slice_outline {
	int64_t stream;
	uint64_t piece, skipped, instructions;
	/* Each struct replay_range at least once, with only its addresses, image and privilege. */
	GArray *ranges;
};

struct outliner *outliner_new(struct replay *replay);
void outliner_free(struct outliner *outliner);

/* How many slices are worth giving at once. */
unsigned outliner_batch(const struct outliner *outliner);
/* Add to the `ranges` of each. */
bool outliner_run(struct outliner *outliner, struct slice_outline *slices, unsigned count,
		  GError **error);
