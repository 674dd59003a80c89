#include "client/doctor/trial.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/base/units.h"
#include "common/session/session.h"

#define CALLS 5000
#define SAMPLES 20
#define ATTEMPTS 3
#define MAX_SPIN_NS (3 * NS_PER_S)
#define STEPS_PER_CALL_IF_SAMPLED 100000

static volatile unsigned probe_sink;

static __attribute__((noinline)) void doctor_probe(unsigned steps)
{
	while (steps--)
		probe_sink++;
}

/* Through this the compiler can neither inline nor clone it. */
static void (*volatile const probe)(unsigned steps) = doctor_probe;

static void report_cpu(struct findings *findings, json_object *cpu, unsigned others)
{
	const char *state = text_in(cpu, "state");
	bool is_busy = strcmp(state, "busy") == 0;
	g_autofree char *more = others ? g_strdup_printf(", like %u more,", others) : g_strdup("");

	report(findings, VERDICT_PROBLEM, is_busy ? "busy" : "recording",
	       is_busy ? "End the other tool; the daemon then takes the hardware by itself."
	       : strcmp(state, "waiting") == 0 ? "Start it, or correct capture.scope."
	       : strcmp(state, "paused") == 0
		       ? "backtrail resume"
		       : "Mend what is named there, or leave the CPU out of capture.cpus.",
	       "CPU %s%s is not recorded: %s.", text_in(cpu, "cpu"), more, text_in(cpu, "reason"));
}

static void report_ring(struct findings *findings, json_object *cpu)
{
	const uint64_t size = (uint64_t)number_in(cpu, "ring_bytes");
	const uint64_t asked = (uint64_t)number_in(cpu, "asked_bytes");

	if (size >= asked)
		report(findings, VERDICT_OK, "ring", NULL, "The ring of CPU %s holds %s (%s).",
		       text_in(cpu, "cpu"), format_size(size).text, text_in(cpu, "strategy"));
	else
		report(findings, VERDICT_WARNING, "ring",
		       strcmp(text_in(cpu, "strategy"), "etr") == 0
			       ? "An ETR needs contiguous memory: boot with a larger cma=, load coresight-catu, or lower capture.memory."
			       : "Free some memory, let it lock more, or lower capture.memory.",
		       "The ring of CPU %s holds %s, which is smaller than the %s asked for.",
		       text_in(cpu, "cpu"), format_size(size).text, format_size(asked).text);
}

static void report_reach(struct findings *findings, json_object *status)
{
	json_object *rules = json_object_object_get(status, "triggers");

	for (size_t i = 0; rules && i < json_object_array_length(rules); i++) {
		const char *warning = text_in(json_object_array_get_idx(rules, i), "reach_warning");

		if (*warning)
			report(findings, VERDICT_WARNING, "reach", text_in(status, "reach_remedy"),
			       "The rule %s.", warning);
	}
}

void check_daemon(struct findings *findings, const struct examined_daemon *examined)
{
	json_object *cpu, *idle = NULL, *smallest = NULL;
	unsigned n_idle = 0;

	for (int i = 0; (cpu = examined_daemon_cpu(examined, i)); i++) {
		const char *state = text_in(cpu, "state");

		if (strcmp(state, "recording") == 0) {
			if (!smallest ||
			    number_in(cpu, "ring_bytes") < number_in(cpu, "asked_bytes"))
				smallest = cpu;
		} else if (!strstr(text_in(cpu, "reason"), "offline") && !n_idle++) {
			idle = cpu;
		}
	}
	if (idle)
		report_cpu(findings, idle, n_idle - 1);
	if (smallest)
		report_ring(findings, smallest);
	report_reach(findings, examined->status);
}

static int64_t cpu_time(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static void call_probe(const struct examined_daemon *examined)
{
	int64_t hertz = number_in(examined->status, "frequency");
	int64_t end = hertz ? cpu_time() + MIN(SAMPLES * NS_PER_S / hertz, MAX_SPIN_NS) : 0;

	for (int i = 0; !hertz && i < CALLS; i++)
		probe(1);
	while (hertz && cpu_time() < end)
		probe(STEPS_PER_CALL_IF_SAMPLED);
}

static bool run_verb(const char *store, const char *verb, int64_t id, GError **error)
{
	g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
	g_autofree char *number = g_strdup_printf("%" PRId64, id), *output = NULL, *errors = NULL;
	const char *argv[] = { self ?: "backtrail", "--store", store, verb, number, NULL };
	int status;

	return g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &output,
			    &errors, &status, error) &&
	       (status == 0 || fail(error, "%s", g_strchomp(errors)));
}

/* It is found by its address, since an installed client has no symbols. */
static bool count_probes(const char *store_path, int64_t id, int64_t *ret_count, GError **error)
{
	AUTO(store) struct store *store = store_open(store_path, false, error);
	AUTO(session) struct session *session = store ? session_open_id(store, id, error) : NULL;
	g_autoptr(sqlite3_stmt) query = NULL;

	if (!session)
		return false;
	query = session_query(
		session,
		"SELECT coalesce(calls, (SELECT count(*) FROM samples WHERE function_id = functions.id))"
		" FROM functions JOIN mappings ON image = path"
		" AND functions.file_offset = ?2 - start_address + mappings.file_offset"
		" WHERE pid = ?1 AND ?2 BETWEEN start_address AND end_address",
		"il", getpid(), (int64_t)(uintptr_t)doctor_probe);
	*ret_count = session_next(session, query) ? sql_int64(query, 0, 0) : 0;
	return session_check(session, error);
}

