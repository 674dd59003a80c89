#include "client/support/shown_stack.h"

#include <string.h>

#include "client/support/shown_frame.h"
#include "client/support/view.h"
#include "common/session/aside.h"
#include "common/session/samples.h"
#include "common/session/thread_rank.h"

/* A signal's frame has no traced call, so a traced one may match a little further out. */
#define MATCH_AHEAD 2

static struct shown_stack *shown_new(struct session *session, const struct session_thread *thread)
{
	struct shown_stack *shown = g_new(struct shown_stack, 1);

	*shown = (struct shown_stack){
		session,      thread,
		SOURCE_TRACE, .frames = g_array_new(false, false, sizeof(struct shown_frame)),
		.cpu = -1,    .recorded = recorded_stack_read(session, thread)
	};
	return shown;
}

void shown_stack_free(struct shown_stack *shown)
{
	if (!shown)
		return;
	recorded_stack_free(shown->recorded);
	g_array_unref(shown->frames);
	g_free(shown->when);
	g_free(shown);
}

static void add_traced(struct shown_stack *shown, const struct backtrace_frame *traced,
		       const struct recorded_frame *place)
{
	const struct shown_frame frame = { true, *traced, traced->id ? traced->call.function_id : 0,
					   .place = place };

	g_array_append_val(shown->frames, frame);
}

static void add_recorded(struct shown_stack *shown, unsigned from, unsigned until)
{
	for (unsigned depth = from; depth < until; depth++) {
		const struct recorded_frame *place = recorded_frame_at(shown->recorded, depth);
		const struct shown_frame frame = { .function_id = place->function_id,
						   .place = place };

		g_array_append_val(shown->frames, frame);
	}
}

static void add_sampled(struct shown_stack *shown, uint32_t id)
{
	for (; id; id = sample_frame(shown->session, id)->parent) {
		const struct sample_frame *known = sample_frame(shown->session, id);
		const struct shown_frame frame = { .function_id = known->function_id,
						   .kernel = known->kernel };

		g_array_append_val(shown->frames, frame);
	}
}

/* Code without a symbol is named by where a call arrived, which an unwound frame cannot know. */
static bool is_same_function(struct session *session, uint32_t a, uint32_t b)
{
	const struct session_function *x = session_function(session, a),
				      *y = session_function(session, b);

	return a == b || (g_strcmp0(x->image, y->image) == 0 &&
			  (g_str_has_suffix(x->name, "+?") || g_str_has_suffix(y->name, "+?") ||
			   strcmp(x->name, "[unknown]") == 0));
}

/* The depth, from @first on, of the frame that is @call; or UINT_MAX. */
static unsigned find_recorded(const struct shown_stack *shown, unsigned first,
			      const struct call *call)
{
	unsigned passed = 0;

	for (unsigned depth = first; depth < shown->recorded->frames->len && passed < MATCH_AHEAD;
	     depth++) {
		const struct recorded_frame *frame = recorded_frame_at(shown->recorded, depth);

		if (frame->inlined)
			continue;
		if (is_same_function(shown->session, frame->function_id, call->function_id))
			return depth;
		passed++;
	}
	return UINT_MAX;
}

/* Trace adds entry times, and the callers that a tail call took off the stack. */
static void merge_with_trace(struct shown_stack *shown, bool fold_kernel)
{
	const struct moment moment = { .ns = TIME_MIN, .running = shown->recorded->call_id };
	g_autoptr(GArray) traced = backtrace_at(shown->session, shown->thread, moment, fold_kernel);
	bool was_replaced = false;
	unsigned next = 0;

	for (unsigned i = 0; i < traced->len; i++) {
		const struct backtrace_frame *frame =
			&g_array_index(traced, struct backtrace_frame, i);
		const bool is_on_stack =
			frame->id && !was_replaced && !(frame->call.flags & CALL_KERNEL);
		const unsigned depth =
			is_on_stack ? find_recorded(shown, next, &frame->call) : UINT_MAX;

		if (depth != UINT_MAX) {
			add_recorded(shown, next, depth);
			next = depth + 1;
		}
		add_traced(shown, frame,
			   depth == UINT_MAX ? NULL : recorded_frame_at(shown->recorded, depth));
		was_replaced = frame->id ? frame->call.flags & CALL_TAIL : was_replaced;
	}
	add_recorded(shown, next, shown->recorded->frames->len);
}

