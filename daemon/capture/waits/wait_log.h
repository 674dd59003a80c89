/* The last minute's waits. The packer thread owns them and the probe that finds them, so these
 * functions only send it jobs, and never wait.
 */
#pragma once

#include "daemon/capture/capture_source.h"
#include "daemon/capture/samples/packer.h"

struct wait_log;

/* The waits of one tier: all that lasted @shortest_ns or more but belong to no higher tier, and
 * ended after @from_ns or not at all.
 */
struct tier_waits {
	int64_t shortest_ns, from_ns;
	GPtrArray *chunks; /* of struct packed_chunk */
};

/* This alone is slow, and returns once it records. It takes at most @memory. */
struct wait_log *wait_log_new(const struct capture_setup *setup, size_t memory, GError **error);
void wait_log_free(struct wait_log *log);

/* Pausing forgets all waits. */
void wait_log_set_paused(struct wait_log *log, bool paused);

/* An array of struct tier_waits, the shortest first, with all waits up to now. It is filled after
 * packer_await(), unless nothing is recorded, and is for packer_unref().
 */
GArray *wait_log_share(struct wait_log *log);

/* Why the probe could not be attached, or NULL. It lasts as long as @log. */
const char *wait_log_problem(const struct wait_log *log);
/* Since when it has all waits, or NO_TIME. */
int64_t wait_log_reach(const struct wait_log *log);
size_t wait_log_size(const struct wait_log *log);
