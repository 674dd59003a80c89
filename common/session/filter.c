#include "common/session/filter.h"

#include <errno.h>
#include <string.h>

#include "common/base/units.h"
#include "common/session/samples.h"
#include "common/session/thread_rank.h"

#define COMM_LENGTH 15

struct number_range {
	int64_t low, high;
};

struct filter *filter_new(void)
{
	struct filter *filter = g_new0(struct filter, 1);

	filter->since_ns = TIME_MIN;
	filter->until_ns = TIME_MAX;
	return filter;
}

void filter_free(struct filter *filter)
{
	if (!filter)
		return;
	g_clear_pointer(&filter->pids, g_array_unref);
	g_clear_pointer(&filter->tids, g_array_unref);
	g_clear_pointer(&filter->cpus, g_array_unref);
	g_clear_pointer(&filter->comms, g_ptr_array_unref);
	g_clear_pointer(&filter->functions, g_array_unref);
	g_free(filter->function);
	g_free(filter);
}

static bool parse_number(char *text, int64_t *ret_value)
{
	return g_ascii_string_to_signed(g_strstrip(text), 10, 0, INT32_MAX, ret_value, NULL);
}

static bool add_ranges(GArray **ranges, const char *text, GError **error)
{
	g_auto(GStrv) parts = g_strsplit(*text ? text : " ", ",", 0);

	if (!*ranges)
		*ranges = g_array_new(false, false, sizeof(struct number_range));
	for (char **part = parts; *part; part++) {
		char *high = *part, *low = strsep(&high, "-");
		struct number_range range;

		if (!parse_number(low, &range.low) || !parse_number(high ?: low, &range.high) ||
		    range.low > range.high)
			return fail(error, "'%s' is not a number, or a list such as 1,4-6", text);
		g_array_append_val(*ranges, range);
	}
	return true;
}

static bool set_option(struct filter *filter, const char *name, const char *value, GError **error)
{
	if (strcmp(name, "--pid") == 0)
		return add_ranges(&filter->pids, value, error);
	if (strcmp(name, "--tid") == 0)
		return add_ranges(&filter->tids, value, error);
	if (strcmp(name, "--cpu") == 0)
		return add_ranges(&filter->cpus, value, error);
	if (strcmp(name, "--since") == 0)
		return parse_time(value, &filter->since_ns, error);
	if (strcmp(name, "--until") == 0)
		return parse_time(value, &filter->until_ns, error);
	if (strcmp(name, "--comm") == 0) {
		filter->comms = filter->comms ?: g_ptr_array_new_with_free_func(g_free);
		g_ptr_array_add(filter->comms, g_strdup(value));
	} else if (strcmp(name, "--function") == 0) {
		if (filter->function)
			return fail(error, "give it once; * and ? match several functions");
		filter->function = g_strdup(value);
	} else {
		filter->all_threads = true;
	}
	return true;
}

static gboolean take_option(const char *name, const char *value, void *context, GError **error)
{
	struct filter *filter = context;

	if (!set_option(filter, name, value, error)) {
		g_prefix_error(error, "%s: ", name);
		return false;
	}
	return filter->since_ns <= filter->until_ns || fail(error, "--since is later than --until");
}

struct option_table filter_options(struct filter *filter)
{
#define OPTION(name, flags, text, value)                                        \
	{                                                                       \
		name, 0, flags, G_OPTION_ARG_CALLBACK, take_option, text, value \
	}
	static const GOptionEntry entries[] = {
		OPTION("pid", G_OPTION_FLAG_FILENAME, "Threads of these processes", "LIST"),
		OPTION("tid", G_OPTION_FLAG_FILENAME, "These threads", "LIST"),
		OPTION("comm", G_OPTION_FLAG_FILENAME, "Threads of this name", "NAME"),
		OPTION("all-threads", G_OPTION_FLAG_NO_ARG, "Every thread", NULL),
		OPTION("cpu", G_OPTION_FLAG_FILENAME, "What ran on these CPUs", "LIST"),
		OPTION("function", G_OPTION_FLAG_FILENAME, "This function; * and ? match several",
		       "NAME"),
		OPTION("since", G_OPTION_FLAG_FILENAME, "From this time on, such as -2ms", "TIME"),
		OPTION("until", G_OPTION_FLAG_FILENAME, "Up to this time; the trigger is at 0",
		       "TIME"),
		{ 0 },
	};
#undef OPTION

	return (struct option_table){ entries, filter };
}

static bool ranges_take(const GArray *ranges, int64_t value)
{
	for (unsigned i = 0; ranges && i < ranges->len; i++) {
		const struct number_range *range = &g_array_index(ranges, struct number_range, i);

		if (value >= range->low && value <= range->high)
			return true;
	}
	return !ranges;
}

bool comm_matches(const char *pattern, const char *comm)
{
	return comm && (g_pattern_match_simple(pattern, comm) ||
			(strlen(comm) == COMM_LENGTH && g_str_has_prefix(pattern, comm)));
}

