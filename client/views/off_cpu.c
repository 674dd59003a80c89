#include "client/views/off_cpu.h"

#include "client/support/backtrace.h"
#include "client/support/call_tree.h"
#include "client/support/view.h"

#define MAX_ABSENCES 3
#define MAX_OTHERS 4
#define FRAMES_ON_A_LINE 6
#define FRAMES_IN_SUMMARY 3
/* For people, less than one part in this many is not worth a line. */
#define NOTABLE 20
/* A thread has an occupation if one of its outermost calls has over one part in this many of its
 * time. Below that call, a callee counts only if it has most of its caller's.
 */
#define OCCUPATION_SHARE 3

/* Another thread, during an absence. */
struct other {
	const struct session_thread *thread; /* NULL if it left no trace */
	int tid;
	int64_t ns; /* on the CPU that was given up; or, for a thread of the same process, on any */
	GArray *stack;
};

struct absence {
	int cpu;
	int64_t from_ns, until_ns;
	const char *cause;
	GArray *stack;
	GArray *successors, *siblings; /* struct other */
};

struct off_cpu {
	struct session *session;
	const struct session_thread *thread;
	int64_t call_id, call_ns, total_ns;
	unsigned count;
	GArray *absences; /* the longest */
};

static void other_clear(void *other)
{
	g_clear_pointer(&((struct other *)other)->stack, g_array_unref);
}

static GArray *others_new(void)
{
	GArray *others = g_array_new(false, false, sizeof(struct other));

	g_array_set_clear_func(others, other_clear);
	return others;
}

static int compare_others(const void *a, const void *b)
{
	const struct other *x = a, *y = b;

	return (x->ns < y->ns) - (x->ns > y->ns);
}

static void keep_first(GArray *array, GCompareFunc compare, unsigned count)
{
	g_array_sort(array, compare);
	g_array_set_size(array, MIN(array->len, count));
}

static bool is_most_of(int64_t part, int64_t whole)
{
	return 2 * part > whole;
}

/* The stack under which @other spent most of the absence: on the CPU, if @running. */
static void find_occupation(struct session *session, const struct absence *absence,
			    struct other *other, bool running)
{
	struct filter window = { .since_ns = absence->from_ns, .until_ns = absence->until_ns };
	AUTO(call_tree) struct call_tree *tree = call_tree_new();
	const struct tree_node *best = NULL;
	int64_t best_ns = 0, on_cpu_ns = 0, whole_ns;

	call_tree_add(tree, (struct walk){ session, other->thread, &window, .fold_kernel = true });
	for (const struct tree_node *node = tree->root.first_child; node; node = node->next)
		on_cpu_ns += node->tallies[0].on_cpu_ns;
	whole_ns = running ? on_cpu_ns : window.until_ns - window.since_ns;
	for (const struct tree_node *node = tree->root.first_child; node;) {
		int64_t ns = running ? node->tallies[0].on_cpu_ns : node->tallies[0].ns;

		/* Go down for as long as one callee has most of the time. */
		if (!node->gap && ns > 0 &&
		    (best ? is_most_of(ns, best_ns) : OCCUPATION_SHARE * ns > whole_ns)) {
			best = node;
			best_ns = ns;
			node = node->first_child;
		} else {
			node = node->next;
		}
	}
	other->ns = running ? other->ns : on_cpu_ns;
	other->stack = backtrace_of_call(session, other->thread, best ? best->first_call_id : 0);
}

static void add_time(GArray *others, int tid, int64_t ns)
{
	struct other new = { .tid = tid, .ns = ns };

	for (unsigned i = 0; i < others->len; i++) {
		if (g_array_index(others, struct other, i).tid == tid) {
			g_array_index(others, struct other, i).ns += ns;
			return;
		}
	}
	g_array_append_val(others, new);
}

