#include "daemon/capture/stacks/mutex_wait.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#define LOCKED_WITH_WAITERS 2

/* The bits of a mutex's kind. */
#define KIND_TYPE 3u
#define KIND_ROBUST 16u
#define KIND_INHERITS 32u
#define KIND_SHARED 128u
#define KIND_ELISION (256u | 512u)

static bool has_only(const struct mutex_start *mutex, uint32_t kinds)
{
	return !(mutex->kind & ~(kinds | KIND_TYPE | KIND_SHARED | KIND_ELISION));
}

/* The lock's word of these kinds holds the owner too. */
static bool names_owner_twice(const struct mutex_start *mutex, uint32_t kind)
{
	return mutex->kind & kind && has_only(mutex, KIND_ROBUST | KIND_INHERITS) &&
	       mutex->owner > 0 && mutex->lock == (FUTEX_WAITERS | (uint32_t)mutex->owner);
}

struct mutex_wait mutex_wait_of(const struct thread_look *look)
{
	const struct mutex_start *mutex = &look->facts.mutex;
	const uint32_t operation = (uint32_t)look_argument(look, 1) & (uint32_t)FUTEX_CMD_MASK;
	const bool waits = operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET;
	const bool inherits = operation == FUTEX_LOCK_PI || operation == FUTEX_LOCK_PI2;
	struct mutex_wait wait = { look_argument(look, 0), .is_shared = mutex->kind & KIND_SHARED };

	if (look->facts.syscall != SYS_futex || (!waits && !inherits))
		return (struct mutex_wait){ 0 };
	wait.is_certain = names_owner_twice(mutex, inherits ? KIND_INHERITS : KIND_ROBUST);
	if (!wait.is_certain &&
	    (inherits || (uint32_t)look_argument(look, 2) != LOCKED_WITH_WAITERS ||
	     !has_only(mutex, 0)))
		return (struct mutex_wait){ 0 };
	if (mutex->lock && mutex->users && mutex->owner > 0)
		wait.inner_owner = mutex->owner;
	/* The kernel hands such a mutex over before the thread wakes. */
	if (inherits && wait.inner_owner == look->facts.inner_tid)
		return (struct mutex_wait){ 0 };
	return wait;
}
