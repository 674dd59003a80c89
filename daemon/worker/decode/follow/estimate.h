/* Times for trace that has no usable timestamps, from lining up its changes of thread with the
 * kernel's switch records.
 */
#pragma once

#include "daemon/worker/decode/follow/clock.h"

/* Trace of one thread, up to the next change of thread or the end of its run. */
struct estimate {
	uint64_t start, end; /* offsets in the stream */
	int tid;
	bool after_loss;
	bool unordered;		   /* the thread was on another CPU too within the bounds */
	int64_t from_ns, until_ns; /* the likeliest times, or NO_TIME */
	int64_t floor, ceiling;	   /* the certain bounds */
};

/* Fill the stream's `estimates` if the switch records allow. Notes its untimed_threads. */
bool estimate_stream(struct raw_input *source, struct stream *stream, struct parser *parser,
		     GError **error);

/* Is @tid in several streams that have no timestamps? */
bool estimate_thread_roams(const struct raw_input *source, int tid);

int64_t estimate_start(const struct piece *piece);

/* Put a moment on each side of every context, and at the piece's ends, in place of timestamps. */
void estimate_date(const struct piece *piece, struct packets *packets, GArray *moments);
