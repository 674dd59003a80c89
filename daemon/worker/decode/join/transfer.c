/* Frames are matched by return address, since names cannot tell recursive calls apart. A return
 * to an outer frame unwinds everything inside it; a return from the root reveals a caller older
 * than the trace; a return that fits neither has changed stacks. A tail call shares its parent's
 * return address. Exceptions and signals nest on the stack that they interrupt.
 *
 * A search of the stack either pops what it passed, ends the segment, or is bounded.
 */
#include "daemon/worker/decode/join/transfer.h"

#include <string.h>

#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/decode/join/goroutines.h"
#include "daemon/worker/decode/join/nonlocal.h"
#include "daemon/worker/decode/join/scheduler.h"
#include "daemon/worker/decode/join/tail_loop.h"
#include "daemon/worker/decode/join/wrap.h"

#define MAX_DEPTH (1 << 19)
#define MAX_BLIND_SEARCH 4096

static inline uint32_t place_flags(const struct flow_event *place)
{
	return (place->flags & PLACE_KERNEL ? CALL_KERNEL : 0U) |
	       (place->flags & PLACE_NO_CODE ? CALL_NO_CODE : 0U) |
	       (place->flags & PLACE_LATE ? CALL_LATE_CODE : 0U);
}

static inline bool is_stub(const struct flow_event *place)
{
	return place->function->role == ROLE_STUB || place->function->role == ROLE_LAZY_STUB;
}

/* Without symbols any address may be a function's first. */
static bool may_be_entry(const struct flow_event *place)
{
	if (place->function->body == place->function)
		return place->flags & PLACE_ENTRY;
	return !(place->flags & PLACE_AFTER_CALL);
}

static bool is_in_top_function(const struct stack *stack, const struct flow_event *place)
{
	return stack_top(stack)->function->body == place->function->body;
}

static uint32_t chain_head(const struct stack *stack)
{
	return stack->depth - stack_top(stack)->tail_chain;
}

/* The thread is in a function whose entry was not seen. */
static void push_unentered(struct traced_thread *thread, const struct flow_event *place)
{
	const uint32_t flags = CALL_NO_ENTRY | place_flags(place);

	if (thread->held && !thread->stack.depth)
		wrap_resume(thread, place->function->body, flags);
	else
		stack_push(&thread->stack, place->function->body, 0, flags);
}

static void reveal(struct traced_thread *thread, const struct flow_event *place, uint32_t flags)
{
	const struct frame *root = thread->stack.frames;
	const bool is_resumed = thread->stack.depth && root->flags & CALL_RESUMED &&
				function_is_of_go(root->function);

	stack_pop_to(&thread->stack, 0, flags);
	if (thread->held)
		wrap_note_return(thread);
	stack_reveal(&thread->stack, place->function->body, place->address,
		     (is_resumed && place->function->role != ROLE_GO_END ? CALL_RESUMED
									 : CALL_NO_ENTRY) |
			     place_flags(place));
}

static void start_afresh(struct traced_thread *thread, const struct flow_event *place,
			 uint32_t flags)
{
	traced_thread_end_segment(thread, flags);
	push_unentered(thread, place);
}

static inline struct frame *push(struct traced_thread *thread, const struct flow_event *place,
				 uint64_t return_address, uint32_t flags)
{
	if (G_UNLIKELY(thread->stack.depth >= MAX_DEPTH)) {
		traced_thread_lose_track(thread, GAP_TOO_DEEP, SCOPE_THREAD, 0, NULL);
		traced_thread_close_gap(thread);
		flags &= ~(uint32_t)CALL_TAIL;
	}
	return stack_push(&thread->stack, place->function, return_address,
			  flags | place_flags(place));
}

