/* What trace must get right. docs/doctor.md has each check's terms. */
#include <string.h>

#include "client/doctor/report/check.h"
#include "client/doctor/report/idle_states.h"
#include "client/doctor/report/trace_facts.h"
#include "client/doctor/report/walk_match.h"
#include "common/base/units.h"

#define COUNTED_STEPS 4000
#define SHORT_STEPS 1000
#define MOVES 8
#define SYSTEM_CALLS 100
#define SLEEP_S 1
/* Longer than any idle state asks for. */
#define LEAST_IDLE_NS (20 * NS_PER_MS)
/* Four times what a step takes with a timestamp after each of its branches. */
#define MOST_BYTES_OF_STEP 128
/* Of the steps that a wrapped ring spans, one in so many may fall into its gaps. */
#define WRAP_LOSS_SHARE 4
#define CRASH_PATIENCE_US (30 * G_USEC_PER_SEC)
#define POLL_US 20000

#define COUNT(number) format_count((uint64_t)(number)).text

/* The steps that a session must have, and the moment at which the first was ordered. */
struct expected_walk {
	int64_t id;
	unsigned from, until;
	int64_t began_us, frozen_us;
};

static struct expected_walk expect_from_here(const struct rig *rig)
{
	return (struct expected_walk){ .from = rig->workload->steps->len,
				       .began_us = g_get_monotonic_time() };
}

static void expect_until_here(const struct rig *rig, struct expected_walk *expected)
{
	expected->until = rig->workload->steps->len;
	expected->frozen_us = g_get_monotonic_time();
}

static bool freeze(struct rig *rig, struct expected_walk *expected, GError **error)
{
	if (!rig_snapshot(rig, &expected->id, error))
		return false;
	expect_until_here(rig, expected);
	return true;
}

static bool has_strategy(const struct rig *rig, const char *strategy)
{
	return strcmp(text_in(rig_cpu_status(rig), "strategy"), strategy) == 0;
}

static bool fail_with_gaps(struct check_outcome *outcome, const struct walk_match *match,
			   const char *what)
{
	return check_conclude(outcome, CHECK_FAILED, "%s; %s%s", what,
			      *match->gaps ? "the gaps are: " : "there is no gap", match->gaps);
}

/* Fails the check if what the session does show is wrong. */
static struct walk_match *match_session(struct rig *rig, const struct expected_walk *expected,
					struct check_outcome *outcome, GError **error)
{
	AUTO(walk_match) struct walk_match *match = NULL;
	g_autoptr(GError) cause = NULL;

	if (!rig_open_session(rig, expected->id, &cause)) {
		check_conclude(outcome, CHECK_FAILED, "the snapshot gave no session: %s",
			       cause->message);
		return NULL;
	}
	match = walk_match_new(rig->session, rig->workload, expected->until, error);
	if (!match)
		return NULL;
	if (match->is_wrong)
		fail_with_gaps(outcome, match, "the trace shows calls that were not made so");
	else if (strstr(match->gaps, "damaged") || strstr(match->gaps, "decoder-failed") ||
		 (rig->view != VIEW_WORKLOAD_KERNEL && rig->is_scoped &&
		  strstr(match->gaps, "mismatch")))
		fail_with_gaps(outcome, match, "some of the trace cannot be decoded");
	else
		return g_steal_pointer(&match);
	return NULL;
}

static bool was_crowded_out(const struct rig *rig, const struct expected_walk *expected)
{
	g_autoptr(sqlite3_stmt) gap = session_query(
		rig->session,
		"SELECT 1 FROM gaps JOIN streams ON streams.id = stream WHERE reason = 'overwritten'"
		" AND cpu = ? AND gaps.until_ns > ?",
		"il", rig->cpus[0], (expected->began_us - expected->frozen_us) * NS_PER_US);

	return !rig->is_scoped && session_next(rig->session, gap);
}

static bool leave_to_luck(struct check_outcome *outcome, const char *why)
{
	outcome->by_luck = true;
	return check_conclude(outcome, CHECK_NOT_MADE, "%s", why);
}

