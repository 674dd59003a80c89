/* The spots at which one thread can stand, in order, and the gaps between them.
 *
 * A spot is an instruction that is about to run. Most are in the trace. Two are not, since they
 * never completed there: one that faulted, and the one after the trace's last. So instruction i of
 * the thread's own count has the place 2i + 1, and those two have the even place before it.
 *
 * A search decodes only the trace that it passes. Failures go to the session, and find nothing.
 */
#pragma once

#include "daemon/worker/replay/outline.h"
#include "daemon/worker/replay/thread_history.h"

enum heading { BACKWARD = -1, NO_HEADING, FORWARD };

#define LAST_PLACE (INT64_MAX - 1)

struct spot {
	int64_t place;
	uint64_t pc;
	struct replay_range range; /* that holds it; without an image if its code is not known */
};

struct track_gap {
	int64_t place; /* the first after it */
	struct gap gap;
};

/* Narrow [@first, @last], which counts @range's instructions, to those from the first that is
 * wanted to the last. Returns false if none is.
 */
typedef bool spot_test_fn(void *context, const struct replay_range *range, uint32_t *first,
			  uint32_t *last);

struct spot_search {
	enum heading heading;
	int64_t from, to;   /* places, both included */
	spot_test_fn *test; /* NULL wants any */
	void *context;
	struct outliner
		*outliner; /* makes it faster, if the test looks only at what an outline has */
	bool is_bounded;   /* it may then leave out what lies beyond this time */
	int64_t bound_ns;
};

struct spot_track {
	struct session *session;
	struct replay *replay;
	const struct session_thread *thread;
	bool with_kernel;  /* else the kernel's instructions are no spots */
	GArray *gaps;	   /* struct track_gap, in order */
	const char *fault; /* its cause, if one of the spots is a fault */
	int64_t fault_place;

	GArray *slices, *unfinished;
	GArray *window; /* the ranges around the instruction that was last asked for */
};

/* NULL if the thread has no spot. */
struct spot_track *track_open(struct session *session, struct replay *replay,
			      const struct session_thread *thread, bool with_kernel);
void track_free(struct spot_track *track);

bool track_find(struct spot_track *track, struct spot_search search, struct spot *ret_spot);
/* The first spot from place @from on. */
bool track_nearest(struct spot_track *track, int64_t from, enum heading heading,
		   struct spot *ret_spot);
/* The first spot whose range began at @ns or later. */
bool track_at_time(struct spot_track *track, int64_t ns, struct spot *ret_spot);
/* The thread's instruction @number, even if it is the kernel's. */
bool track_instruction(struct spot_track *track, uint64_t number, struct spot *ret_spot);

/* The index of the first gap that comes after @place, or the number of gaps. */
unsigned track_gap_after(const struct spot_track *track, int64_t place);

static inline const struct track_gap *track_gap_at(const struct spot_track *track, unsigned index)
{
	return &g_array_index(track->gaps, struct track_gap, index);
}

static inline int64_t place_of_instruction(uint64_t number)
{
	return (int64_t)(2 * number + 1);
}

static inline uint64_t spot_instruction(const struct spot *spot)
{
	return (uint64_t)spot->place / 2;
}

static inline bool spot_completed(const struct spot *spot)
{
	return spot->place % 2;
}

/* Is it the instruction of a system call? */
bool spot_is_syscall(const struct spot *spot);
