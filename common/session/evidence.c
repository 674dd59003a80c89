/* Choosing what a view answers from: its source, and that source's threads. */
#include <errno.h>

#include "common/session/filter.h"
#include "common/session/samples.h"
#include "common/session/thread_rank.h"

/* In the order in which a thread is tested. */
enum obstacle {
	NO_THREADS,
	BY_PID,
	BY_TID,
	BY_NAME,
	BY_SOURCE,
	BY_WINDOW,
	BY_CPU,
	BY_FUNCTION,
	NO_OBSTACLE
};

struct thread_search {
	const struct filter *filter;
	struct session *session;
	bool subject_only;
	enum obstacle obstacle; /* at which the last threads fell */
};

static bool ran_in_window(const struct filter *filter, const struct session_thread *thread)
{
	return !filter_has_window(filter) ||
	       (thread->from_ns != NO_TIME && thread->from_ns <= filter->until_ns &&
		thread->until_ns >= filter->since_ns);
}

static bool ran_on_cpu(const struct filter *filter, struct session *session,
		       const struct session_thread *thread)
{
	g_autoptr(sqlite3_stmt) query = NULL;

	if (!filter->cpus)
		return true;
	query = session_query(
		session,
		"SELECT DISTINCT cpu FROM slices JOIN streams ON id = stream WHERE thread_id = ?",
		"l", thread->id);
	while (session_next(session, query))
		if (filter_takes_cpu(filter, sql_int(query, 0, -1)))
			return true;
	return false;
}

static bool ran_function(const struct filter *filter, struct session *session,
			 const struct session_thread *thread)
{
	struct call_query query = call_query_thread(thread);
	AUTO_CURSOR struct call_cursor cursor = { 0 };
	const struct call *call;

	if (!filter->functions)
		return true;
	query.functions = filter->functions;
	query.max_start_ns = filter->until_ns;
	cursor = call_cursor_open(session, query);
	while ((call = call_cursor_next(&cursor)))
		if (!filter_has_window(filter) ||
		    (call->start_ns <= filter->until_ns && call_end(call) >= filter->since_ns))
			return true;
	return false;
}

static enum obstacle find_traced_obstacle(const struct filter *filter, struct session *session,
					  const struct session_thread *thread)
{
	if (!ran_in_window(filter, thread))
		return BY_WINDOW;
	if (!ran_on_cpu(filter, session, thread))
		return BY_CPU;
	return ran_function(filter, session, thread) ? NO_OBSTACLE : BY_FUNCTION;
}

static bool has_sample(struct filter filter, struct session *session,
		       const struct session_thread *thread)
{
	g_autoptr(GArray) samples = samples_read(session, thread, &filter);

	return samples->len;
}

static enum obstacle find_sampled_obstacle(const struct filter *filter, struct session *session,
					   const struct session_thread *thread)
{
	struct filter looser = *filter;

	if ((!filter->cpus && !filter->functions && !filter_has_window(filter)) ||
	    has_sample(looser, session, thread))
		return NO_OBSTACLE;
	looser.functions = NULL;
	if (has_sample(looser, session, thread))
		return BY_FUNCTION;
	looser.cpus = NULL;
	return has_sample(looser, session, thread) ? BY_CPU : BY_WINDOW;
}

/* A thread that waits is on no CPU. */
static enum obstacle find_waiting_obstacle(const struct filter *filter, struct session *session,
					   const struct session_thread *thread)
{
	g_autoptr(GArray) waits = waits_read(session, thread, filter->since_ns, filter->until_ns);

	if (!waits->len)
		return BY_WINDOW;
	if (filter->cpus)
		return BY_CPU;
	for (unsigned i = 0; i < waits->len; i++)
		if (!filter->functions ||
		    frame_is_within(session, g_array_index(waits, struct wait, i).frame,
				    filter->functions))
			return NO_OBSTACLE;
	return BY_FUNCTION;
}

