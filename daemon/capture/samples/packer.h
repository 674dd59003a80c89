/* The thread that empties the rings of samples and waits into logs of compressed chunks. Stacks are
 * so alike that a minute of them then takes a twentieth of the room, and a freeze copies nothing.
 */
#pragma once

#include "daemon/runtime/thread.h"

/* How far back the logs reach, unless they fill up first. */
#define RECENT_NS (60 * NS_PER_S)
/* Records are packed this soon, however few they are. */
#define LONGEST_CHUNK_NS (5 * NS_PER_S)

/* On the main thread: before any capture is made, and when all are gone. */
bool packer_start(GError **error);
void packer_stop(void);

struct thread *packer_thread(void);
/* Wait until it has done the jobs that were sent so far. Not from the main or the freeze thread. */
void packer_await(void);
/* Release an @array that it may still have to fill. */
void packer_unref(GArray *array);

/* Counted by reference. It has all the records from one time to another, and may be empty. */
struct packed_chunk {
	int64_t from_ns, until_ns;
	unsigned throttles; /* how often the kernel paused the sampling */
	size_t size;
	uint8_t bytes[]; /* one zstd frame */
};

/* Only the packer thread uses one. All zeros is empty. */
struct chunk_log {
	GQueue chunks; /* oldest first */
	size_t size, max_size;
	int64_t dropped_until_ns; /* the end of the last chunk that was dropped */
};

/* Move @records into a chunk that is otherwise as @like. The oldest chunks make room. */
void chunk_log_add(struct chunk_log *log, const struct packed_chunk *like, GByteArray *records);
/* Drop what is no longer recent at @now_ns. */
void chunk_log_expire(struct chunk_log *log, int64_t now_ns);
void chunk_log_clear(struct chunk_log *log);
/* Its chunks as they are now, for any thread. */
GPtrArray *chunk_log_share(const struct chunk_log *log);
