#include "client/doctor/report/walk_match.h"

#include <string.h>

struct traced_step {
	struct workload_step step;
	bool follows_gap;
};

int64_t ask_about_workload(struct session *session, const struct workload *workload,
			   const char *query)
{
	g_autoptr(sqlite3_stmt) row = session_query(session, query, "i", workload->pid);

	return session_next(session, row) ? sql_int64(row, 0, 0) : 0;
}

static int64_t next_gap(struct session *session, sqlite3_stmt *gaps)
{
	return session_next(session, gaps) ? sql_int64(gaps, 0, 0) : INT64_MAX;
}

/* A leaf that a gap cut in two has a second row, which was not seen entered. */
static GArray *read_steps(struct session *session, int tid)
{
	GArray *steps = g_array_new(false, false, sizeof(struct traced_step));
	g_autoptr(sqlite3_stmt) gaps = session_query(
		session, "SELECT next_call_id FROM gaps WHERE tid = ? ORDER BY 1", "i", tid);
	g_autoptr(sqlite3_stmt) calls =
		session_query(session,
			      "SELECT id, function, cpu FROM calls WHERE tid = ? AND flags & 2 = 0"
			      " AND function GLOB 'leaf[0-3]' ORDER BY id",
			      "i", tid);
	int64_t gap = next_gap(session, gaps);

	while (session_next(session, calls)) {
		const int64_t id = sql_int64(calls, 0, 0);
		const struct traced_step traced = {
			{ (uint16_t)(sql_text(calls, 1, "leaf0")[strlen("leaf")] - '0'),
			  (uint16_t)sql_int(calls, 2, -1) },
			gap <= id,
		};

		while (gap <= id)
			gap = next_gap(session, gaps);
		g_array_append_val(steps, traced);
	}
	return steps;
}

static bool fits(const struct traced_step *traced, const struct workload_step *steps,
		 unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		if (traced[i].step.leaf != steps[i].leaf)
			return false;
	return true;
}

/* Put a stretch without a gap at the latest place before those that follow it. */
static void place_stretch(struct walk_match *match, const struct workload_step *steps,
			  const struct traced_step *traced, unsigned count)
{
	for (unsigned end = match->first; end >= count; end--) {
		if (!fits(traced, steps + end - count, count))
			continue;
		match->first = end - count;
		for (unsigned i = 0; i < count; i++)
			match->misplaced += traced[i].step.cpu != steps[match->first + i].cpu;
		return;
	}
	match->is_wrong = true;
}

static char *read_gaps(struct session *session, int tid)
{
	g_autoptr(sqlite3_stmt) row = session_query(
		session,
		"SELECT group_concat(reason, ', ') FROM (SELECT DISTINCT reason FROM gaps"
		" WHERE tid = ? OR tid IS NULL ORDER BY 1)",
		"i", tid);

	return g_strdup(session_next(session, row) ? sql_text(row, 0, "") : "");
}

struct walk_match *walk_match_new(struct session *session, const struct workload *workload,
				  unsigned n_steps, GError **error)
{
	AUTO(walk_match) struct walk_match *match = g_new(struct walk_match, 1);
	g_autoptr(GArray) found = read_steps(session, workload->pid);
	const struct traced_step *traced = (const struct traced_step *)found->data;

	*match = (struct walk_match){ .seen = found->len,
				      .first = n_steps,
				      .gaps = read_gaps(session, workload->pid) };
	for (unsigned start = found->len, end = start; start-- > 0 && !match->is_wrong;) {
		if (start && !traced[start].follows_gap)
			continue;
		place_stretch(match, (const struct workload_step *)workload->steps->data,
			      traced + start, end - start);
		end = start;
	}
	return session_check(session, error) ? g_steal_pointer(&match) : NULL;
}

void walk_match_free(struct walk_match *match)
{
	g_free(match->gaps);
	g_free(match);
}