static enum obstacle find_stack_obstacle(const struct filter *filter, struct session *session,
					 const struct session_thread *thread)
{
	g_autoptr(sqlite3_stmt) frames = NULL;

	if (filter->since_ns > 0 || filter->until_ns < 0)
		return BY_WINDOW;
	if (filter->cpus)
		return BY_CPU;
	if (!filter->functions)
		return NO_OBSTACLE;
	frames = session_query(session, "SELECT function_id FROM stack_rows WHERE thread_id = ?",
			       "l", thread->id);
	while (session_next(session, frames))
		if (functions_hold(filter->functions, (uint32_t)sql_int64(frames, 0, 0)))
			return NO_OBSTACLE;
	return BY_FUNCTION;
}

/* Each view of SPE tests the operations themselves. */
static enum obstacle find_operation_obstacle(UNUSED const struct filter *filter,
					     UNUSED struct session *session,
					     UNUSED const struct session_thread *thread)
{
	return NO_OBSTACLE;
}

static enum obstacle find_obstacle(const struct thread_search *search, unsigned sources,
				   const struct session_thread *thread)
{
	static enum obstacle (*const finders[N_SOURCE_KINDS])(
		const struct filter *, struct session *, const struct session_thread *) = {
		[SOURCE_TRACE] = find_traced_obstacle,	[SOURCE_SAMPLES] = find_sampled_obstacle,
		[SOURCE_WAITS] = find_waiting_obstacle, [SOURCE_STACKS] = find_stack_obstacle,
		[SOURCE_SPE] = find_operation_obstacle,
	};
	const struct filter *filter = search->filter;
	enum obstacle obstacle = BY_SOURCE;

	if (sources != SOURCE_BIT(SOURCE_SPE) &&
	    (filter->functions || filter->cpus || filter_has_window(filter)) &&
	    search->session->best_source != SOURCE_SPE)
		sources &= ~SOURCE_BIT(SOURCE_SPE);
	if (!filter_takes_pid(filter, thread->pid))
		return BY_PID;
	if (!filter_takes_tid(filter, thread->tid))
		return BY_TID;
	if (!filter_takes_name(filter, thread))
		return BY_NAME;
	for (int kind = 0; kind < N_SOURCE_KINDS && obstacle != NO_OBSTACLE; kind++)
		if (finders[kind] && sources & thread->sources & SOURCE_BIT(kind)) {
			enum obstacle found = finders[kind](filter, search->session, thread);

			obstacle = MAX(obstacle, found);
		}
	return obstacle;
}

static GPtrArray *matching_threads(struct thread_search *search, unsigned sources)
{
	const GArray *all = session_threads(search->session);
	GPtrArray *threads = g_ptr_array_new();

	for (unsigned i = 0; i < all->len; i++) {
		struct session_thread *thread = &g_array_index(all, struct session_thread, i);
		enum obstacle obstacle;

		if (search->subject_only && !thread_is_subject(search->session, thread))
			continue;
		obstacle = find_obstacle(search, sources, thread);
		if (obstacle == NO_OBSTACLE)
			g_ptr_array_add(threads, thread);
		else
			search->obstacle = MAX(search->obstacle, obstacle);
	}
	return threads;
}

static bool has_match(struct thread_search search, enum source_kind kind)
{
	g_autoptr(GPtrArray) threads = matching_threads(&search, SOURCE_BIT(kind));

	return threads->len;
}

/* How much of the window the source reaches over. */
static int64_t overlap(const struct filter *filter, struct source_reach reach)
{
	if (reach.from_ns == NO_TIME || reach.until_ns == NO_TIME)
		return 0;
	return MAX(time_between(MAX(filter->since_ns, reach.from_ns),
				MIN(filter->until_ns, reach.until_ns)),
		   0);
}

