#include "client/views/incident.h"

#include "client/views/lock_owner.h"
#include "client/views/slow_call.h"
#include "client/views/stall.h"
#include "client/views/stretches.h"
#include "common/session/kept_core.h"
#include "common/session/thread_rank.h"

#define MAX_FRAMES 40
#define MAX_SIBLINGS 8
#define MAX_NAMES 7

static bool has_evidence(struct session *session, const struct session_thread *thread)
{
	AUTO(recorded_stack) struct recorded_stack *stack = recorded_stack_read(session, thread);

	return thread->sources & ~SOURCE_BIT(SOURCE_STACKS) || (stack && stack->frames->len);
}

char *incident_missing_subject(struct session *session)
{
	const GArray *threads = session_threads(session);
	g_autofree char *subject = NULL;

	if (!session_has_subject(session))
		return NULL;
	for (unsigned i = 0; i < threads->len; i++) {
		const struct session_thread *thread =
			&g_array_index(threads, struct session_thread, i);

		if (thread_is_subject(session, thread) && has_evidence(session, thread))
			return NULL;
	}
	subject = subject_describe(session);
	subject[0] = g_ascii_toupper(subject[0]);
	return g_strconcat(
		subject,
		" is missing: no source has anything of it. --tid or --comm shows another thread.",
		NULL);
}

/* NULL if the subject is missing, and no other was asked for. */
static const struct session_thread *choose_thread(const struct view *view)
{
	const struct session_thread *first = view->threads ? view_thread(view, 0) : NULL;

	if (!first || filter_chooses_threads(view->filter) || view->filter->function ||
	    !session_has_subject(view->session))
		return first;
	return thread_is_subject(view->session, first) ? first : NULL;
}

static void show_fault(struct session *session, json_object *json)
{
	AUTO(recorded_stack)
	struct recorded_stack *stack = recorded_stack_read(session, triggering_thread(session));
	json_object *fault;

	if (!stack || !stack->fault)
		return;
	if (!json) {
		if (stack->has_fault_address)
			say(STYLE_ALERT, "Fault: %s, at address 0x%" PRIx64 "\n", stack->fault,
			    stack->fault_address);
		else
			say(STYLE_ALERT, "Signal: %s\n", stack->fault);
		return;
	}
	fault = json_set_object(json, "fault");
	json_set_int(fault, "signal", stack->signal);
	json_set_text(fault, "kind", stack->fault);
	json_set(fault, "address",
		 stack->has_fault_address ? json_address(stack->fault_address) : NULL);
}

static void show_core(struct session *session, json_object *json)
{
	g_autofree char *path = kept_core_find(session);

	if (path && json)
		json_set_text(json, "core", path);
	else if (path)
		say(STYLE_PLAIN, "Core: %s\n", path);
}

static bool is_crash(struct session *session)
{
	AUTO(recorded_stack)
	struct recorded_stack *stack = recorded_stack_read(session, triggering_thread(session));

	return stack && stack->signal;
}