/* The call of @place replaces the frames from depth @first on. */
static struct frame *push_in_loop(struct traced_thread *thread, const struct flow_event *place,
				  uint32_t first)
{
	struct stack *stack = &thread->stack;
	const uint64_t return_address = stack_top(stack)->return_address;
	const bool replaces_head = first == chain_head(stack) && first > 1;

	if (first > 1) {
		stack_pop_to(stack, first - 1, 0);
	} else {
		/* No caller is known to put the loop under, and none of its functions will do. */
		const struct flow_event start = {
			.function = images_tail_loop(stack->world->source->images),
			.flags = place->flags & PLACE_KERNEL,
		};

		reveal(thread, &start, 0);
		stack_top(stack)->return_address = return_address;
	}
	return push(thread, place, return_address, CALL_LOOP | (replaces_head ? 0 : CALL_TAIL));
}

static struct frame *push_tail(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	const uint32_t first = tail_loop_is_possible(stack, place->function)
				       ? tail_loop_find(stack, place->function)
				       : 0;

	return first ? push_in_loop(thread, place, first)
		     : push(thread, place, stack_top(stack)->return_address, CALL_TAIL);
}

/* The depth of the frame that @place continues, if that is on this side of an exception; else 0. */
static uint32_t find_frame(const struct traced_thread *thread, const struct flow_event *place)
{
	const struct stack *stack = &thread->stack;
	const struct function *body = place->function->body;
	bool on_stack = body == place->function && tally_is_active(&stack->tally, body);
	uint32_t floor = stack_top(stack)->exception, depth;

	depth = place->flags & PLACE_AFTER_CALL ? nonlocal_find_setjmp(thread, place->address) : 0;
	if (depth > floor)
		return depth;
	if (!on_stack && stack->depth - floor > MAX_BLIND_SEARCH)
		floor = stack->depth - MAX_BLIND_SEARCH;
	for (depth = stack->depth; depth > floor + 1; depth--) {
		const struct frame *frame = &stack->frames[depth - 1];

		if (frame->flags & CALL_TAIL ? on_stack && frame[-1].function == body &&
						       frame->return_address != place->address
					     : frame->return_address == place->address ||
						       (on_stack && frame[-1].function == body))
			return depth - 1;
	}
	return 0;
}

static bool lands(const struct flow_event *place, uint64_t return_address)
{
	const struct function *function = place->function;

	return function->body == function && function->image && function->image->public.symbols &&
	       symbols_lands(function->image->public.symbols, function->offset, place->address,
			     return_address);
}

/* In a recursion only the exception tables tell which frame the landing pad at @place serves. */
static uint32_t find_catcher(const struct stack *stack, const struct flow_event *place)
{
	for (uint32_t depth = stack->depth - 1; depth > 0; depth--) {
		const struct frame *callee = &stack->frames[depth];

		if (callee[-1].function == place->function && !(callee->flags & CALL_TAIL) &&
		    (callee->flags & CALL_SIGNAL || lands(place, callee->return_address)))
			return depth;
	}
	return 0;
}

/* Frames of missing code have returned unseen; others were skipped. */
static bool unwind(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	const bool caught = !stack_top(stack)->exception &&
			    !nonlocal_find_setjmp(thread, place->address) && lands(place, 0);
	uint32_t depth = caught ? find_catcher(stack, place) : find_frame(thread, place);
	bool returned = !caught && depth && stack->frames[depth].return_address == place->address;

	if (caught && !depth) {
		reveal(thread, place, CALL_UNWOUND);
		return true;
	}
	while (depth && stack->depth > depth) {
		bool quiet = stack_top(stack)->flags & CALL_NO_CODE ||
			     (returned && chain_head(stack) == depth + 1);

		stack_pop_to(stack, stack->depth - 1, quiet ? 0 : CALL_UNWOUND);
	}
	return depth;
}

/* @place is on no stack that is known. Frames below an exception are not affected. */
static void change_stack(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	uint32_t exception = stack_top(stack)->exception;

	if (exception) {
		stack_pop_to(stack, exception, CALL_UNWOUND);
		push_unentered(thread, place);
	} else if (nonlocal_switch(thread, place)) {
		return;
	} else if (place->flags & PLACE_ENTRY) {
		push(thread, place, 0, 0);
	} else {
		push_unentered(thread, place);
	}
}

