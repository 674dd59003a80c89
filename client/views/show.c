#include <errno.h>
#include <stdlib.h>

#include "client/support/backtrace.h"
#include "client/support/counters.h"
#include "client/support/listing.h"
#include "client/support/verbs.h"
#include "client/support/view.h"
#include "client/views/coverage.h"
#include "client/views/sampled.h"

#define MAX_FRAMES 24
#define MAX_THREADS 6

static void say_heading(const struct listing *listing)
{
	struct session_name name = session_name(listing->store, listing->id);

	name.text[0] = g_ascii_toupper(name.text[0]);
	say(STYLE_BOLD, "%s%s%s%s%s: %s%s, %s\n", name.text, listing->host ? " on " : "",
	    listing->host ?: "", listing->wall_time ? " at " : "", listing->wall_time ?: "",
	    listing->state, listing->kept ? ", kept" : "", format_size(listing->bytes).text);
	if (listing->origin)
		say(STYLE_PLAIN, "Imported from %s\n", listing->origin);
	if (listing->problem)
		say(STYLE_ALERT, "%s\n", listing->problem);
	if (!listing->session && listing->rule)
		say(STYLE_PLAIN, "Trigger %s: %s\n", listing->rule,
		    listing->reason ?: "no reason given");
}

static void say_trigger(struct session *session, const struct session_trigger *trigger, bool first)
{
	const struct session_thread *thread =
		session_thread_by_tid(session, trigger->tid, trigger->event_ns);
	g_autofree char *name =
		thread ? thread_describe(thread) : g_strdup_printf("tid %d", trigger->tid);

	say(STYLE_PLAIN, "%s %s: %s", first ? "Trigger" : "Also", trigger->rule,
	    trigger->reason ?: "no reason given");
	if (trigger->tid >= 0)
		say(STYLE_PLAIN, "\n  in %s", name);
	if (trigger->tid >= 0 && trigger->cpu >= 0)
		say(STYLE_PLAIN, " on CPU %d", trigger->cpu);
	if (first && trigger->event_ns != NO_TIME && trigger->freeze_ns != NO_TIME)
		say(STYLE_PLAIN, "; frozen %s %s",
		    format_duration(ABS(trigger->freeze_ns - trigger->event_ns)).text,
		    trigger->freeze_ns < trigger->event_ns ? "earlier" : "later");
	else if (trigger->event_ns != NO_TIME)
		say(STYLE_PLAIN, "; at %s", format_time(trigger->event_ns).text);
	putchar('\n');
}

static void show_triggers(struct session *session, json_object *json)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session, "SELECT rule, reason, tid, cpu, event_ns, freeze_ns FROM triggers", "");
	json_object *rows = json ? json_set_array(json, "triggers") : NULL;

	for (bool first = true; session_next(session, query); first = false) {
		const struct session_trigger trigger = {
			sql_text(query, 0, "?"),      sql_text(query, 1, NULL),
			sql_int(query, 2, -1),	      sql_int(query, 3, -1),
			sql_int64(query, 4, NO_TIME), .freeze_ns = sql_int64(query, 5, NO_TIME),
		};
		json_object *row = rows ? json_append_object(rows) : NULL;

		if (!row) {
			say_trigger(session, &trigger, first);
			continue;
		}
		json_set_text(row, "rule", trigger.rule);
		json_set_text(row, "reason", trigger.reason);
		json_set_id(row, "tid", trigger.tid);
		json_set_id(row, "cpu", trigger.cpu);
		json_set_time(row, "event_ns", trigger.event_ns);
		json_set_time(row, "freeze_ns", trigger.freeze_ns);
	}
}

/* NO_TIME if @thread was on a CPU at @ns, or if that is not known. */
static int64_t off_cpu_since(struct session *session, const struct session_thread *thread,
			     int64_t ns)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT iif(prev_tid = ?1, at_ns, NULL) FROM switches"
		" WHERE ?1 IN (prev_tid, next_tid) AND at_ns <= ?2 ORDER BY at_ns DESC, rowid DESC LIMIT 1",
		"il", thread->tid, ns);

	return thread->tid > 0 && ns <= thread->until_ns && session_next(session, query)
		       ? sql_int64(query, 0, NO_TIME)
		       : NO_TIME;
}