/* A loss that is no fault of the hardware or of Backtrail leaves the question open. */
static bool conclude_loss(const struct rig *rig, const struct expected_walk *expected,
			  const struct walk_match *match, struct check_outcome *outcome)
{
	g_autofree char *what =
		g_strdup_printf("the trace has %s calls where %s were made", COUNT(match->seen),
				COUNT(expected->until - MIN(match->first, expected->from)));

	if (strstr(match->gaps, "overflow"))
		return leave_to_luck(outcome, "the trace unit overflowed, and said so");
	if (was_crowded_out(rig, expected))
		return leave_to_luck(outcome, "other programs overwrote the workload's trace");
	return fail_with_gaps(outcome, match, what);
}

/* Every expected step is there, in order and on its CPU. */
static bool has_whole_walk(struct rig *rig, const struct expected_walk *expected,
			   struct check_outcome *outcome, GError **error)
{
	AUTO(walk_match) struct walk_match *match = match_session(rig, expected, outcome, error);

	if (!match)
		return false;
	if (match->first > expected->from || match->seen != expected->until - match->first)
		return conclude_loss(rig, expected, match, outcome);
	return !match->misplaced ||
	       check_conclude(outcome, CHECK_FAILED, "%s calls are shown on the wrong CPU",
			      COUNT(match->misplaced));
}

static int64_t ask(const struct rig *rig, const char *query)
{
	return ask_about_workload(rig->session, rig->workload, query);
}

static bool check_counts(struct rig *rig, struct check_outcome *outcome, GError **error)
{
	struct expected_walk expected = expect_from_here(rig);
	int64_t instructions;

	if (!workload_walk(rig->workload, COUNTED_STEPS, NULL, error) ||
	    !freeze(rig, &expected, error) || !has_whole_walk(rig, &expected, outcome, error))
		return false;
	instructions =
		ask(rig, "SELECT sum(instructions) FROM calls WHERE tid = ? AND function = 'walk'");
	if ((uint64_t)instructions != rig->workload->instructions)
		return check_conclude(outcome, CHECK_FAILED,
				      "the trace has %s instructions where %s were run",
				      COUNT(instructions), COUNT(rig->workload->instructions));
	return check_conclude(outcome, CHECK_HELD,
			      "all %s calls are there in order, with exactly %s instructions",
			      COUNT(COUNTED_STEPS), COUNT(instructions));
}

static bool check_wrap(struct rig *rig, struct check_outcome *outcome, GError **error)
{
	const int64_t ring = number_in(rig_cpu_status(rig), "ring_bytes");
	struct expected_walk expected = expect_from_here(rig);
	AUTO(walk_match) struct walk_match *match = NULL;
	/* The daemon needs time to free a writable ring, and this one is small. */
	const unsigned steps = steps_to_wrap(rig),
		       batch = has_strategy(rig, "trbe-writable") ? COUNTED_STEPS : steps;
	unsigned lost;

	for (unsigned done = 0; done < steps; done += batch)
		if (!workload_walk(rig->workload, batch, NULL, error))
			return false;
	if (!freeze(rig, &expected, error) ||
	    !(match = match_session(rig, &expected, outcome, error)))
		return false;
	if (match->seen == expected.until)
		return check_conclude(outcome, CHECK_NOT_MADE, "the ring did not fill");
	expected.from = match->first;
	lost = expected.until - match->first - match->seen;
	if (match->seen < ring / MOST_BYTES_OF_STEP || lost > match->seen / (WRAP_LOSS_SHARE - 1)) {
		expected.from =
			MIN(match->first, expected.until - (unsigned)(ring / MOST_BYTES_OF_STEP));
		return conclude_loss(rig, &expected, match, outcome);
	}
	if (!strstr(match->gaps, "overwritten") ||
	    (lost && !strstr(match->gaps, "wrap") && !strstr(match->gaps, "truncated") &&
	     !strstr(match->gaps, "overflow")))
		return fail_with_gaps(outcome, match, "calls are missing, and no gap says why");
	return check_conclude(
		outcome, CHECK_HELD,
		"a ring of %s has the last %s of %s calls in order, but for %s in its gaps",
		format_size((uint64_t)ring).text, COUNT(match->seen + lost), COUNT(expected.until),
		COUNT(lost));
}