static char *describe_taking(const struct recorded_stack *stack)
{
	if (g_strcmp0(stack->state, "signal") == 0)
		return g_strdup_printf("as it took the signal, at %s",
				       format_time(stack->at_ns).text);
	if (recorded_stack_is_asleep(stack))
		return g_strdup_printf(
			"as taken at %s, waiting%s%s%s%s", format_time(stack->at_ns).text,
			stack->syscall ? " in " : "", stack->syscall ?: "",
			stack->since_ns < stack->at_ns ? " since " : "",
			stack->since_ns < stack->at_ns ? format_time(stack->since_ns).text : "");
	return g_strdup_printf("as taken at %s, %s", format_time(stack->at_ns).text,
			       g_strcmp0(stack->state, "runnable") == 0 ? "waiting for a CPU"
									: "running");
}

static void drop_trigger_call(struct shown_stack *shown)
{
	const unsigned ours = trigger_call_frames(shown->session, shown->thread, shown->recorded);

	for (unsigned i = 0; ours && i < shown->frames->len; i++)
		if (g_array_index(shown->frames, struct shown_frame, i).place ==
		    recorded_frame_at(shown->recorded, ours - 1)) {
			g_array_remove_range(shown->frames, 0, i + 1);
			return;
		}
}

static void use_recorded(struct shown_stack *shown, bool fold_kernel)
{
	shown->source = SOURCE_STACKS;
	shown->at_ns = shown->recorded->at_ns;
	shown->at_signal = g_strcmp0(shown->recorded->state, "signal") == 0;
	shown->when = describe_taking(shown->recorded);
	merge_with_trace(shown, fold_kernel);
	if (fold_kernel)
		drop_trigger_call(shown);
}

/* Go back to the entry of the last call that the filter takes. Returns false if there is none. */
static bool rewind_to_match(const struct stack_question *question,
			    const struct session_thread *thread, struct moment *moment)
{
	const struct filter *filter = question->filter;
	struct call_query query = call_query_ids(thread->first_call_id, moment->next_call_id - 1);
	AUTO_CURSOR struct call_cursor cursor = { 0 };
	const struct call *call;

	query.backward = true;
	query.functions = filter->functions;
	cursor = call_cursor_open(question->session, query);
	while ((call = call_cursor_next(&cursor)) && !filter_takes_cpu(filter, call->cpu))
		;
	if (!call || (filter_has_window(filter) && call_end(call) < filter->since_ns))
		return false;
	*moment = (struct moment){ call->start_ns, call->start_instruction, cursor.id + 1,
				   cursor.id };
	return true;
}

static bool narrows_calls(const struct filter *filter)
{
	return filter->functions || filter->cpus;
}

/* Returns whether it has a call, and not only a gap. */
static bool use_trace(struct shown_stack *shown, const struct stack_question *question)
{
	const int64_t ns = question->ns == TIME_MAX ? default_time(shown->session, shown->thread)
						    : question->ns;
	const bool rewinds = question->rewinds && narrows_calls(question->filter);
	struct moment moment = moment_at(shown->session, shown->thread, ns);
	g_autoptr(GArray) frames = NULL;
	bool has_call = false;

	if (rewinds && !rewind_to_match(question, shown->thread, &moment))
		moment = moment_at(shown->session, shown->thread, TIME_MIN);
	if (!rewinds && question->fold_kernel) {
		if (question->ns == TIME_MAX)
			trigger_call_start(shown->session, shown->thread, &moment);
		moment.running = call_binding_of(shown->session,
						 call_folded_into(shown->session, moment.running));
	}
	frames = backtrace_at(shown->session, shown->thread, moment, question->fold_kernel);
	for (unsigned i = 0; i < frames->len; i++) {
		add_traced(shown, &g_array_index(frames, struct backtrace_frame, i), NULL);
		has_call |= g_array_index(frames, struct backtrace_frame, i).id != 0;
	}
	shown->at_ns = MIN(ns, shown->thread->until_ns);
	shown->when = rewinds ? g_strdup("at the last call that matches")
			      : backtrace_when(shown->session, shown->thread, ns);
	return has_call;
}

static void forget_frames(struct shown_stack *shown)
{
	g_array_set_size(shown->frames, 0);
	g_clear_pointer(&shown->when, g_free);
}