static void find_successors(struct session *session, struct absence *absence)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT next_tid, lead(at_ns, 1, ?3) OVER (ORDER BY at_ns, rowid) - at_ns FROM switches"
		" WHERE cpu = ?1 AND at_ns >= ?2 AND at_ns < ?3",
		"ill", absence->cpu, absence->from_ns, absence->until_ns);

	absence->successors = others_new();
	while (session_next(session, query))
		if (sql_int64(query, 1, 0) > 0)
			add_time(absence->successors, sql_int(query, 0, -1),
				 sql_int64(query, 1, 0));
	keep_first(absence->successors, compare_others, MAX_OTHERS);
	for (unsigned i = 0; i < absence->successors->len; i++) {
		struct other *other = &g_array_index(absence->successors, struct other, i);

		other->thread = other->tid > 0 ? session_thread_by_tid(session, other->tid,
								       absence->from_ns)
					       : NULL;
		if (other->thread && other->thread->calls)
			find_occupation(session, absence, other, true);
	}
}

/* Whoever holds a lock is most likely in the same process, and may be on another CPU or asleep. */
static void find_siblings(const struct off_cpu *study, struct absence *absence)
{
	const GArray *threads = session_threads(study->session);

	absence->siblings = others_new();
	for (unsigned i = 0; i < threads->len; i++) {
		const struct session_thread *thread =
			&g_array_index(threads, struct session_thread, i);
		struct other other = { thread, thread->tid, 0, NULL };

		if (thread == study->thread || !thread->calls ||
		    thread->pid != study->thread->pid || thread->pid <= 0 ||
		    thread->from_ns > absence->until_ns || thread->until_ns < absence->from_ns)
			continue;
		find_occupation(study->session, absence, &other, false);
		g_array_append_val(absence->siblings, other);
	}
	keep_first(absence->siblings, compare_others, MAX_OTHERS);
}

/* By how the thread entered the kernel. One that the scheduler stopped on its way out of a system
 * call cannot be told from one that waited in it unless the kernel was traced.
 */
static const char *find_cause(struct session *session, int64_t running)
{
	g_autoptr(GArray) ids = call_stack(session, running);
	struct call call;

	for (unsigned i = 0;
	     i < ids->len && call_get(session, g_array_index(ids, int64_t, i), &call); i++) {
		const char *name = session_function(session, call.function_id)->name;

		if (g_str_has_prefix(name, "preempt_schedule") ||
		    g_str_has_prefix(name, "do_notify_resume") ||
		    g_str_has_suffix(name, "cond_resched") || g_str_equal(name, "[irq]"))
			return "preempted";
		if (call.flags & CALL_EXCEPTION)
			return "waiting";
	}
	return "stopped";
}

static void study_absence(const struct off_cpu *study, struct absence *absence)
{
	int64_t middle = absence->from_ns + (absence->until_ns - absence->from_ns) / 2;
	struct moment moment = moment_at(study->session, study->thread, middle);

	absence->stack = backtrace_at(study->session, study->thread, moment, true);
	for (unsigned i = 0; i < absence->stack->len; i++)
		if (g_array_index(absence->stack, struct backtrace_frame, i).id == study->call_id)
			g_array_set_size(absence->stack, i + 1);
	absence->cause = find_cause(study->session, moment.running);
	find_successors(study->session, absence);
	find_siblings(study, absence);
}

static void absence_clear(void *element)
{
	struct absence *absence = element;

	g_clear_pointer(&absence->stack, g_array_unref);
	g_clear_pointer(&absence->successors, g_array_unref);
	g_clear_pointer(&absence->siblings, g_array_unref);
}

static int64_t length_of(const struct absence *absence)
{
	return absence->until_ns - absence->from_ns;
}

static int compare_absences(const void *a, const void *b)
{
	return (length_of(a) < length_of(b)) - (length_of(a) > length_of(b));
}

static void add_absence(struct off_cpu *study, struct absence *absence, int64_t until_ns)
{
	absence->until_ns = until_ns;
	if (absence->from_ns != NO_TIME && length_of(absence) > 0) {
		study->total_ns += length_of(absence);
		g_array_append_vals(study->absences, absence, 1);
	}
	absence->from_ns = NO_TIME;
}