static void show_stack(const struct view *view, bool kernel, json_object *json)
{
	const struct session_thread *thread = view_thread(view, 0);
	int64_t ns = view->filter->until_ns == TIME_MAX ? default_time(view->session, thread)
							: view->filter->until_ns;
	g_autoptr(GArray) frames =
		backtrace_at(view->session, thread, moment_at(view->session, thread, ns), !kernel);
	g_autofree char *name = thread_describe(thread), *when = NULL;
	int64_t left_ns = off_cpu_since(view->session, thread, ns);

	if (json) {
		json_set_time(json, "off_cpu_since_ns", left_ns);
		thread_to_json(json_set_object(json, "thread"), thread);
		backtrace_to_json(json_set_array(json, "stack"), view->session, frames);
		return;
	}
	when = backtrace_when(view->session, thread, ns);
	say(STYLE_BOLD, "\nStack of %s %s%s%s\n", name, when,
	    left_ns == NO_TIME ? "" : ", off the CPU since ",
	    left_ns == NO_TIME ? "" : format_time(left_ns).text);
	backtrace_print(view->session, frames, MAX_FRAMES);
}

static void add_thread_row(struct table *table, const struct session_thread *thread, bool sampled)
{
	table_row(table, STYLE_PLAIN);
	table_id(table, thread->tid);
	table_id(table, thread->pid);
	table_text(table, format_count(sampled ? thread->samples : thread->instructions).text);
	if (!sampled)
		table_text(table, format_count((uint64_t)thread->calls).text);
	table_cell(table, "%s%s%s", thread->comm ?: "-", thread->unit ? " in " : "",
		   thread->unit ?: "");
}

static void add_thread_json(json_object *row, const struct session_thread *thread, bool sampled)
{
	thread_to_json(row, thread);
	json_set_text(row, "unit", thread->unit);
	if (sampled) {
		json_set_count(row, "samples", thread->samples);
		return;
	}
	json_set_count(row, "instructions", thread->instructions);
	json_set_int(row, "calls", thread->calls);
}

static void show_threads(const struct view *view, json_object *json)
{
	const bool sampled = view_is_sampled(view);
	struct table *table = table_with_columns(sampled ? ">TID|>PID|>SAMPLES|NAME"
							 : ">TID|>PID|>INSTRUCTIONS|>CALLS|NAME");
	json_object *rows = json ? json_set_array(json, "threads") : NULL;

	if (!json)
		say(STYLE_BOLD, "\nThreads\n");
	for (unsigned i = 0; i < view->threads->len; i++) {
		if (rows)
			add_thread_json(json_append_object(rows), view_thread(view, i), sampled);
		else if (i < MAX_THREADS)
			add_thread_row(table, view_thread(view, i), sampled);
	}
	table_free(table);
	if (!json && view->threads->len > MAX_THREADS)
		say(STYLE_DIM, "... and %u more, which --json lists\n",
		    view->threads->len - MAX_THREADS);
}

static void show_decoded(struct view *view, bool kernel, json_object *json)
{
	if (json)
		json_set_text(json, "time_source", view->session->time_source);
	show_triggers(view->session, json);
	if (view->threads) {
		if (view_is_sampled(view))
			sampled_show_stack(view, json);
		else
			show_stack(view, kernel, json);
		show_threads(view, json);
	}
	if (view->session->best_source == SOURCE_SAMPLES)
		sampled_show_coverage(view->session, json);
	else
		show_streams(view->session, json);
	show_counters(view->session, view->filter, json);
	show_missing(view->session, json);
}

static int show_listing(struct view *view, struct listing *listing, bool kernel)
{
	json_object *json;

	if (view->session && session_threads(view->session)->len &&
	    !(view->threads = filter_threads(view->filter, view->session, FILTER_ALL_THREADS,
					     &view->error)))
		return view_end(view);
	terminal_begin(view->command);
	json = view->command->json ? listing_to_json(listing) : NULL;
	if (!json)
		say_heading(listing);
	if (view->session)
		show_decoded(view, kernel, json);
	if (json)
		json_print(stdout, json);
	if (!view->session && listing->problem)
		set_error(&view->error, 0, "%s is %s: %s",
			  session_name(listing->store, listing->id).text, listing->state,
			  listing->problem);
	return view_end(view);
}

int verb_show(struct command *command)
{
	gboolean kernel = false;
	const GOptionEntry options[] = { KERNEL_OPTION(&kernel), { 0 } };
	AUTO(store) struct store *store = NULL;
	AUTO(listing) struct listing *listing = NULL;
	AUTO(store_survey) struct store_survey *survey = NULL;
	AUTO_VIEW struct view view = { 0 };
	int64_t id;
	int status;

	if (!view_parse(&view, command, options, 1))
		return EXIT_USAGE;
	store = session_locate(command->store, command->argv[1], &id, &view.error);
	if (store && !(listing = listing_open(store, id)))
		set_error(&view.error, ENOENT, "session %" PRId64 " was deleted", id);
	if (!listing)
		return view_end(&view);
	survey = store_survey_new(store, NULL);
	listing_complete(listing, store, survey, NULL);
	view.session = listing->session;
	status = show_listing(&view, listing, kernel);
	view.session = NULL; /* it is the listing's */
	return status;
}
