#include "common/session/filter.h"

#include <string.h>

#include "common/base/units.h"

#define COMM_LENGTH 15

struct number_range {
	int64_t low, high;
};

struct filter *filter_new(void)
{
	struct filter *filter = g_new0(struct filter, 1);

	filter->since_ns = TIME_MIN;
	filter->until_ns = TIME_MAX;
	filter->usable_sources = SOURCE_BIT(SOURCE_TRACE) | SOURCE_BIT(SOURCE_SAMPLES);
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

static bool set_source(struct filter *filter, const char *name, GError **error)
{
	const enum source_kind kind = source_kind_named(name);

	if (kind != SOURCE_TRACE && kind != SOURCE_SAMPLES && kind != SOURCE_SPE)
		return fail(error, "it takes trace, samples or spe, not '%s'", name);
	filter->asked_source = source_kind_name(kind);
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
	if (strcmp(name, "--source") == 0)
		return set_source(filter, value, error);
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
		OPTION("source", G_OPTION_FLAG_FILENAME, "Answer from this source",
		       "trace|samples|spe"),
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

bool filter_takes_name(const struct filter *filter, const struct session_thread *thread)
{
	for (unsigned i = 0; filter->comms && i < filter->comms->len; i++)
		if (comm_matches(filter->comms->pdata[i], thread->comm))
			return true;
	return !filter->comms;
}

bool filter_takes_tid(const struct filter *filter, int tid)
{
	return ranges_take(filter->tids, tid);
}
