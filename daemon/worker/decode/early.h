/* The early answer: a decode of only what the triggering thread needs, to be read while the whole
 * session is decoded.
 */
#pragma once

#include "daemon/worker/decode/raw_input.h"

/* Drop the streams of all but the last few CPUs that the thread was on. Fails with code ENOTSUP if
 * no thread triggered, or if too little would be saved.
 */
bool early_narrow(struct raw_input *source, GError **error);

/* Is the process left out? */
static inline bool early_omits(const struct raw_input *source, int pid)
{
	return source->is_early && source->early_pid > 0 && pid != source->early_pid;
}
