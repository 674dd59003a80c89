/* Waits as ID.raw holds them. A row of `wait_chunks` is like one of `sample_chunks`. */
#pragma once

#include "common/perf/sample_format.h"

/* The sample's arrays follow. It has no user frames if the thread's stack was not kept. Its time is
 * when the wait ended, or else when the thread was found still asleep.
 */
struct stored_wait {
	int64_t from_ns;
	int32_t waker_tid; /* 0 if no thread woke it */
	uint32_t has_ended;
	char system_call[24]; /* empty if it slept in none, or the name is not known */
	struct stored_sample sample;
};

#define WAIT_PREFIX_SIZE offsetof(struct stored_wait, sample)