static void find_absences(struct off_cpu *study, const struct call *call)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		study->session,
		"SELECT cpu, at_ns, prev_tid = ?1 FROM switches WHERE ?1 IN (prev_tid, next_tid)"
		" AND at_ns BETWEEN ?2 AND ?3 ORDER BY at_ns, rowid",
		"ill", study->thread->tid, call->start_ns, call_end(call));
	struct absence absence = { .from_ns = NO_TIME };

	while (session_next(study->session, query)) {
		if (sql_int(query, 2, 0))
			absence = (struct absence){ .cpu = sql_int(query, 0, -1),
						    .from_ns = sql_int64(query, 1, NO_TIME) };
		else
			add_absence(study, &absence, sql_int64(query, 1, 0));
	}
	add_absence(study, &absence, call_end(call));
}

struct off_cpu *off_cpu_study(struct session *session, const struct session_thread *thread,
			      int64_t id, const struct call *call)
{
	struct off_cpu *study = g_new0(struct off_cpu, 1);

	study->session = session;
	study->thread = thread;
	study->call_id = id;
	study->call_ns = call->duration_ns;
	study->absences = g_array_new(false, false, sizeof(struct absence));
	g_array_set_clear_func(study->absences, absence_clear);
	if (call->start_ns != NO_TIME)
		find_absences(study, call);
	study->count = study->absences->len;
	study->total_ns = study->count ? study->total_ns : call->duration_ns - call->on_cpu_ns;
	keep_first(study->absences, compare_absences, MAX_ABSENCES);
	for (unsigned i = 0; i < study->absences->len; i++)
		study_absence(study, &g_array_index(study->absences, struct absence, i));
	return study;
}

void off_cpu_free(struct off_cpu *study)
{
	if (!study)
		return;
	g_array_unref(study->absences);
	g_free(study);
}

static char *other_describe(const struct other *other)
{
	if (other->thread)
		return thread_describe(other->thread);
	if (other->tid > 0)
		return unseen_thread_describe(other->tid);
	return g_strdup(other->tid ? "an unknown thread" : "idle");
}

static bool is_notable(int64_t part, int64_t whole)
{
	return part > 0 && part >= whole / NOTABLE;
}

/* The trace holds no data, so it cannot tell who held a lock: only who was busy meanwhile. */
static void append_sibling(GString *text, struct session *session, const struct absence *absence)
{
	const struct other *other = (struct other *)absence->siblings->data;
	g_autofree char *name = NULL, *where = NULL;

	if (!absence->siblings->len || !is_notable(other->ns, length_of(absence)) ||
	    !other->stack->len)
		return;
	name = other_describe(other);
	where = backtrace_describe(session, other->stack, FRAMES_IN_SUMMARY);
	g_string_append_printf(text, ", while %s ran %s", name, where);
}

char *off_cpu_summary(const struct off_cpu *study)
{
	const struct absence *absence = (struct absence *)study->absences->data;
	g_autofree char *name = NULL;
	GString *text;

	if (!study->count || !is_notable(study->total_ns, study->call_ns))
		return NULL;
	text = g_string_new("It was off the CPU for ");
	g_string_append(text, format_duration(study->total_ns).text);
	/* One sentence is not made to stand for many short absences. */
	if (length_of(absence) < study->total_ns / 2)
		g_string_append_printf(text, " in %s parts; in the longest it was",
				       format_count(study->count).text);
	else
		g_string_append_c(text, ',');
	if (g_str_equal(absence->cause, "preempted") && absence->successors->len) {
		name = other_describe(&g_array_index(absence->successors, struct other, 0));
		g_string_append_printf(text, " preempted by %s", name);
	} else {
		name = backtrace_describe(study->session, absence->stack, FRAMES_ON_A_LINE);
		g_string_append_printf(text, " %s in %s", absence->cause, name);
		append_sibling(text, study->session, absence);
	}
	if (!g_str_has_suffix(text->str, "..."))
		g_string_append_c(text, '.');
	return g_string_free(text, false);
}