static void leave_by_switch(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	uint32_t depth = nonlocal_find_setjmp(thread, place->address);

	if (depth)
		stack_pop_to(stack, depth, CALL_UNWOUND);
	else if (place->function->role != ROLE_SWITCH || place->flags & PLACE_ENTRY)
		change_stack(thread, place);
	/* glibc resumes a context inside swapcontext, whose return then tells which one it is. */
	else if (stack->depth > 1 && stack_top(stack)[-1].function == place->function)
		stack_pop_to(stack, stack->depth - 1, 0);
}

static void enter_stub(struct frame *top, enum event_kind kind, uint64_t return_address,
		       const struct flow_event *place)
{
	if (top->stub_kind == EVENT_RESUME || kind == EVENT_CALL) {
		top->stub_kind = (uint8_t)kind;
		top->stub_return_address = return_address;
		top->stub_is_lazy = false;
	}
	top->stub_is_lazy |= place->function->role == ROLE_LAZY_STUB;
}

static inline struct frame *take_call(struct traced_thread *thread, const struct flow_event *place,
				      uint64_t return_address)
{
	if (G_UNLIKELY(place->function->role != ROLE_PLAIN)) {
		if (is_stub(place)) {
			enter_stub(stack_top(&thread->stack), EVENT_CALL, return_address, place);
			return NULL;
		}
		if (place->function->role == ROLE_SETJMP)
			nonlocal_note_setjmp(thread, return_address);
		goroutine_note_call(thread, place->function);
	}
	return push(thread, place, return_address, 0);
}

/* A call or a tail call through a stub is one of its target, or first of the lazy resolver. */
static void leave_stub(struct traced_thread *thread, const struct flow_event *place)
{
	struct frame *top = stack_top(&thread->stack);
	const struct frame stub = *top;

	top->stub_kind = EVENT_RESUME;
	if (stub.stub_kind == EVENT_CALL)
		top = take_call(thread, place, stub.stub_return_address);
	else if (may_be_entry(place) || !is_in_top_function(&thread->stack, place))
		top = push_tail(thread, place);
	if (top && stub.stub_is_lazy)
		top->is_resolver = true;
}

static void leave_resolver(struct traced_thread *thread, const struct flow_event *place)
{
	const struct frame resolver = *stack_top(&thread->stack);

	stack_pop_to(&thread->stack, thread->stack.depth - 1, CALL_BINDING);
	if (resolver.flags & CALL_TAIL)
		push_tail(thread, place);
	else
		take_call(thread, place, resolver.return_address);
}

/* Back into a function that jumped out, as from a part of it that has no name. */
static bool jump_back(struct stack *stack, const struct flow_event *place)
{
	for (uint32_t depth = stack->depth;
	     depth >= MAX(chain_head(stack), stack->depth - MIN(stack->depth, 8)); depth--)
		if (stack->frames[depth - 1].function == place->function) {
			stack_pop_to(stack, depth, 0);
			return true;
		}
	return false;
}

static void jump_out(struct traced_thread *thread, const struct flow_event *place, bool indirect)
{
	if (!may_be_entry(place)) {
		if (indirect ? unwind(thread, place) : jump_back(&thread->stack, place))
			return;
		if (indirect && place->flags & PLACE_AFTER_CALL) {
			change_stack(thread, place);
			return;
		}
	}
	push_tail(thread, place);
}

static void take_jump(struct traced_thread *thread, const struct flow_event *place,
		      enum event_kind kind)
{
	struct stack *stack = &thread->stack;
	struct frame *top = stack_top(stack);
	bool indirect = kind == EVENT_INDIRECT_JUMP;