static bool use_wait(struct shown_stack *shown, const struct filter *filter, int64_t ns)
{
	g_autoptr(GArray) waits = waits_read(shown->session, shown->thread, ns, ns);
	const struct wait *wait = (struct wait *)waits->data;

	if (!waits->len || filter->cpus ||
	    (filter->functions && !frame_is_within(shown->session, wait->frame, filter->functions)))
		return false;
	forget_frames(shown);
	shown->source = SOURCE_WAITS;
	shown->at_ns = wait->from_ns;
	shown->when =
		g_strdup_printf("in a wait from %s%s%s", format_time(wait->from_ns).text,
				wait->until_ns == TIME_MAX ? "" : " until ",
				wait->until_ns == TIME_MAX ? "" : format_time(wait->until_ns).text);
	add_sampled(shown, wait->frame);
	return true;
}

/* A thread that sleeps is not sampled, so its last stack may be long out of date. */
static void use_sample(struct shown_stack *shown, const struct sample *sample, int64_t ns)
{
	const bool is_old = time_between(sample->at_ns, ns) > 2 * sample_period(shown->session);

	forget_frames(shown);
	shown->source = SOURCE_SAMPLES;
	shown->at_ns = sample->at_ns;
	shown->cpu = sample->cpu;
	shown->at_signal = sample->at_signal;
	shown->when =
		sample->at_signal
			? g_strdup_printf("as it took the signal, at %s",
					  format_time(sample->at_ns).text)
			: g_strdup_printf("as sampled at %s%s", format_time(sample->at_ns).text,
					  is_old ? "; where it went from there is not known" : "");
	add_sampled(shown, sample->frame);
}

/* Was it taken for the event itself, or had the thread stood still since then? */
/* As when the program has overwritten its stack, which cannot mislead the trace. */
static bool trace_knows_better(const struct shown_stack *shown)
{
	return shown->recorded->cut && !shown->recorded->call_id;
}

static bool may_use(const struct shown_stack *shown, const struct filter *filter,
		    enum source_kind kind)
{
	return shown->thread->sources & SOURCE_BIT(kind) &&
	       (!filter->asked_source || kind == filter->source);
}

static bool recorded_answers(const struct shown_stack *shown, const struct stack_question *question)
{
	const struct recorded_stack *stack = shown->recorded;
	const struct filter *filter = question->filter;

	return may_use(shown, filter, SOURCE_STACKS) && stack && stack->frames->len &&
	       (question->ns == TIME_MAX ||
		(question->ns >= stack->since_ns && question->ns <= stack->at_ns)) &&
	       (!filter->functions || recorded_stack_holds(stack, filter->functions));
}

struct shown_stack *shown_stack_find(const struct stack_question *question,
				     const struct session_thread *thread)
{
	struct shown_stack *shown = shown_new(question->session, thread);
	const struct filter *filter = question->filter;
	const int64_t ns = question->ns == TIME_MAX ? 0 : question->ns;
	const bool rewinds = question->rewinds && narrows_calls(filter);
	const bool has_call = may_use(shown, filter, SOURCE_TRACE) && use_trace(shown, question);
	const bool is_traced_then =
		has_call && (rewinds || (thread->from_ns <= ns && ns <= thread->until_ns));
	struct sample sample;

	if (recorded_answers(shown, question) &&
	    (!is_traced_then ||
	     (!rewinds && recorded_stack_is_of_trigger(shown->session, thread, shown->recorded) &&
	      !trace_knows_better(shown)))) {
		forget_frames(shown);
		use_recorded(shown, question->fold_kernel);
	} else if (is_traced_then ||
		   (may_use(shown, filter, SOURCE_WAITS) && use_wait(shown, filter, ns))) {
		return shown;
	} else if (may_use(shown, filter, SOURCE_SAMPLES) &&
		   sample_find(shown->session, thread, filter, question->ns, &sample) &&
		   (!has_call ||
		    (sample.at_ns <= ns && (sample.at_ns > shown->at_ns || shown->at_ns > ns)))) {
		use_sample(shown, &sample, ns);
	}
	return shown;
}

struct shown_stack *shown_stack_taken_later(const struct shown_stack *shown, bool fold_kernel)
{
	struct shown_stack *later;

	if (shown->source == SOURCE_STACKS || !shown->recorded || !shown->recorded->frames->len)
		return NULL;
	later = shown_new(shown->session, shown->thread);
	use_recorded(later, fold_kernel);
	return later;
}