/* A TRBE's ring keeps its trace through a snapshot, and an ETR's is emptied. */
static bool check_snapshots(struct rig *rig, struct check_outcome *outcome, GError **error)
{
	struct expected_walk first = expect_from_here(rig), second = first;

	if (!workload_walk(rig->workload, SHORT_STEPS, NULL, error) || !freeze(rig, &first, error))
		return false;
	if (has_strategy(rig, "etr"))
		second = expect_from_here(rig);
	return workload_walk(rig->workload, SHORT_STEPS, NULL, error) &&
	       freeze(rig, &second, error) && has_whole_walk(rig, &first, outcome, error) &&
	       has_whole_walk(rig, &second, outcome, error) &&
	       check_conclude(outcome, CHECK_HELD, "the first has its %s calls, and the second %s",
			      COUNT(SHORT_STEPS),
			      second.from ? "its own as many" : "those and its own");
}

/* Of the first CPU, since the workload went to sleep. */
static int64_t longest_idle(const struct rig *rig, const struct expected_walk *expected)
{
	g_autoptr(sqlite3_stmt) row = session_query(
		rig->session,
		"SELECT max(ns) FROM (SELECT at_ns, next_tid,"
		" lead(at_ns) OVER (ORDER BY at_ns) - at_ns AS ns FROM switches WHERE cpu = ?)"
		" WHERE next_tid = 0 AND at_ns BETWEEN ? AND 0",
		"il", rig->cpus[0],
		(expected->began_us - expected->frozen_us) * NS_PER_US - SLEEP_S * NS_PER_S);

	return session_next(rig->session, row) ? sql_int64(row, 0, 0) : 0;
}

/* Under a scope the unit would be started afresh after the sleep, and hide what it had lost. */
static bool check_idle(struct rig *rig, struct check_outcome *outcome, GError **error)
{
	const struct idle_states before = idle_states_read(rig->cpus[0]);
	struct expected_walk expected;
	g_autofree char *depth = NULL;
	int64_t idle_ns;

	if (!workload_order(rig->workload, ORDER_SLEEP, SLEEP_S, error))
		return false;
	depth = idle_states_describe(&before);
	expected = expect_from_here(rig);
	if (!workload_walk(rig->workload, SHORT_STEPS, NULL, error) ||
	    !freeze(rig, &expected, error) || !has_whole_walk(rig, &expected, outcome, error))
		return false;
	idle_ns = longest_idle(rig, &expected);
	if (idle_ns < LEAST_IDLE_NS)
		return leave_to_luck(outcome, "other programs kept the CPU from idling");
	return check_conclude(
		outcome, CHECK_HELD, "all %s calls are there after CPU %d was idle for %s; %s",
		COUNT(SHORT_STEPS), rig->cpus[0], format_duration(idle_ns).text, depth);
}

static bool check_migration(struct rig *rig, struct check_outcome *outcome, GError **error)
{
	struct expected_walk expected = expect_from_here(rig);

	if (rig->n_cpus < 2)
		return check_conclude(outcome, CHECK_NOT_MADE, "it needs two traced CPUs");
	if (strcmp(text_in(rig_cpu_status(rig), "timestamps"), "off") == 0)
		return check_conclude(outcome, CHECK_NOT_MADE,
				      "without timestamps the order across CPUs is not known");
	for (int i = 0; i <= MOVES; i++)
		if (!workload_move(rig->workload, rig->cpus[i % 2], error) ||
		    !workload_walk(rig->workload, COUNTED_STEPS / MOVES, NULL, error))
			return false;
	return freeze(rig, &expected, error) && has_whole_walk(rig, &expected, outcome, error) &&
	       check_conclude(
		       outcome, CHECK_HELD,
		       "all %s calls are in order and on their CPU, over %d moves between CPUs %d and %d",
		       COUNT(expected.until), MOVES, rig->cpus[0], rig->cpus[1]);
}