	if (is_stub(place))
		enter_stub(top, kind, 0, place);
	else if (top->stub_kind != EVENT_RESUME)
		leave_stub(thread, place);
	else if (indirect && top->is_resolver && stack->depth > 1)
		leave_resolver(thread, place);
	else if (indirect && top->function->role == ROLE_SWITCH)
		leave_by_switch(thread, place);
	else if (indirect && top->function->role == ROLE_GO_RESUME)
		goroutine_resume(thread, place);
	else if (!is_in_top_function(stack, place))
		jump_out(thread, place, indirect);
	else if (indirect && place->flags & PLACE_ENTRY)
		push_tail(thread, place);
}

/* What a signal handler returns to stands in for it until the thread resumes. So does a return
 * probe's trampoline for the function whose return it has caught.
 */
static void return_to_trampoline(struct traced_thread *thread, const struct flow_event *place,
				 uint64_t resume_address)
{
	stack_pop_to(&thread->stack, chain_head(&thread->stack) - 1, 0);
	push(thread, place, 0, CALL_SIGNAL)->resume_address = resume_address;
}

/* Why a return did not go to the top frame's return address, as far as the frames nearby tell. */
enum odd_return {
	RETURN_SWITCHES_STACK,	/* from swapcontext() or the like */
	RETURN_ENDS_HANDLER,	/* to the trampoline, which no call precedes */
	RETURN_TO_MISSING_CODE, /* which made the call unseen */
	RETURN_TO_SCHEDULER,	/* likewise, since the trace was off */
	RETURN_TO_OLDER_CALLER, /* than the trace */
	RETURN_UNEXPLAINED,
};

static enum odd_return classify_return(struct stack *stack, const struct flow_event *place)
{
	const uint32_t depth = chain_head(stack);
	const struct frame *head = &stack->frames[depth - 1];

	if (stack_top(stack)->function->role == ROLE_SWITCH)
		return RETURN_SWITCHES_STACK;
	if (depth == 1)
		return !head->return_address || head->return_address == place->address
			       ? RETURN_TO_OLDER_CALLER
			       : RETURN_UNEXPLAINED;
	if (head->flags & CALL_SIGNAL && !(place->flags & PLACE_AFTER_CALL))
		return RETURN_ENDS_HANDLER;
	if (!head->return_address && head[-1].flags & CALL_NO_CODE && place->flags & PLACE_NO_CODE)
		return RETURN_TO_MISSING_CODE;
	if (!head->return_address && head[-1].function == place->function &&
	    function_is_scheduler(place->function))
		return RETURN_TO_SCHEDULER;
	return RETURN_UNEXPLAINED;
}

/* No frame of the stack expects this return, so the place that it arrives at must tell. */
static void return_to_no_frame(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	const uint32_t depth = chain_head(stack);
	const struct frame *head = &stack->frames[depth - 1];

	if (depth > 1 && !head->return_address) {
		/* The call was not seen, so neither was its caller. */
		stack_pop_to(stack, depth - 1, 0);
		push_unentered(thread, place);
	} else if (depth > 1 && place->flags & PLACE_NO_CODE) {
		/* A return probe's page, say, which goes on to the real return address. */
		return_to_trampoline(thread, place, head->return_address);
	} else if (place->flags & PLACE_ENTRY && !(place->flags & PLACE_AFTER_CALL)) {
		/* The return instruction serves as a jump. */
		push_tail(thread, place);
	} else {
		change_stack(thread, place);
	}
}

static void take_odd_return(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	const uint32_t depth = chain_head(stack);

	switch (classify_return(stack, place)) {
	case RETURN_SWITCHES_STACK:
		leave_by_switch(thread, place);
		break;
	case RETURN_ENDS_HANDLER:
		return_to_trampoline(thread, place, stack->frames[depth - 1].resume_address);
		break;
	case RETURN_TO_MISSING_CODE:
	case RETURN_TO_SCHEDULER:
		stack_pop_to(stack, depth - 1, 0);
		break;
	case RETURN_TO_OLDER_CALLER:
		reveal(thread, place, 0);
		break;
	case RETURN_UNEXPLAINED:
		if (!unwind(thread, place))
			return_to_no_frame(thread, place);
		break;
	}
}