bool filter_takes_pid(const struct filter *filter, int pid)
{
	return ranges_take(filter->pids, pid);
}

bool filter_takes_cpu(const struct filter *filter, int cpu)
{
	return ranges_take(filter->cpus, cpu);
}

bool filter_takes_call(const struct filter *filter, const struct call *call)
{
	return filter_takes_cpu(filter, call->cpu) &&
	       (!filter->functions || functions_hold(filter->functions, call->function_id));
}

bool filter_names_kernel(const struct filter *filter, struct session *session,
			 const struct session_thread *thread)
{
	struct call_query query = call_query_thread(thread);
	AUTO_CURSOR struct call_cursor cursor = { 0 };
	const struct call *call;

	if (!filter->functions)
		return false;
	query.functions = filter->functions;
	cursor = call_cursor_open(session, query);
	call = call_cursor_next(&cursor);
	return call && call->flags & CALL_KERNEL;
}

bool filter_chooses_threads(const struct filter *filter)
{
	return filter->all_threads || filter->pids || filter->tids || filter->comms || filter->cpus;
}

bool filter_has_window(const struct filter *filter)
{
	return filter->since_ns != TIME_MIN || filter->until_ns != TIME_MAX;
}

void filter_window(const struct filter *filter, struct session *session,
		   const struct session_thread *thread, struct moment *ret_from,
		   struct moment *ret_until)
{
	*ret_from = moment_at(session, thread, filter->since_ns - 1);
	ret_from->ns = filter->since_ns;
	*ret_until = moment_at(session, thread, filter->until_ns);
}

static bool takes_name(const struct filter *filter, const struct session_thread *thread)
{
	for (unsigned i = 0; filter->comms && i < filter->comms->len; i++)
		if (comm_matches(filter->comms->pdata[i], thread->comm))
			return true;
	return !filter->comms;
}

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

/* In the order in which a thread is tested. */
enum obstacle { NO_THREADS, BY_PID, BY_TID, BY_NAME, BY_WINDOW, BY_CPU, BY_FUNCTION, NO_OBSTACLE };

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

static enum obstacle find_obstacle(const struct filter *filter, struct session *session,
				   const struct session_thread *thread)
{
	if (!ranges_take(filter->pids, thread->pid))
		return BY_PID;
	if (!ranges_take(filter->tids, thread->tid))
		return BY_TID;
	if (!takes_name(filter, thread))
		return BY_NAME;
	if (session->sample_hz)
		return find_sampled_obstacle(filter, session, thread);
	if (!ran_in_window(filter, thread))
		return BY_WINDOW;
	if (!ran_on_cpu(filter, session, thread))
		return BY_CPU;
	return ran_function(filter, session, thread) ? NO_OBSTACLE : BY_FUNCTION;
}

/* @ret_obstacle is the one at which the last threads fell. */
static GPtrArray *matching_threads(const struct filter *filter, struct session *session,
				   enum obstacle *ret_obstacle)
{
	const GArray *all = session_threads(session);
	GPtrArray *threads = g_ptr_array_new();

	*ret_obstacle = NO_THREADS;
	for (unsigned i = 0; i < all->len; i++) {
		struct session_thread *thread = &g_array_index(all, struct session_thread, i);
		enum obstacle obstacle = find_obstacle(filter, session, thread);

		if (obstacle == NO_OBSTACLE)
			g_ptr_array_add(threads, thread);
		else
			*ret_obstacle = MAX(*ret_obstacle, obstacle);
	}
	return threads;
}

static void explain_obstacle(const struct filter *filter, const struct session *session,
			     enum obstacle obstacle, GError **error)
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
	const bool lacks_sign =
		obstacle == BY_WINDOW && session->trigger.rule && filter->since_ns > 0;

	set_error(error, ENOENT, "%s%s; `backtrail show %s` says what is covered",
		  obstacle == NO_THREADS && session->sample_hz ? "no thread was sampled"
							       : causes[obstacle],
		  lacks_sign ? " (times before the trigger are negative)" : "",
		  session_argument(session->store, session->id).text);
}

static bool prepare(struct filter *filter, struct session *session, GError **error)
{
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
	g_autoptr(GPtrArray) threads = NULL;
	enum obstacle obstacle;

	if (!prepare(filter, session, error))
		return NULL;
	threads = matching_threads(filter, session, &obstacle);
	threads_rank(session, threads);
	if (!session_check(session, error))
		return NULL;
	if (!threads->len) {
		explain_obstacle(filter, session, obstacle, error);
		return NULL;
	}
	if (!filter_chooses_threads(filter) && fallback != FILTER_ALL_THREADS &&
	    (fallback == FILTER_ONE_THREAD || threads->pdata[0] == triggering_thread(session)))
		g_ptr_array_set_size(threads, 1);
	return g_steal_pointer(&threads);
}
