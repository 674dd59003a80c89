/* How long the calls of a function took. */
#pragma once

#include "client/support/view.h"

/* One call. Its number counts from 0 among the calls whose entry was seen, thread after thread, and
 * is -1 for any other.
 */
struct timed_call {
	uint64_t value; /* nanoseconds or instructions */
	int64_t id, number;
};

struct distribution {
	bool by_time;
	GArray *whole;	 /* the calls that were seen from entry to exit, by ascending value */
	GArray *partial; /* the others, whose values are only lower bounds; likewise */
	/* The calls whose coroutine or goroutine was switched out, and the pieces that go on with
	 * such. */
	uint64_t parked, resumed;
	uint64_t gaps; /* in the threads, where calls may be missing */
};

struct distribution *distribution_read(const struct view *view, bool by_time);
void distribution_free(struct distribution *distribution);
DEFINE_AUTO(distribution)

/* Of the whole calls, by nearest rank. NULL if there are none. */
const struct timed_call *distribution_percentile(const struct distribution *distribution,
						 unsigned permille);
/* Up to @count of all calls, the slowest first. */
GArray *distribution_slowest(const struct distribution *distribution, unsigned count);

struct formatted distribution_format(const struct distribution *distribution, uint64_t value);
/* Percentiles and histogram: printed for people, or added to @json if that is not NULL. */
void distribution_report(const struct distribution *distribution, json_object *json);