/* An idle CPU's ring reaches far back, which says nothing of the threads that ran elsewhere. */
static struct source_reach trace_reach(struct thread_search search)
{
	g_autoptr(GPtrArray) threads = matching_threads(&search, SOURCE_BIT(SOURCE_TRACE));
	struct source_reach reach = search.session->reach[SOURCE_TRACE];

	for (unsigned i = 0; i < threads->len; i++) {
		const struct session_thread *thread = threads->pdata[i];
		g_autoptr(sqlite3_stmt) query = session_query(
			search.session,
			"SELECT max(from_ns) FROM streams WHERE id IN (SELECT stream FROM slices WHERE thread_id = ?)",
			"l", thread->id);

		if (session_next(search.session, query))
			reach.from_ns = MAX(reach.from_ns, sql_int64(query, 0, NO_TIME));
	}
	return reach;
}

/* Trace, unless it has nothing that matches, or --since asks for much more than it holds. */
static enum source_kind choose_source(struct thread_search search, unsigned sources)
{
	const struct session *session = search.session;
	const struct filter *filter = search.filter;

	if (sources == SOURCE_BIT(SOURCE_SPE))
		return SOURCE_SPE;
	if (!(sources & SOURCE_BIT(SOURCE_SAMPLES)) || !session->reach[SOURCE_SAMPLES].is_held)
		return session->best_source;
	if (!(sources & SOURCE_BIT(SOURCE_TRACE)) || session->best_source == SOURCE_SAMPLES)
		return SOURCE_SAMPLES;
	if (!has_match(search, SOURCE_SAMPLES))
		return SOURCE_TRACE;
	if (!has_match(search, SOURCE_TRACE))
		return SOURCE_SAMPLES;
	return filter->since_ns != TIME_MIN &&
			       overlap(filter, trace_reach(search)) <
				       overlap(filter, session->reach[SOURCE_SAMPLES]) / 2
		       ? SOURCE_SAMPLES
		       : SOURCE_TRACE;
}

static const char *sources_in_words(const struct session *session, unsigned sources)
{
	const bool trace =
		sources & SOURCE_BIT(SOURCE_TRACE) && session->best_source == SOURCE_TRACE;
	const bool samples = sources & SOURCE_BIT(SOURCE_SAMPLES) && session->sample_hz;

	if (sources == SOURCE_BIT(SOURCE_SPE))
		return "what SPE sampled";
	return trace && samples ? "the trace or the samples"
	       : samples	? "the samples"
				: "the trace";
}

/* A call that was open throughout is in the trace only if the thread's stack could be joined. */
static bool is_only_on_stacks(const struct thread_search *search, unsigned sources)
{
	return search->filter->functions && !(sources & SOURCE_BIT(SOURCE_STACKS)) &&
	       (has_match(*search, SOURCE_STACKS) || has_match(*search, SOURCE_WAITS));
}

static void explain_obstacle(const struct thread_search *search, unsigned sources, GError **error)
{
	static const char *const causes[NO_OBSTACLE] = {
		[NO_THREADS] = "the session holds no thread's trace",
		[BY_PID] = "no thread matches --pid",
		[BY_TID] = "no thread matches --tid",
		[BY_NAME] = "no thread matches --comm",
		[BY_WINDOW] = "no thread matches --since and --until",
		[BY_CPU] = "no thread matches --cpu",
		[BY_FUNCTION] = "no call of the function matches the other filters",
	};
	struct session *session = search->session;
	const enum obstacle obstacle = search->obstacle;
	const bool lacks_sign =
		obstacle == BY_WINDOW && session->trigger.rule && search->filter->since_ns > 0;
	g_autofree char *subject = search->subject_only ? subject_describe(session) : NULL;
	g_autofree char *cause = NULL;

	if (subject)
		cause = g_strdup_printf(
			"%s is not in %s%s; --tid, --comm or --all-threads shows others", subject,
			sources_in_words(session, sources),
			obstacle == BY_WINDOW ? " between --since and --until" : "");
	else if (is_only_on_stacks(search, sources))
		cause = g_strdup_printf(
			"a thread was in the function, but that call is not in %s; `backtrail stack --function` shows it",
			sources_in_words(session, sources));
	else if (obstacle == BY_SOURCE)
		cause = g_strdup_printf("no thread that matches is in %s",
					sources_in_words(session, sources));
	else if (obstacle == NO_THREADS && session->best_source == SOURCE_SAMPLES)
		cause = g_strdup("no thread was sampled");
	else if (obstacle == NO_THREADS && session->best_source == SOURCE_SPE)
		cause = g_strdup("SPE sampled nothing");
	set_error(error, ENOENT, "%s%s; `backtrail show %s` says what is covered",
		  cause ?: causes[obstacle],
		  lacks_sign ? " (times before the trigger are negative)" : "",
		  session_argument(session->store, session->id).text);
}