static inline void take_return(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	const struct frame *top = stack_top(stack);
	uint32_t depth = chain_head(stack);

	if (G_LIKELY(top->return_address == place->address && depth > 1 &&
		     top->function->role != ROLE_SWITCH))
		stack_pop_to(stack, depth - 1, 0);
	else
		take_odd_return(thread, place);
}

/* An instruction may be run again, as a restarted system call is, or emulated and skipped. */
static bool resumes(uint64_t interrupted, uint64_t address)
{
	return address == interrupted || address == interrupted - A64_SIZE ||
	       address == interrupted + A64_SIZE;
}

/* After a system call that was the last instruction of its function, the thread is in the next. */
static void run_on(struct traced_thread *thread, const struct flow_event *place)
{
	const struct frame *top = stack_top(&thread->stack);

	if (!is_in_top_function(&thread->stack, place) && may_be_entry(place) &&
	    top->stub_kind == EVENT_RESUME && top->function->role != ROLE_SWITCH &&
	    !(top->flags & CALL_NO_CODE) && !(place->flags & PLACE_NO_CODE))
		take_jump(thread, place, EVENT_JUMP);
}

static bool end_signal(struct stack *stack, uint64_t address)
{
	uint32_t depth = stack_top(stack)->signal;

	for (int tries = 0; depth > 1 && tries < MAX_BLIND_SEARCH; tries++) {
		if (resumes(stack->frames[depth - 1].resume_address, address)) {
			stack_pop_to(stack, depth - 1, 0);
			return true;
		}
		depth = stack->frames[depth - 2].signal;
	}
	return false;
}

/* Without times, all that is known is that there was an exec somewhere in the run. */
static bool has_execed(const struct traced_thread *thread, const struct flow_event *place,
		       int64_t since)
{
	const struct history *history = thread->stack.world->source->history;
	const struct raw_run *run = &thread->piece->run->raw;
	const char *symbol = place->function->symbol;

	if (!thread->known)
		return false;
	if (thread->piece->stream->time_source == TIME_COUNTER && since != NO_TIME)
		return history_execed(history, thread->known, since, thread->stack.now.ns);
	return (!symbol || strcmp(symbol, "_start") == 0) &&
	       history_execed(history, thread->known, run->from_ns, run->until_ns);
}

/* The exception has returned to user space, but not to where it was taken. */
static void return_elsewhere(struct traced_thread *thread, const struct flow_event *place,
			     const struct frame *exception)
{
	struct stack *stack = &thread->stack;

	if (has_execed(thread, place, exception->entry.ns)) {
		traced_thread_end_segment(thread, CALL_UNWOUND);
		nonlocal_forget(thread);
		push(thread, place, 0, 0);
	} else if (end_signal(stack, place->address)) {
		run_on(thread, place);
	} else if (place->function->role == ROLE_GO_INJECTED) {
		goroutine_inject(thread, place);
	} else if (may_be_entry(place) || place->flags & PLACE_NO_CODE) {
		push(thread, place, 0, CALL_SIGNAL)->resume_address = exception->return_address;
	} else if (stack->depth == 1 && stack->frames->flags & CALL_NO_ENTRY) {
		reveal(thread, place, 0); /* out of a signal that began before the trace */
	} else if (thread->after_trace_on) {
		traced_thread_lose_track(thread, GAP_UNSEEN, SCOPE_THREAD, 0, NULL);
		traced_thread_close_gap(thread);
		push_unentered(thread, place);
	} else if (!is_in_top_function(stack, place) && !unwind(thread, place)) {
		change_stack(thread, place);
	}
}

/* The exception's entry is not in the trace. */
static void return_from_unseen_exception(struct traced_thread *thread,
					 const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	uint32_t entry = stack_kernel_entry(stack);

	if (entry) {
		stack_pop_to(stack, entry, 0);
		push_unentered(thread, place);
	} else if (stack->frames->flags & CALL_KERNEL && !thread->after_trace_on) {
		reveal(thread, place, 0);
	} else {
		start_afresh(thread, place, 0);
	}
}