static void show_cause(struct session *session, const struct session_thread *thread,
		       json_object *json)
{
	AUTO(fired_call) struct fired_call *call = fired_call_find(session);
	g_autofree char *summary = NULL;

	if (call && json) {
		fired_call_to_json(json_set_object(json, "slow_call"), call);
	} else if (call) {
		summary = fired_call_summary(call);
		say_paragraph(STYLE_BOLD, summary);
		fired_call_print_parts(call);
	} else if (!is_crash(session) &&
		   !(session_has_subject(session) && show_stretches(session, json))) {
		show_stall(session, thread, TIME_MIN, TIME_MAX, json);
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

	return thread->tid > 0 && session_next(session, query) ? sql_int64(query, 0, NO_TIME)
							       : NO_TIME;
}

static void print_stack(const struct shown_stack *stack, int64_t left_ns)
{
	g_autofree char *name = thread_describe(stack->thread);

	if (!stack->when) {
		say(STYLE_ALERT, "\nThe stack of %s is not known%s%s.\n", name,
		    stack->recorded && stack->recorded->missing ? ": " : "",
		    stack->recorded ? stack->recorded->missing ?: "" : "");
		return;
	}
	say(STYLE_BOLD, "\nStack of %s %s%s%s\n", name, stack->when,
	    left_ns == NO_TIME ? "" : ", off the CPU since ",
	    left_ns == NO_TIME ? "" : format_time(left_ns).text);
	shown_stack_print(stack, MAX_FRAMES);
}

static void show_stack(const struct stack_question *question, const struct session_thread *thread,
		       json_object *json)
{
	AUTO(shown_stack) struct shown_stack *stack = shown_stack_find(question, thread);
	AUTO(shown_stack)
	struct shown_stack *later = question->ns == TIME_MAX
					    ? shown_stack_taken_later(stack, question->fold_kernel)
					    : NULL;
	const int64_t asked_ns =
		question->ns == TIME_MAX ? default_time(question->session, thread) : question->ns;
	const bool is_traced_then =
		thread->sources & SOURCE_BIT(SOURCE_TRACE) && asked_ns <= thread->until_ns;
	const int64_t left_ns =
		is_traced_then ? off_cpu_since(question->session, thread, asked_ns) : NO_TIME;

	if (!json) {
		print_stack(stack, stack->source == SOURCE_TRACE ? left_ns : NO_TIME);
		if (later)
			print_stack(later, NO_TIME);
		return;
	}
	json_set_time(json, "off_cpu_since_ns", left_ns);
	thread_to_json(json_set_object(json, "thread"), thread);
	shown_stack_to_json(json_set_array(json, "stack"), stack);
	if (later)
		shown_stack_to_json(json_set_array(json, "later_stack"), later);
}

static void add_sibling(struct table *table, json_object *rows, struct session *session,
			const struct session_thread *thread)
{
	AUTO(recorded_stack) struct recorded_stack *stack = recorded_stack_read(session, thread);
	g_autoptr(GPtrArray) path =
		stack && stack->frames->len ? path_of_recorded(session, stack, NULL) : NULL;
	g_autofree char *where = path ? path_describe(path, MAX_NAMES, 0) : NULL;
	json_object *row = rows ? json_append_object(rows) : NULL;

	if (!stack)
		return;
	if (row) {
		thread_to_json(row, thread);
		json_set_text(row, "state", stack->state);
		json_set_time(row, "since_ns", path ? stack->since_ns : NO_TIME);
		json_set_text(row, "missing", stack->missing);
		path_to_json(row, path);
		return;
	}
	table_row(table, where ? STYLE_PLAIN : STYLE_ALERT);
	table_id(table, thread->tid);
	table_text(table, thread->comm);
	table_text(table, stack->state);
	table_text(table,
		   format_time(recorded_stack_is_asleep(stack) ? stack->since_ns : NO_TIME).text);
	table_cell(table, "%s%s", where ? "" : "not known: ", where ?: stack->missing ?: "it has no frames");
}

/* The rest of the process of the first that was @shown, whose stacks were taken too. */
static void show_siblings(const struct view *view, const GPtrArray *shown, json_object *json)
{
	struct table *table = table_with_columns(">TID|NAME|STATE|>SINCE|WHERE");
	json_object *rows = json ? json_set_array(json, "other_stacks") : NULL;
	const struct session_thread *first = shown->pdata[0];
	unsigned count = 0;

	for (unsigned i = 0; view->threads && i < view->threads->len; i++) {
		const struct session_thread *thread = view_thread(view, i);

		if (!(thread->sources & SOURCE_BIT(SOURCE_STACKS)) || thread->pid != first->pid ||
		    g_ptr_array_find((GPtrArray *)shown, thread, NULL))
			continue;
		if (!count++ && !json)
			say(STYLE_BOLD, "\nThe other threads of the process\n");
		if (json || count <= MAX_SIBLINGS)
			add_sibling(table, rows, view->session, thread);
	}
	table_free(table);
	if (!json && count > MAX_SIBLINGS)
		say(STYLE_DIM, "... and %u more, which `stack --pid` lists\n",
		    count - MAX_SIBLINGS);
}

void show_incident(const struct view *view, bool fold_kernel, json_object *json)
{
	const struct stack_question question = { view->session, view->filter,
						 view->filter->until_ns,
						 .fold_kernel = fold_kernel };
	const struct session_thread *thread = choose_thread(view);
	const bool is_about_subject = !thread || !filter_chooses_threads(view->filter) ||
				      thread_is_subject(view->session, thread);
	g_autoptr(GPtrArray) shown = g_ptr_array_new();
	g_autofree char *owner = NULL;

	show_fault(view->session, json);
	show_core(view->session, json);
	if (is_about_subject)
		show_cause(view->session, thread, json);
	if (!thread || view->session->best_source == SOURCE_SPE)
		return;
	g_ptr_array_add(shown, (void *)thread);
	show_stack(&question, thread, json);
	if (question.ns != TIME_MAX)
		return;
	if (!json && (view->session->trigger.began_ns == NO_TIME || !is_about_subject) &&
	    (owner = lock_owner_summary(view->session, thread)))
		say_paragraph(STYLE_BOLD, owner);
	show_lock_owners(&question, thread, shown, json);
	show_siblings(view, shown, json);
}
