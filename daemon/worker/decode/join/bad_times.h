/* What follows, in the join, from a stream's timestamps that were out of order. */
#pragma once

#include "daemon/worker/decode/join/coverage.h"
#include "daemon/worker/decode/join/feeder.h"

/* One for each stream, at first all zeros. */
struct bad_times {
	unsigned gap; /* the number, from 1, of the gap for the last piece's times; or 0 */
	int64_t unordered_from_ns, unordered_until_ns;
};

void bad_times_enter(struct bad_times *bad, const struct raw_input *source,
		     const struct fed_piece *fed, struct coverage *coverage);
/* Adds to @gaps, which are struct open_gap. */
void bad_times_leave(struct bad_times *bad, const struct fed_piece *fed, GArray *gaps);

/* Is it unknown where a slice of this time belongs among those of other CPUs? */
static inline bool bad_times_hide_order(const struct bad_times *bad, int64_t ns)
{
	return ns >= bad->unordered_from_ns && ns < bad->unordered_until_ns;
}