static void print_others(struct session *session, const GArray *others, int64_t whole_ns)
{
	for (unsigned i = 0; i < others->len; i++) {
		const struct other *other = &g_array_index(others, struct other, i);
		g_autofree char *name = other_describe(other);
		g_autofree char *where =
			other->stack && other->stack->len
				? backtrace_describe(session, other->stack, FRAMES_ON_A_LINE)
				: NULL;

		if (i && whole_ns && !is_notable(other->ns, whole_ns))
			return;
		say(STYLE_PLAIN, "    %s%s %s\n", name, other->tid ? " ran for" : " for",
		    format_duration(other->ns).text);
		if (where)
			say(STYLE_PLAIN, "      mostly in %s\n", where);
	}
}

static void print_absence(struct session *session, const struct absence *absence)
{
	g_autofree char *where = backtrace_describe(session, absence->stack, FRAMES_ON_A_LINE);

	say(STYLE_PLAIN, "%s from %s, %s\n", format_duration(length_of(absence)).text,
	    format_time(absence->from_ns).text, absence->cause);
	say(STYLE_PLAIN, "  in %s\n", where);
	say(STYLE_DIM, "  Instead on CPU %d:\n", absence->cpu);
	print_others(session, absence->successors, length_of(absence));
	if (absence->siblings->len)
		say(STYLE_DIM, "  Meanwhile in the same process:\n");
	/* All of them, since one that sleeps may hold the lock. */
	print_others(session, absence->siblings, 0);
}

void off_cpu_print(const struct off_cpu *study)
{
	unsigned shown = 0;

	if (!is_notable(study->total_ns, study->call_ns))
		return;
	say(STYLE_BOLD, "\nOff the CPU for %s\n", format_duration(study->total_ns).text);
	if (!study->count)
		say(STYLE_PLAIN, "The session has no context switches to tell what ran instead.\n");
	for (; shown < study->absences->len; shown++) {
		const struct absence *absence =
			&g_array_index(study->absences, struct absence, shown);

		if (shown && !is_notable(length_of(absence), study->total_ns))
			break;
		print_absence(study->session, absence);
	}
	if (study->count > shown)
		say(STYLE_DIM, "... and %s shorter %s\n", format_count(study->count - shown).text,
		    study->count - shown == 1 ? "time" : "times");
}

static void others_to_json(json_object *rows, struct session *session, const GArray *others)
{
	for (unsigned i = 0; i < others->len; i++) {
		const struct other *other = &g_array_index(others, struct other, i);
		json_object *row = json_append_object(rows);

		json_set_id(row, "tid", other->tid);
		json_set_time(row, "on_cpu_ns", other->ns);
		if (other->thread)
			thread_to_json(row, other->thread);
		if (other->stack)
			backtrace_to_json(json_set_array(row, "stack"), session, other->stack);
	}
}

void off_cpu_to_json(const struct off_cpu *study, json_object *object)
{
	json_object *rows = json_set_array(object, "off_cpu");

	json_set_time(object, "off_cpu_ns", study->session->has_times ? study->total_ns : NO_TIME);
	for (unsigned i = 0; i < study->absences->len; i++) {
		const struct absence *absence = &g_array_index(study->absences, struct absence, i);
		json_object *row = json_append_object(rows);

		json_set_id(row, "cpu", absence->cpu);
		json_set_time(row, "from_ns", absence->from_ns);
		json_set_time(row, "until_ns", absence->until_ns);
		json_set_text(row, "cause", absence->cause);
		backtrace_to_json(json_set_array(row, "stack"), study->session, absence->stack);
		others_to_json(json_set_array(row, "ran_instead"), study->session,
			       absence->successors);
		others_to_json(json_set_array(row, "same_process"), study->session,
			       absence->siblings);
	}
}
