/* The path that many samples agree on. No single one of them speaks for the others. */
#pragma once

#include "client/support/path.h"

/* The path of @function_id, which all @samples have: its callers as far as nearly all agree, and
 * then "...". With @with_callees it begins at the innermost callee that most of them have.
 * @outer is as in path.h.
 */
GPtrArray *path_of_samples(struct session *session, const GArray *samples, uint32_t function_id,
			   const GArray *outer, bool with_callees);