static bool check_kernel(struct rig *rig, struct check_outcome *outcome, GError **error)
{
	struct expected_walk expected = expect_from_here(rig);
	g_autoptr(sqlite3_stmt) missing = NULL;
	int64_t entries;

	if (!workload_walk(rig->workload, SHORT_STEPS, NULL, error) ||
	    !workload_order(rig->workload, ORDER_ASK_KERNEL, SYSTEM_CALLS, error) ||
	    !workload_walk(rig->workload, SHORT_STEPS, NULL, error) ||
	    !freeze(rig, &expected, error) || !has_whole_walk(rig, &expected, outcome, error))
		return false;
	missing = session_query(
		rig->session,
		"SELECT problem FROM images WHERE kind = 'kernel' AND state = 'missing'", "");
	if (session_next(rig->session, missing))
		return check_conclude(outcome, CHECK_NOT_MADE, "the kernel's code is not known: %s",
				      sql_text(missing, 0, "it could not be read"));
	entries = ask(rig, "SELECT count(*) FROM calls WHERE tid = ?"
			   " AND function = '__arm64_sys_getppid' AND flags & 6 = 0");
	if (entries != SYSTEM_CALLS && ask(rig, "SELECT 1 FROM gaps WHERE reason = 'overflow'"
						" AND tid = ?"))
		return leave_to_luck(outcome, "the trace unit overflowed, and said so");
	return check_conclude(
		outcome, entries == SYSTEM_CALLS ? CHECK_HELD : CHECK_FAILED,
		"%s of %d system calls are followed to the kernel's function and back",
		COUNT(entries), SYSTEM_CALLS);
}

static const char *why_no_crash_rule(const struct rig *rig)
{
	json_object *rule = json_object_array_get_idx(
		json_object_object_get(rig->daemon->status, "triggers"), 0);

	return strcmp(text_in(rule, "state"), "unavailable") == 0 ? text_in(rule, "reason") : NULL;
}

/* A session shows in the store a moment before the daemon can be asked about it. */
static bool await_session(const struct rig *rig, int64_t id)
{
	const int64_t deadline_us = g_get_monotonic_time() + CRASH_PATIENCE_US;
	enum session_state state;

	while ((state = store_state(rig->store, id)) < SESSION_DECODED) {
		if (state == SESSION_ABSENT && g_get_monotonic_time() > deadline_us)
			return false;
		g_usleep(POLL_US);
	}
	return true;
}

static bool check_crash(struct rig *rig, struct check_outcome *outcome, GError **error)
{
	struct expected_walk expected = expect_from_here(rig);

	if (why_no_crash_rule(rig))
		return check_conclude(outcome, CHECK_NOT_MADE, "no rule can see a crash: %s",
				      why_no_crash_rule(rig));
	if (!store_highest_id(rig->store, &expected.id, error) ||
	    !workload_walk(rig->workload, SHORT_STEPS, NULL, error) ||
	    !workload_crash(rig->workload, error))
		return false;
	if (!await_session(rig, ++expected.id))
		return check_conclude(outcome, CHECK_FAILED, "the crash made no session");
	expect_until_here(rig, &expected);
	if (!has_whole_walk(rig, &expected, outcome, error))
		return false;
	if (rig->session->trigger.pid != rig->workload->pid)
		return check_conclude(outcome, CHECK_FAILED, "the session blames another process");
	if (ask(rig, "SELECT fault.start_instruction - crash.start_instruction FROM calls AS crash"
		     " JOIN calls AS fault ON fault.parent_id = crash.id WHERE crash.tid = ?"
		     " AND crash.function = 'crash' AND fault.function = '[data fault]'") !=
	    INSTRUCTIONS_BEFORE_FAULT)
		return check_conclude(
			outcome, CHECK_FAILED,
			"the trace has no data fault at the instruction that crashed");
	return check_conclude(
		outcome, CHECK_HELD,
		"it made a session, with the %s calls before it and the fault at its instruction",
		COUNT(SHORT_STEPS));
}

/* Those with one view stand together, since each change of view is a new daemon. */
static const struct known_check checks[] = {
	{ "counts", VIEW_WORKLOAD, check_counts },	  { "wrap", VIEW_WORKLOAD, check_wrap },
	{ "snapshots", VIEW_WORKLOAD, check_snapshots },  { "crash", VIEW_WORKLOAD, check_crash },
	{ "migration", VIEW_CPUS, check_migration },	  { "idle", VIEW_CPUS, check_idle },
	{ "kernel", VIEW_WORKLOAD_KERNEL, check_kernel }, { 0 },
};

const struct check_suite trace_suite = { "trace", checks, trace_prepare, trace_measure, NULL };
