/* Pools of threads for work on other processes' files. A thread that gets stuck on a dead mount is
 * left to wait for it, and others are started in its place.
 */
#pragma once

#include "common/base/util.h"

struct crew;

struct crew_task {
	GFunc run;
	int threads;
	GCompareDataFunc compare; /* NULL for first come, first served */
};

/* One pool for each of @tasks, which must outlive it. The threads share descriptors only with each
 * other, apart from @shared_fd.
 */
struct crew *crew_new(const struct crew_task *tasks, int count, void *context, int shared_fd);
/* Finish all work. Returns false, and frees nothing, if a thread is stuck. */
bool crew_finish(struct crew *crew);

void crew_push(struct crew *crew, unsigned task, void *data);

/* What a thread of the crew waits for decides when it counts as stuck. */
enum crew_wait {
	WAIT_FOREIGN, /* when it has made no progress for a while */
	WAIT_MIXED,   /* our own disk may be what is slow: only when it has taken very long */
	WAIT_OWN,     /* never */
};

/* From now on the calling thread waits in this way, on behalf of @subject. */
void crew_expect(struct crew *crew, enum crew_wait wait, const void *subject);
bool crew_is_stuck_on(struct crew *crew, const void *subject);
