/* A thread's stack for `stack` and `show`, from the most exact source that knows it. */
#pragma once

#include "client/support/backtrace.h"
#include "common/session/filter.h"
#include "common/session/recorded_stack.h"

struct shown_stack {
	struct session *session;
	const struct session_thread *thread;
	enum source_kind source;
	char *when;	/* "at the trigger", or whatever else is true; NULL if no source knows it */
	GArray *frames; /* innermost first; empty if nothing is known */
	int64_t at_ns;
	int cpu;
	bool at_signal;
	struct recorded_stack *recorded; /* or NULL; the frames are from it if `source` says so */
};

struct stack_question {
	struct session *session;
	const struct filter *filter;
	int64_t ns; /* TIME_MAX for the trigger, or the end of an import */
	bool fold_kernel;
	bool rewinds; /* to the last call that passes the filter's function and CPUs */
};

struct shown_stack *shown_stack_find(const struct stack_question *question,
				     const struct session_thread *thread);
/* The stack that was taken after the trigger, if @shown is one from before that it does not join.
 */
struct shown_stack *shown_stack_taken_later(const struct shown_stack *shown, bool fold_kernel);
void shown_stack_free(struct shown_stack *shown);
DEFINE_AUTO(shown_stack)

/* At most @max_frames, with the outermost few among them. */
void shown_stack_print(const struct shown_stack *shown, unsigned max_frames);
void shown_frame_to_json(json_object *object, const struct shown_stack *shown, unsigned index);
/* At most a thousand. */
void shown_stack_to_json(json_object *array, const struct shown_stack *shown);
