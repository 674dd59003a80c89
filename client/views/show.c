#include "client/views/show.h"

#include <errno.h>
#include <stdlib.h>

#include "client/support/counters.h"
#include "client/support/listing.h"
#include "client/support/verbs.h"
#include "client/support/view.h"
#include "client/views/coverage.h"
#include "client/views/incident.h"
#include "client/views/missing.h"
#include "client/views/sampled.h"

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
	else if (trigger->pid > 0)
		say(STYLE_PLAIN, "\n  about %s (pid %d)", trigger->process ?: "a process",
		    trigger->pid);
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
		session,
		"SELECT rule, reason, tid, cpu, event_ns, freeze_ns, pid, process FROM triggers",
		"");
	json_object *rows = json ? json_set_array(json, "triggers") : NULL;

	for (bool first = true; session_next(session, query); first = false) {
		const struct session_trigger trigger = {
			sql_text(query, 0, "?"),      sql_text(query, 1, NULL),
			sql_int(query, 2, -1),	      sql_int(query, 3, -1),
			sql_int64(query, 4, NO_TIME), .freeze_ns = sql_int64(query, 5, NO_TIME),
			.pid = sql_int(query, 6, -1), .process = sql_text(query, 7, NULL),
		};
		json_object *row = rows ? json_append_object(rows) : NULL;

		if (!row) {
			say_trigger(session, &trigger, first);
			continue;
		}
		json_set_text(row, "rule", trigger.rule);
		json_set_text(row, "reason", trigger.reason);
		json_set_id(row, "pid", trigger.pid);
		json_set_text(row, "process", trigger.process);
		json_set_id(row, "tid", trigger.tid);
		json_set_id(row, "cpu", trigger.cpu);
		json_set_time(row, "event_ns", trigger.event_ns);
		json_set_time(row, "freeze_ns", trigger.freeze_ns);
	}
}

static void add_thread_row(struct table *table, const struct session *session,
			   const struct session_thread *thread)
{
	const bool is_traced = thread->sources & SOURCE_BIT(SOURCE_TRACE);

	table_row(table, STYLE_PLAIN);
	table_id(table, thread->tid);
	table_id(table, thread->pid);
	if (session->best_source == SOURCE_TRACE) {
		table_text(table, is_traced ? format_count(thread->instructions).text : NULL);
		table_text(table, is_traced ? format_count((uint64_t)thread->calls).text : NULL);
	}
	if (session->sample_hz)
		table_text(table, format_count(thread->samples).text);
	if (session->reach[SOURCE_SPE].is_held)
		table_text(table, format_count(thread->operations).text);
	table_cell(table, "%s%s%s", thread->comm ?: "-", thread->unit ? " in " : "",
		   thread->unit ?: "");
}

static void add_thread_json(json_object *row, const struct session *session,
			    const struct session_thread *thread)
{
	thread_to_json(row, thread);
	json_set_text(row, "unit", thread->unit);
	if (session->sample_hz)
		json_set_count(row, "samples", thread->samples);
	if (session->reach[SOURCE_SPE].is_held)
		json_set_count(row, "operations", thread->operations);
	if (session->best_source == SOURCE_TRACE) {
		json_set_count(row, "instructions", thread->instructions);
		json_set_int(row, "calls", thread->calls);
	}
}

static void show_threads(const struct view *view, json_object *json)
{
	const struct session *session = view->session;
	g_autofree char *columns = g_strconcat(
		">TID|>PID|", session->best_source == SOURCE_TRACE ? ">INSTRUCTIONS|>CALLS|" : "",
		session->sample_hz ? ">SAMPLES|" : "",
		session->reach[SOURCE_SPE].is_held ? ">SPE|" : "", "NAME", NULL);
	struct table *table = table_with_columns(columns);
	json_object *rows = json ? json_set_array(json, "threads") : NULL;

	if (!json)
		say(STYLE_BOLD, "\nThreads\n");
	for (unsigned i = 0; i < view->threads->len; i++) {
		if (rows)
			add_thread_json(json_append_object(rows), session, view_thread(view, i));
		else if (i < MAX_THREADS)
			add_thread_row(table, session, view_thread(view, i));
	}
	table_free(table);
	if (!json && view->threads->len > MAX_THREADS)
		say(STYLE_DIM, "... and %u more, which --json lists\n",
		    view->threads->len - MAX_THREADS);
}

void show_decoded(struct view *view, bool kernel, json_object *json)
{
	struct session *session = view->session;
	g_autofree char *missing_subject = incident_missing_subject(session);

	if (json) {
		json_set_text(json, "time_source", session->time_source);
		json_set_text(json, "warning", missing_subject);
		json_set_bool(json, "early", session->is_early);
	} else if (missing_subject) {
		say(STYLE_ALERT, "%s\n", missing_subject);
	}
	show_triggers(session, json);
	show_incident(view, !kernel, json);
	if (view->threads)
		show_threads(view, json);
	if (session->best_source == SOURCE_SAMPLES)
		sampled_show_coverage(session, json);
	else if (session->best_source == SOURCE_TRACE)
		show_streams(session, json);
	show_sources(session, json);
	show_counters(session, view->filter, json);
	show_missing(session, json);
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
	filter_span_sources(view.filter);
	store = session_locate(command->store, command->argv[1], &id, &view.error);
	if (store && !(listing = listing_open(store, id)))
		set_error(&view.error, ENOENT, "session %" PRId64 " was deleted", id);
	if (!listing)
		return view_end(&view);
	survey = store_survey_new(store, NULL);
	listing_complete(listing, store, survey, NULL);
	if (store_state(store, id) == SESSION_SAVED && !listing->session)
		listing->session = session_open_soonest(store, id, NULL);
	view.session = listing->session;
	warn_if_early(view.session);
	status = show_listing(&view, listing, kernel);
	view.session = NULL; /* it is the listing's */
	return status;
}
