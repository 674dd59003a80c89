/* Where a stretch of a thread's time went, part by part.
 *
 * Each moment goes to one part only, so the parts add up to the whole. It goes to the first source
 * that covers it: a wait, a context switch, the trace, the samples. What none covers is unknown.
 */
#pragma once

#include "client/support/path.h"

enum part_kind { PART_WAITING, PART_TRACED, PART_OFF_CPU, PART_SAMPLED, PART_UNKNOWN };

struct account_part {
	enum part_kind kind;
	enum source_kind source; /* N_SOURCE_KINDS for context switches, and for the unknown */
	int64_t ns;
	int64_t from_ns, until_ns; /* of its first and last piece */
	unsigned count;		   /* of waits, samples or absences */
	GPtrArray *path;	   /* or NULL */
	int other_tid; /* that ended all its waits, or had its CPU for the longest; or -1 */
};

struct account {
	struct session *session;
	const struct session_thread *thread;
	int64_t from_ns, until_ns;
	GArray *parts;	 /* the longest first */
	bool is_of_call; /* and so its paths end at that call's callees */
};

/* The paths end before @outer, as in path.h. */
struct account *account_new(struct session *session, const struct session_thread *thread,
			    int64_t from_ns, int64_t until_ns, const GArray *outer);
void account_free(struct account *account);
DEFINE_AUTO(account)

static inline const struct account_part *account_part_at(const struct account *account,
							 unsigned index)
{
	return &g_array_index(account->parts, struct account_part, index);
}
