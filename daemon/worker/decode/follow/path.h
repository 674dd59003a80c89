/* What either engine makes of a piece: the ranges that ran, as steps, and marks between them. */
#pragma once

#include "common/history/lookup.h"
#include "daemon/worker/decode/follow/blocks.h"
#include "daemon/worker/decode/follow/clock.h"

/* A block, with the low bit set if its branch was taken. */
typedef const char *step_t;

static inline step_t step_of(const struct block *block, bool taken)
{
	return (const char *)block + taken;
}

static inline bool step_taken(step_t step)
{
	return (uintptr_t)step & 1;
}

static inline const struct block *step_block(step_t step)
{
	return (const struct block *)(step - step_taken(step));
}

static inline uint8_t step_stays(step_t step)
{
	return (uint8_t)step[offsetof(struct block, stays)];
}

/* An address that execution reached. */
struct place {
	uint64_t address;
	struct function *function; /* that a call to it would enter */
	uint8_t flags;		   /* enum place_flag */
};

enum mark_kind {
	MARK_CONTEXT,	/* another thread, or another privilege */
	MARK_TRACE_ON,	/* what ran before this, if anything, was filtered out */
	MARK_EXCEPTION, /* at `place`, to which it should return */
	MARK_NO_CODE,	/* execution went on from `place`, where it cannot be followed */
	MARK_GAP,	/* the path is unknown from here to the next step */
};

enum gap_scope {
	SCOPE_KERNEL, /* it began and ended within the kernel */
	SCOPE_THREAD,
	SCOPE_STREAM, /* other threads may have run in it */
};

struct mark {
	size_t step, stamp; /* it comes before these */
	enum mark_kind kind;
	union {
		struct {
			const struct history_thread *thread; /* or NULL */
			int tid;			     /* or -1 */
			bool privileged, unordered;
		} context;
		struct {
			struct place place;
			unsigned type; /* of an exception */
			const struct block
				*probed;   /* the branch that a breakpoint stood in for, or NULL */
			bool may_be_probe; /* a breakpoint that the program's code does not have */
			enum gap_reason reason;
			enum gap_scope scope;
		};
	};
};

/* A timestamp. There may be one for each step, so they are no marks. */
struct stamp {
	size_t step; /* it comes before this one */
	int64_t ns;
};

struct path {
	step_t *steps;
	size_t n_steps, room;
	struct stamp *stamps;
	size_t n_stamps, stamp_room;
	struct time_doubt doubt;
	GArray *marks;
	uint64_t exceptions; /* also those that fell into a gap */
};

/* Make room for @more steps. */
static inline void path_reserve(struct path *path, size_t more)
{
	if (G_UNLIKELY(path->n_steps + more > path->room)) {
		path->room = 2 * (path->n_steps + more);
		path->steps = g_renew(step_t, path->steps, path->room);
	}
}
