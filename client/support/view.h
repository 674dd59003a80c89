/* What the views of a session start and end with. */
#pragma once

#include "client/support/describe.h"
#include "client/support/table.h"
#include "common/base/units.h"
#include "common/session/filter.h"

struct view {
	struct command *command;
	struct filter *filter;
	struct session *session;
	GPtrArray *threads; /* struct session_thread, the most interesting first */
	bool takes_early;   /* set before view_open() if the early answer will do */
	GError *error;
	struct json_stream rows;
};

#define AUTO_VIEW __attribute__((cleanup(view_clear)))
void view_clear(struct view *view);

/* Parse the filters, @options, and up to @arguments arguments, of which the first names the
 * session. On failure the verb returns EXIT_USAGE.
 */
bool view_parse(struct view *view, struct command *command, const GOptionEntry *options,
		int arguments);
/* Open the session and choose its threads. On failure the verb returns view_end(). */
bool view_open(struct view *view, enum filter_default fallback);
/* The same, but a session of counts alone opens too, with no threads. */
bool view_open_or_counts(struct view *view, enum filter_default fallback);
/* Report any failure, of the view or of its session, and return the exit status. */
void warn_if_early(const struct session *session);
int view_end(struct view *view);
/* The same, after closing the array of `rows`, or else printing the notes. */
int view_end_rows(struct view *view);
/* The exit status for @error, which it reports: a word that names no session is wrong usage. */
int session_failed(const struct command *command, const GError *error);

#define KERNEL_OPTION(flag)                                                \
	{                                                                  \
		"kernel", 0, 0, G_OPTION_ARG_NONE, flag,                   \
			"Unfold the kernel, lazy binding and probes", NULL \
	}
/* Not if the user asked for the kernel's calls, by that option or by naming a function of it. */
bool view_folds_kernel(const struct view *view, bool kernel_option);

static inline bool view_is_sampled(const struct view *view)
{
	return view->filter->source == SOURCE_SAMPLES;
}

static inline const struct session_thread *view_thread(const struct view *view, unsigned index)
{
	return view->threads->pdata[index];
}

/* Lines for people: the name of one thread, or of the set; and what else the reader should know. */
void view_say_thread(const struct view *view, unsigned index);
void view_say_scope(const struct view *view);
void view_say_notes(const struct view *view);
/* After an empty line, broken between words to fit a terminal. */
void say_paragraph(enum style style, const char *text);
/* For a summary, in which gaps have no place of their own. */
void say_gap_count(uint64_t gaps);
/* The same on standard error, beside output that is for a program. */
void warn_gap_count(uint64_t gaps);

/* A missing store reads as empty. Warn, and return true, if the user named it. */
bool warn_if_no_store(const struct command *command, const struct store *store);

/* A row of JSON about @thread, for `rows`. */
json_object *view_row(const struct session_thread *thread);

/* The time at which @thread is shown unless the user says otherwise: the trigger, if the trace
 * reaches back that far, else TIME_MAX.
 */
int64_t default_time(const struct session *session, const struct session_thread *thread);

/* A name, indented by @level. Deep levels are given as a number. */
void table_indented(struct table *table, int64_t level, const char *text);