/* After a uprobe the kernel runs the instruction, elsewhere or by itself. A debugger does not. */
static bool ends_as_probe(const struct frame *breakpoint, const struct flow_event *place)
{
	return image_is_probe_page(place->function->image) ||
	       image_is_probe_page(breakpoint[-1].function->image) ||
	       (breakpoint->emulated ? place->address != breakpoint->return_address
				     : place->address == breakpoint->return_address + A64_SIZE);
}

static void take_exception_return(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	const bool to_user = !(place->flags & PLACE_KERNEL) && !stack->world->source->bare_metal;
	const uint32_t depth = to_user ? stack_kernel_entry(stack) : stack_top(stack)->exception;
	struct frame exception;

	if (depth <= 1 || stack->frames[depth - 1].from_user != to_user) {
		return_from_unseen_exception(thread, place);
		return;
	}
	if (thread->link.taken && to_user)
		stack_link_try(&thread->link, stack, thread->piece->stream, depth);
	if (stack->frames[depth - 1].flags & CALL_PROBE &&
	    !ends_as_probe(&stack->frames[depth - 1], place))
		stack->frames[depth - 1].flags &= ~(uint32_t)CALL_PROBE;
	exception = stack->frames[depth - 1];
	stack_pop_to(stack, depth - 1, 0);
	if (resumes(exception.return_address, place->address)) {
		run_on(thread, place);
		return;
	}
	/* The kernel itself takes a branch that has a probe on it. */
	if (exception.emulated == EVENT_CALL)
		take_call(thread, place, exception.return_address + A64_SIZE);
	else if (exception.emulated == EVENT_RETURN)
		take_return(thread, place);
	else if (to_user && !exception.emulated)
		return_elsewhere(thread, place, &exception);
	else
		take_jump(thread, place, EVENT_INDIRECT_JUMP);
}

static void take_exception(struct traced_thread *thread, const struct flow_event *event)
{
	const bool bare_metal = thread->stack.world->source->bare_metal;
	struct flow_event place = *event;
	struct frame *frame;

	place.function =
		images_exception(thread->stack.world->source->images, event->exception_type,
				 thread->piece->stream->unit.profile);
	place.flags = bare_metal ? 0 : PLACE_KERNEL;
	frame = push(thread, &place, event->address,
		     CALL_EXCEPTION | (event->may_be_probe ? CALL_PROBE : 0));
	frame->from_user = !(event->flags & PLACE_KERNEL) && !bare_metal;
	frame->emulated = event->emulated;
	traced_thread_close_gap(thread);
	thread->left_at = LEFT_AT_EXCEPTION;
}

static void resume_after_exception(struct traced_thread *thread, const struct flow_event *place)
{
	bool can_be_handler =
		place->flags & PLACE_KERNEL || thread->stack.world->source->bare_metal;

	if (!can_be_handler || (thread->after_trace_on &&
				resumes(stack_top(&thread->stack)->return_address, place->address)))
		take_exception_return(thread, place);
	else
		push(thread, place, 0, 0);
}

/* Missing code has called back, or has returned. */
static void enter_known_code(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;

	if (is_stub(place) && !(place->flags & PLACE_AFTER_CALL))
		enter_stub(stack_top(stack), EVENT_CALL, 0, place);
	else if (may_be_entry(place))
		push(thread, place, 0, 0);
	else if (unwind(thread, place))
		return;
	else if (chain_head(stack) == 1)
		reveal(thread, place, 0);
	else
		change_stack(thread, place);
}

static void resume_after_missing_code(struct traced_thread *thread, const struct flow_event *place)
{
	if (thread->was_in_kernel && !(place->flags & PLACE_KERNEL))
		take_exception_return(thread, place);
	else if (!(place->flags & PLACE_NO_CODE))
		enter_known_code(thread, place);
}

