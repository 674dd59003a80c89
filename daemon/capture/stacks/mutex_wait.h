/* Whether a thread waits for a pthread mutex of glibc, by its call of futex() and what that is on.
 */
#pragma once

#include "daemon/capture/stacks/registers.h"

struct mutex_wait {
	uint64_t address; /* 0 if it does not */
	/* glibc's own locks wait in the same way as a plain mutex; only the callers can tell. */
	bool is_certain;
	bool is_shared;	 /* its owner may be in another process */
	int inner_owner; /* in the owner's own PID namespace; or 0 */
};

struct mutex_wait mutex_wait_of(const struct thread_look *look);