static bool check_asked_source(const struct filter *filter, const struct session *session,
			       GError **error)
{
	const enum source_kind kind = source_kind_named(filter->asked_source);

	if (!(filter->usable_sources & SOURCE_BIT(kind)))
		return fail(error, "this %scannot answer from %s",
			    filter->usable_sources == SOURCE_BIT(SOURCE_TRACE)
				    ? "needs exact trace, and "
				    : "",
			    filter->asked_source);
	return session->reach[kind].is_held || kind == session->best_source ||
	       fail(error, "%s has no %s", session_name(session->store, session->id).text,
		    filter->asked_source);
}

static bool prepare(struct filter *filter, struct session *session, GError **error)
{
	filter->source = session->best_source;
	if (filter->asked_source && !check_asked_source(filter, session, error))
		return false;
	if (filter->usable_sources == SOURCE_BIT(SOURCE_SPE) && !session->reach[SOURCE_SPE].is_held)
		return fail(
			error,
			"%s has nothing from SPE; `backtrail doctor` says whether a machine can record it",
			session_name(session->store, session->id).text);
	if (session->best_source == SOURCE_SPE &&
	    !(filter->usable_sources & SOURCE_BIT(SOURCE_SPE)))
		return session_check_exact(session, error);
	if (filter_has_window(filter) && !session->has_times)
		return fail(error, "the trace of %s has no times to choose by",
			    session_name(session->store, session->id).text);
	if (filter->function && !filter->functions)
		filter->functions = session_find_functions(session, filter->function, error);
	return !filter->function || filter->functions;
}

GPtrArray *filter_threads(struct filter *filter, struct session *session,
			  enum filter_default fallback, GError **error)
{
	const bool by_default = !filter_chooses_threads(filter) && fallback != FILTER_ALL_THREADS;
	const unsigned sources = filter->asked_source
					 ? SOURCE_BIT(source_kind_named(filter->asked_source))
					 : filter->usable_sources;
	struct thread_search search = { filter, session,
					.subject_only = by_default && !filter->function &&
							session_has_subject(session) };
	g_autoptr(GPtrArray) threads = NULL;

	if (!prepare(filter, session, error))
		return NULL;
	filter->source = choose_source(search, sources);
	threads = matching_threads(&search,
				   filter->spans_sources ? sources : SOURCE_BIT(filter->source));
	threads_rank(session, threads);
	if (!session_check(session, error))
		return NULL;
	if (!threads->len) {
		explain_obstacle(&search, sources, error);
		return NULL;
	}
	if (by_default &&
	    (fallback == FILTER_ONE_THREAD || threads->pdata[0] == triggering_thread(session)))
		g_ptr_array_set_size(threads, 1);
	return g_steal_pointer(&threads);
}

unsigned filter_count_threads(const struct filter *filter, struct session *session)
{
	const GArray *all = session_threads(session);
	unsigned count = 0;

	for (unsigned i = 0; i < all->len; i++)
		count += filter->spans_sources ||
			 g_array_index(all, struct session_thread, i).sources &
				 SOURCE_BIT(filter->source);
	return count;
}
