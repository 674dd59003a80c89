/* A thread's stack at one moment, with the gaps that bear on it. */
#pragma once

#include "client/support/gap.h"
#include "common/session/moment.h"

struct backtrace_frame {
	int64_t id; /* 0 for a gap */
	struct call call;
	struct gap gap;
};

/* struct backtrace_frame, innermost first. */
GArray *backtrace_at(struct session *session, const struct session_thread *thread,
		     struct moment moment, bool fold_kernel);

/* The same for the moment at which call @id was entered. */
GArray *backtrace_of_call(struct session *session, const struct session_thread *thread, int64_t id);

/* "at the trigger", or whatever is true of the stack that @thread has for @ns. */
char *backtrace_when(const struct session *session, const struct session_thread *thread,
		     int64_t ns);

/* At most @max_frames of them. */
void backtrace_print(struct session *session, const GArray *frames, unsigned max_frames);
void backtrace_frame_to_json(json_object *object, struct session *session,
			     const struct backtrace_frame *frame);
/* At most a thousand. */
void backtrace_to_json(json_object *array, struct session *session, const GArray *frames);

/* "[syscall] futex < lock < main", cut short after @max_frames. */
char *backtrace_describe(struct session *session, const GArray *frames, unsigned max_frames);