static bool count_instructions(const char *store_path, int64_t id, int64_t *ret_count,
			       GError **error)
{
	AUTO(store) struct store *store = store_open(store_path, false, error);
	AUTO(session) struct session *session = store ? session_open_id(store, id, error) : NULL;
	g_autoptr(sqlite3_stmt) query = NULL;

	if (!session)
		return false;
	query = session_query(session, "SELECT sum(instructions) FROM streams", "");
	*ret_count = session_next(session, query) ? sql_int64(query, 0, 0) : 0;
	return session_check(session, error);
}

static void delete_trial(const struct examined_daemon *examined, int64_t id)
{
	if (!examined->directory && !run_verb(examined_daemon_store(examined), "delete", id, NULL))
		log_warning("the trial's session, %" PRId64 ", stays in the store", id);
}

/* Doctor is outside the scope, so whatever the scope has run must serve. */
static bool run_scoped_trial(struct findings *findings, const struct examined_daemon *examined)
{
	const char *scope = text_in(examined->status, "scope");
	g_autoptr(GError) error = NULL;
	g_autofree char *state = NULL;
	int64_t id, count = 0;

	if (daemon_trigger(examined->bus, "backtrail doctor", 0, &id, &error)) {
		state = daemon_wait(examined->bus, id, true, &error);
		if (!error)
			count_instructions(examined_daemon_store(examined), id, &count, &error);
		delete_trial(examined, id);
	}
	if (count)
		report(findings, VERDICT_OK, "capture", NULL,
		       "Tracing works: a trial capture has %s instructions of %s.",
		       format_count((uint64_t)count).text, scope);
	else
		report(findings, VERDICT_PROBLEM, "capture",
		       "Let it do some work, and run doctor again as root.",
		       "The trial capture has no trace of %s, to which capture.scope holds it%s%s.",
		       scope, error ? ": " : "", error ? error->message : "");
	return count;
}

/* Full rings of trace take long to decode. A user who may not pause has to wait for that. */
static bool empty_rings(const struct examined_daemon *examined, GError **error)
{
	return examined_daemon_is_sampled(examined) ||
	       !daemon_switch(examined->bus, NS_PER_S, NULL) ||
	       daemon_switch(examined->bus, -1, error);
}

/* Our own daemon copies no binaries, so a second decode has to find them where they are. */
static bool capture_probes(const struct examined_daemon *examined, int64_t *ret_count,
			   GError **error)
{
	const char *store = examined_daemon_store(examined);
	g_autofree char *state = NULL;
	int64_t id;
	bool counted;

	if (examined_daemon_take_cpu(examined) < 0)
		return fail(error, "%s",
			    *text_in(examined->status, "reason")
				    ? text_in(examined->status, "reason")
				    : "doctor may run on no CPU that is recorded");
	if (!empty_rings(examined, error))
		return false;
	call_probe(examined);
	if (!daemon_trigger(examined->bus, "backtrail doctor", 0, &id, error))
		return false;
	state = daemon_wait(examined->bus, id, true, error);
	counted = !*error && count_probes(store, id, ret_count, error) &&
		  (*ret_count || (run_verb(store, "decode", id, error) &&
				  count_probes(store, id, ret_count, error)));
	delete_trial(examined, id);
	return counted;
}

/* Up to a sync period of trace is lost wherever a ring wraps. */
bool run_trial(struct findings *findings, const struct examined_daemon *examined)
{
	const bool sampled = examined_daemon_is_sampled(examined);
	g_autoptr(GError) error = NULL;
	int64_t count = 0;
	bool works;

	if (*text_in(examined->status, "scope"))
		return run_scoped_trial(findings, examined);
	/* On a busy machine a small ring may be overwritten while doctor waits for its CPU. */
	for (int attempt = 0; attempt < ATTEMPTS && !count && !error; attempt++)
		capture_probes(examined, &count, &error);
	works = !error && count > 0 && (sampled || count <= CALLS);

	if (error)
		report(findings, VERDICT_PROBLEM, "capture",
		       "Mend what is named here and above, and run doctor again as root.",
		       "The trial capture failed: %s.", error->message);
	else if (!works)
		report(findings, VERDICT_PROBLEM, "capture",
		       "Raise capture.memory. If that does not help, `backtrail show` gives the gaps of a session.",
		       "The trial capture was decoded, but does not show what doctor ran.");
	else if (sampled)
		report(findings, VERDICT_OK, "capture", NULL,
		       "Sampling works: a trial capture has %" PRId64
		       " samples of doctor's own function.",
		       count);
	else
		report(findings, VERDICT_OK, "capture", NULL,
		       "Tracing works: a trial capture has %s of the %s calls that doctor made.",
		       format_count((uint64_t)count).text, format_count(CALLS).text);
	return works;
}
