/* A thread's stack at one moment of its trace, with the gaps that bear on it. */
#pragma once

#include "common/session/gap.h"
#include "common/session/moment.h"

/* Views fold what the kernel did into the row by which the thread entered it. Is @call such a row?
 * Its @parent may be NULL.
 */
bool call_enters_kernel(const struct call *call, const struct call *parent);
/* The row into which call @id is folded; @id itself if there is none. */
int64_t call_folded_into(struct session *session, int64_t id);

/* The system call that the kernel's @function serves, or NULL. */
const char *syscall_of_function(const char *function);
/* Which system call or fault the exception @id was, such as "futex", if the kernel was traced; else
 * NULL. The text lasts as long as the session.
 */
const char *exception_detail(struct session *session, int64_t id, const struct call *call);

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
