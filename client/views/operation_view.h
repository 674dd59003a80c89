/* What the views of SPE start and end with. */
#pragma once

#include "client/support/operation_tally.h"
#include "client/support/view.h"

#define DEFAULT_OPERATION_LINES 20

/* As view_open(). Unless an option says otherwise, the threads are those of the subject's process,
 * or all if there is no subject.
 */
bool operation_view_open(struct view *view);

/* Hand @take each operation that retired and that the filters let through. */
typedef void operation_fn(void *context, const struct operation_cursor *cursor,
			  const struct operation *operation);
void operation_view_read(const struct view *view, operation_fn *take, void *context);

/* Begin the output, saying what it rests on: @samples of @what. If there are none, fail instead. */
bool operation_view_begin(struct view *view, uint64_t samples, const char *what);
