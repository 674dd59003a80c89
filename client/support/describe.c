#include "client/support/describe.h"

#include <string.h>

#include "common/history/excerpt.h"
#include "common/perf/stack_format.h"

/* By bit. A flag without words shows in the name already. */
static const struct {
	const char *name, *words, *sentence;
} flag_texts[] = {
	{ "tail", "tail call", "Its caller jumped to it, so both end together." },
	{ "no-entry", "entry not traced", "It had begun before what is recorded of it." },
	{ "no-exit", "unfinished", "It had not ended where its record stops." },
	{ "exception", NULL, NULL },
	{ "signal", "signal", "It ran because of a signal." },
	{ "unwound", "unwound", "It did not return: longjmp, an exception or exec ended it." },
	{ "suspended", "suspended", "Its coroutine was switched out before it returned." },
	{ "resumed", "resumed", "It continues a call whose coroutine was switched out." },
	{ "kernel", NULL, "It is in the kernel." },
	{ "no-code", "code missing", "Its code is missing, so what it did is not known." },
	{ "late-code", "code read later", "Its code was read after it ran, and may have changed." },
	{ "bridged", "across a wrap", "It is taken to have lasted through a short gap." },
	{ "from-stack", "from the stack", "It is known only from the stack at the trigger." },
	{ "loop", "tail call in a loop", "It took the place of the call that jumped to it." },
	{ "binding", "lazy binding",
	  "The dynamic linker was finding the function of the next call." },
	{ "probe", "probe", "It is the work of a probe, and not of the program." },
};

char *thread_describe(const struct session_thread *thread)
{
	GString *text = g_string_new(thread->comm ?: thread->pid == 0 ? "idle" : "unknown thread");

	if (thread->tid >= FIRST_GOROUTINE_TID) {
		g_string_printf(text, "a goroutine of pid %d", thread->pid);
	} else if (thread->tid >= 0) {
		g_string_append_printf(text, " (tid %d", thread->tid);
		if (thread->pid >= 0 && thread->pid != thread->tid)
			g_string_append_printf(text, ", pid %d", thread->pid);
		if (thread->unit)
			g_string_append_printf(text, ", %s", thread->unit);
		g_string_append_c(text, ')');
	}
	return g_string_free(text, false);
}

char *unseen_thread_describe(int tid)
{
	return tid == ANOTHER_TID ? g_strdup(ANOTHER_PROCESS) : g_strdup_printf("tid %d", tid);
}

void thread_to_json(json_object *object, const struct session_thread *thread)
{
	json_set_int(object, "thread_id", thread->id);
	json_set_id(object, "tid", thread->tid);
	json_set_id(object, "pid", thread->pid);
	json_set_text(object, "comm", thread->comm);
}

const char *flag_name(unsigned bit)
{
	return bit < G_N_ELEMENTS(flag_texts) ? flag_texts[bit].name : NULL;
}

static uint32_t flags_worth_saying(uint32_t flags)
{
	/* This is true of all the kernel's code, so `show` says it once. */
	if (flags & CALL_KERNEL)
		flags &= ~(uint32_t)CALL_LATE_CODE;
	/* Nothing of such a call is traced. */
	if (flags & CALL_FROM_STACK)
		flags &= ~(uint32_t)(CALL_NO_ENTRY | CALL_BRIDGED);
	if (flags & CALL_LOOP)
		flags &= ~(uint32_t)CALL_TAIL;
	return flags;
}

char *flags_explain(uint32_t flags)
{
	GString *text = g_string_new(NULL);

	flags = flags_worth_saying(flags);
	for (unsigned bit = 0; bit < G_N_ELEMENTS(flag_texts); bit++)
		if (flags & 1U << bit && flag_texts[bit].sentence)
			g_string_append_printf(text, "%s%s", text->len ? " " : "",
					       flag_texts[bit].sentence);
	return g_string_free(text, false);
}

char *call_describe(struct session *session, uint32_t function_id, const char *detail,
		    uint32_t flags)
{
	GString *text = g_string_new(session_function(session, function_id)->label);
	bool any = false;

	flags = flags_worth_saying(flags);
	if (detail)
		g_string_append_printf(text, " %s", detail);
	for (unsigned bit = 0; bit < G_N_ELEMENTS(flag_texts); bit++) {
		if (flags & 1U << bit && flag_texts[bit].words) {
			g_string_append_printf(text, "%s%s", any ? ", " : "  (",
					       flag_texts[bit].words);
			any = true;
		}
	}
	g_string_append(text, any ? ")" : "");
	return g_string_free(text, false);
}

enum style call_style(uint32_t flags)
{
	if (flags & CALL_NO_CODE)
		return STYLE_ALERT;
	return flags & (CALL_KERNEL | CALL_EXCEPTION) ? STYLE_KERNEL : STYLE_PLAIN;
}

void function_to_json(json_object *object, struct session *session, uint32_t function_id,
		      const char *detail)
{
	const struct session_function *function = session_function(session, function_id);

	json_set_text(object, "function", function->name);
	json_set_int(object, "function_id", function_id);
	json_set_text(object, "image", function->image);
	if (detail || function->syscall)
		json_set_text(object, "syscall", detail ?: function->syscall);
	if (function->sharers) {
		json_object *names = json_set_array(object, "shared_with");

		for (char **name = function->sharers; *name; name++)
			json_object_array_add(names, json_text(*name));
	}
}

void flags_to_json(json_object *object, uint32_t flags)
{
	json_object *names = json_set_array(object, "flags");

	for (unsigned bit = 0; flag_name(bit); bit++)
		if (flags & 1U << bit)
			json_object_array_add(names, json_text(flag_name(bit)));
}

void call_to_json(json_object *object, struct session *session, int64_t id, const struct call *call)
{
	json_set_text(object, "type", "call");
	json_set_int(object, "id", id);
	json_set_id(object, "parent_id", call_parent(id, call) ?: -1);
	function_to_json(object, session, call->function_id, exception_detail(session, id, call));
	json_set_int(object, "depth", call->depth);
	json_set_id(object, "cpu", call->cpu);
	json_set_time(object, "start_ns", call_shown_start(call));
	json_set_time(object, "duration_ns", call_duration(call));
	json_set_time(object, "on_cpu_ns", call_on_cpu(call));
	json_set_count(object, "instructions", call->instructions);
	flags_to_json(object, call->flags);
}

const char *times_caveat(const struct session *session, enum source_kind source)
{
	if (source == SOURCE_SPE)
		return NULL;
	if (source == SOURCE_SAMPLES && session->best_source != SOURCE_SAMPLES)
		return "This is from samples: it shows where threads were at intervals, and not each call.";
	if (source == SOURCE_SAMPLES)
		return "This session is sampled: it shows where threads were at intervals, and not each call.";
	if (!session->has_times)
		return "The trace has no times.";
	if (session->has_bad_times)
		return "Some timestamps were damaged or out of order, so some times are estimates; `backtrail show` says where.";
	if (session->has_only_ticks)
		return "Times are ticks of the trace's clock, whose rate is unknown, shown as 1 ns each.";
	if (strcmp(session->time_source, "estimated") == 0)
		return "Times are estimated from context switches.";
	return NULL;
}
