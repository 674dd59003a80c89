/* Where a thread was, as a short line: the names of its frames, innermost first. */
#pragma once

#include "common/base/json.h"
#include "common/session/recorded_stack.h"

/* These return an array of names, which it owns. Each ends before the innermost of @outer, a set of
 * function ids that may be NULL, and folds the kernel into its system call.
 */
GPtrArray *path_of_frame(struct session *session, uint32_t frame, const GArray *outer);
GPtrArray *path_of_recorded(struct session *session, const struct recorded_stack *stack,
			    const GArray *outer);
/* The calls that had most of @thread's traced time in a window: of its time on the CPU, if
 * @running. NULL if none had.
 */
GPtrArray *path_in_trace(struct session *session, const struct session_thread *thread,
			 int64_t from_ns, int64_t until_ns, bool running, const GArray *outer);
/* One that has these words in place of names; empty for NULL. */
GPtrArray *path_of_words(const char *words);

/* "futex < lock < ... < serve"; "its own code" if it is empty. A recursion is named once. Of a path
 * that is too long, the @outer_names outermost are kept, and the innermost up to @max_names in all.
 */
char *path_describe(const GPtrArray *path, unsigned max_names, unsigned outer_names);
/* As `function` and `stack`. */
void path_to_json(json_object *object, const GPtrArray *path);
