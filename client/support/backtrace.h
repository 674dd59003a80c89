/* Backtraces in words and in JSON. */
#pragma once

#include "common/session/traced_stack.h"

/* "at the trigger", or whatever is true of the stack that @thread has for @ns. */
char *backtrace_when(const struct session *session, const struct session_thread *thread,
		     int64_t ns);

/* With the words for those of its flags that are in @flags. */
char *backtrace_frame_describe(struct session *session, const struct backtrace_frame *frame,
			       uint32_t flags);
void backtrace_frame_to_json(json_object *object, struct session *session,
			     const struct backtrace_frame *frame);
/* At most a thousand. */
void backtrace_to_json(json_object *array, struct session *session, const GArray *frames);

/* "[syscall] futex < lock < main", cut short after @max_frames. */
char *backtrace_describe(struct session *session, const GArray *frames, unsigned max_frames);
