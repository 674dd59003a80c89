/* Damaged trace can crash or hang OpenCSD. Work that calls it runs in a child process, which names
 * the piece that it was on as it dies; the work is then done again without that piece.
 */
#pragma once

#include "daemon/worker/decode/raw_input.h"

#define MAX_FAILED_PIECES 64
#define MAX_REJECTED_IMAGES 256

/* What attempts hand on to one another, in shared memory. */
struct verdicts {
	struct {
		int64_t stream;
		unsigned piece;
		enum gap_reason reason;
	} failed[MAX_FAILED_PIECES];
	int64_t rejected[MAX_REJECTED_IMAGES]; /* images that do not match the trace */
	unsigned n_failed, n_rejected;
};

/* Runs in the child. It may add to @verdicts, and is then run again. */
typedef bool attempt_fn(void *context, struct verdicts *verdicts, GError **error);
bool guard_run(attempt_fn *attempt, void *context, GError **error);

/* This thread works on @piece until guard_leave(). They do nothing outside guard_run(). */
void guard_enter(const struct piece *piece);
void guard_leave(void);
/* Around work for the piece that may rightly take long, such as copying an image. */
const struct piece *guard_pause(void);

/* Whose code this thread is running, and so whose fault a crash or a hang is. */
enum blame { BLAME_US, BLAME_OPENCSD, BLAME_CALLBACK /* ours, which OpenCSD has called */ };
extern __thread volatile enum blame guard_blame;

static inline enum blame blame_swap(enum blame blame)
{
	const enum blame before = guard_blame;

	guard_blame = blame;
	return before;
}

static inline void blame_restore(const enum blame *before)
{
	guard_blame = *before;
}

/* To the end of the scope. */
#define BLAME(whom)                                                                     \
	UNUSED __attribute__((cleanup(blame_restore))) const enum blame earlier_blame = \
		blame_swap(whom)
