/* The gaps in a thread's trace. */
#pragma once

#include "common/base/json.h"
#include "common/session/calls.h"

struct gap {
	const char *reason, *image; /* the image may be NULL */
	int64_t from_ns, until_ns;
	bool has_address;
	uint64_t address, at_instruction;
	int64_t next_call_id;
};

/* Reads in the order in which they came. */
struct gap_reader {
	struct session *session;
	sqlite3_stmt *query;
	bool has_gap;
	struct gap gap;
};

/* Those that lie within the thread's instructions @from to @until, both included. */
struct gap_reader gap_reader_open(struct session *session, const struct session_thread *thread,
				  uint64_t from, uint64_t until);
void gap_reader_next(struct gap_reader *reader);
void gap_reader_close(struct gap_reader *reader);
#define AUTO_GAPS __attribute__((cleanup(gap_reader_close)))

/* Does @gap, which came after @call was entered, lie inside it? Where the two end together, the gap
 * is inside only a call that goes on across it.
 */
bool gap_is_inside(const struct gap *gap, const struct call *call);

static inline bool gap_is_probe(const struct gap *gap)
{
	return g_strcmp0(gap->reason, gap_reason_name(GAP_PROBE)) == 0;
}

/* "gap: REASON at ADDRESS in IMAGE (what that means)" */
char *gap_describe(const struct gap *gap);
void gap_to_json(json_object *object, const struct gap *gap);
