/* The options by which every view is narrowed: --pid, --tid, --comm, --cpu, --function, --since,
 * --until, --all-threads and --source.
 *
 * Parse with filter_options(), call filter_threads() once the session is open, and then ask for
 * each thread's window and test what lies in it.
 */
#pragma once

#include "common/cli/command.h"
#include "common/session/moment.h"

struct filter {
	GArray *pids, *tids, *cpus; /* ranges; NULL if not given */
	GPtrArray *comms;
	char *function;
	int64_t since_ns, until_ns; /* TIME_MIN and TIME_MAX if not given */
	bool all_threads;
	/* Those that the view can use, by their SOURCE_BIT(): at first, trace and samples. */
	unsigned usable_sources;
	bool spans_sources;
	const char *asked_source; /* by --source, or NULL */

	/* Set by filter_threads(). */
	GArray *functions;	 /* the ids that `function` stands for, or NULL */
	enum source_kind source; /* the evidence: SOURCE_TRACE, SOURCE_SAMPLES or SOURCE_SPE */
};

/* What a view shows if no option chooses threads. No other thread stands in for a missing subject.
 */
enum filter_default {
	FILTER_ONE_THREAD,     /* the triggering thread, else the busiest of the user's */
	FILTER_TRIGGER_OR_ALL, /* the triggering thread, else all */
	FILTER_ALL_THREADS,
};

struct filter *filter_new(void);
void filter_free(struct filter *filter);
DEFINE_AUTO(filter)

/* For g_option_context_set_main_group(), before any main entries are added. */
struct option_table filter_options(struct filter *filter);

/* For a view that draws on every source: take the threads that any of them saw. */
static inline void filter_span_sources(struct filter *filter)
{
	filter->usable_sources = ALL_SOURCES;
	filter->spans_sources = true;
}

/* Choose the evidence, which is the most exact source that has the subject and covers most of the
 * window, and return its `struct session_thread`s, the most interesting first. Threads that did not
 * run in the window, on the CPU or in the function are left out. Fails, saying why, if none
 * remains.
 */
GPtrArray *filter_threads(struct filter *filter, struct session *session,
			  enum filter_default fallback, GError **error);

/* How many threads the filter's source saw. */
unsigned filter_count_threads(const struct filter *filter, struct session *session);

/* Is the filter's function, as @thread first called it, one of the kernel's? */
bool filter_names_kernel(const struct filter *filter, struct session *session,
			 const struct session_thread *thread);

/* Does an option say which threads to take? */
bool filter_chooses_threads(const struct filter *filter);

bool filter_has_window(const struct filter *filter);
void filter_window(const struct filter *filter, struct session *session,
		   const struct session_thread *thread, struct moment *ret_from,
		   struct moment *ret_until);

bool filter_takes_name(const struct filter *filter, const struct session_thread *thread);
bool filter_takes_tid(const struct filter *filter, int tid);
bool filter_takes_pid(const struct filter *filter, int pid);
bool filter_takes_cpu(const struct filter *filter, int cpu);
/* By function and CPU; not by time. */
bool filter_takes_call(const struct filter *filter, const struct call *call);

/* Is @pattern, which may hold * and ?, this name, or the one that the kernel cut short to it? */
bool comm_matches(const char *pattern, const char *comm);