/* After a gap in the kernel the stack still has the exception by which it was entered. */
static void resume_anywhere(struct traced_thread *thread, const struct flow_event *place)
{
	if (thread->stack.depth && !(place->flags & PLACE_KERNEL))
		take_exception_return(thread, place);
	else
		push_unentered(thread, place);
}

static void take_arrival(struct traced_thread *thread, const struct flow_event *place,
			 enum event_kind kind, uint64_t return_address)
{
	if (kind == EVENT_CALL)
		take_call(thread, place, return_address);
	else if (kind == EVENT_RETURN ||
		 (kind == EVENT_INDIRECT_JUMP &&
		  stack_top(&thread->stack)->function->role == ROLE_GO_INJECTED))
		take_return(thread, place);
	else if (kind == EVENT_EXCEPTION_RETURN)
		take_exception_return(thread, place);
	else
		take_jump(thread, place, kind);
}

/* A filter may have hidden a call, and nothing else, if the thread is back where that returns. */
static void resume_after_branch(struct traced_thread *thread, const struct flow_event *place)
{
	const struct flow_event *end = &thread->last_end;
	bool in_kernel =
		place->flags & PLACE_KERNEL && stack_top(&thread->stack)->flags & CALL_KERNEL;
	bool hidden = thread->after_trace_on && end->due != EVENT_EXCEPTION_RETURN;

	if (end->expected ? end->expected == place->address : !hidden) {
		take_arrival(thread, place, end->due, end->return_address);
	} else if (end->due == EVENT_CALL && end->return_address == place->address) {
		traced_thread_open_gap(thread, GAP_FILTERED, end->expected, NULL);
	} else {
		traced_thread_lose_track(thread, hidden ? GAP_FILTERED : GAP_UNSEEN,
					 in_kernel ? SCOPE_KERNEL : SCOPE_THREAD, 0, NULL);
		resume_anywhere(thread, place);
	}
}

static void resume(struct traced_thread *thread, const struct flow_event *place)
{
	const enum left_at left_at = thread->left_at;
	const bool stays_in_gap = left_at == LEFT_AT_NO_CODE && place->flags & PLACE_NO_CODE &&
				  thread->was_in_kernel == !!(place->flags & PLACE_KERNEL);

	if (left_at == LEFT_AT_BRANCH)
		resume_after_branch(thread, place);
	else if (left_at == LEFT_AT_EXCEPTION)
		resume_after_exception(thread, place);
	else if (left_at == LEFT_AT_NO_CODE)
		resume_after_missing_code(thread, place);
	else
		resume_anywhere(thread, place);
	if (!stays_in_gap)
		traced_thread_close_gap(thread);
	thread->after_trace_on = false;
}

static void take_rare(struct traced_thread *thread, const struct flow_event *event)
{
	switch (event->kind) {
	case EVENT_RESUME:
		resume(thread, event);
		break;
	case EVENT_EXCEPTION:
		take_exception(thread, event);
		break;
	case EVENT_NO_CODE:
		traced_thread_open_gap(thread, event->reason, event->address, event->function);
		thread->left_at = LEFT_AT_NO_CODE;
		thread->was_in_kernel = event->flags & PLACE_KERNEL;
		break;
	case EVENT_GAP:
		traced_thread_lose_track(thread, event->reason, event->scope, event->address,
					 event->function);
		break;
	default:
		take_arrival(thread, event, event->kind, event->address);
	}
}

const struct flow_event *transfer_slice(struct traced_thread *thread,
					const struct flow_event *slice)
{
	for (const struct flow_event *event = slice + 1;; event++) {
		stack_advance(&thread->stack, event->instruction - event[-1].instruction,
			      event->time);
		if (event->kind == EVENT_CALL) {
			take_call(thread, event, event->return_address);
		} else if (event->kind == EVENT_RETURN) {
			take_return(thread, event);
		} else if (event->kind != EVENT_END) {
			take_rare(thread, event);
		} else {
			if (event->due != EVENT_RESUME) {
				thread->left_at = LEFT_AT_BRANCH;
				thread->last_end = *event;
			}
			return event;
		}
	}
}
