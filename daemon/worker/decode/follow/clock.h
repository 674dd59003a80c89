/* Trace time: whether a stream's timestamps can be used, and what stands in where they cannot. */
#pragma once

#include "daemon/worker/decode/follow/packets.h"

/* A point in the trace. What came before it ran no later than `ceiling`, and what follows no
 * earlier than `floor`, on the clock of ID.raw.
 */
struct clock_moment {
	int64_t ns; /* the time to show */
	int64_t floor, ceiling;
	bool unordered; /* the thread that follows ran on other CPUs too, in an unknown order */
};

/* How far the clocks of trace and sideband may disagree and still be the same clock. */
#define CLOCK_SLACK_NS (10 * NS_PER_MS)

/* Where timestamps were out of order, by the nearest that were kept. Those may be NO_TIME. */
struct time_doubt {
	bool exists;
	int64_t from_ns, until_ns; /* around the sync periods that damage may have spoilt */
	int64_t undated_from_ns, undated_until_ns; /* around those that were dropped */
};

/* Look at the start of every piece. Sets the time source of each stream, the times of the pieces
 * and the session's origin.
 */
bool clock_survey(struct raw_input *source, GError **error);

/* Fill @moments for a piece, and leave a PACKET_TIME in @packets for each but the first and last,
 * which stand for the piece's ends and have no `ns`. Times never fall.
 */
struct time_doubt clock_date(const struct raw_input *source, const struct piece *piece,
			     struct packets *packets, GArray *moments);

const char *time_source_name(enum time_source time_source);
