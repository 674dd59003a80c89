/* A perf event that samples stacks into a ring which overwrites itself. The ring is never stopped,
 * so any thread may read it at any time, and a snapshot leaves no blind time.
 */
#pragma once

#include "common/perf/perf_event.h"
#include "common/perf/sample_format.h"

struct stack_ring {
	struct perf_event event;
	size_t max_record;
};

/* How each record starts. */
struct stack_record {
	struct perf_event_header header;
	int32_t pid, tid;
	int64_t at_ns;
	int32_t cpu, reserved;
};

/* @attr says which event. Each sample has @stack_size bytes of the user's stack. @filter is for a
 * tracepoint, or NULL. The error's code is errno.
 */
bool stack_ring_open(struct stack_ring *ring, struct perf_event_attr attr, const char *filter,
		     int cpu, size_t ring_size, uint32_t stack_size, GError **error);

/* Copy the records that came after *@head, newest first, and move that on; it starts at 0. The
 * oldest may have been overwritten, and the last one is then cut.
 */
GByteArray *stack_ring_read(const struct stack_ring *ring, uint64_t *head, bool *ret_lost_some);
/* How many bytes have come after @head. */
uint64_t stack_ring_unread(const struct stack_ring *ring, uint64_t head);
/* A copy of the oldest sample of thread @tid within these times, or NULL. */
GBytes *stack_ring_find(const struct stack_ring *ring, int tid, int64_t from_ns, int64_t until_ns);

/* The longest chain that the kernel follows. */
unsigned kernel_max_frames(void);

/* Append @count words of a stack, with 0 for each that cannot be an address. */
void stack_words_store(const void *words, size_t count, GByteArray *to);
/* Append the sample in the whole record at @record as a struct stored_sample. */
void stack_record_store(const void *record, unsigned max_frames, GByteArray *to);
