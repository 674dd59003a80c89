/* Reading samples and waits, which share their frames. Failures go to the session. */
#pragma once

#include "common/session/filter.h"

/* The values of samples.cut. Such a stack starts with a frame that is called "[VALUE]". */
#define CUT_NO_FRAME_POINTER "cut short: no frame pointer"
#define CUT_TOO_DEEP "cut short: too deep"
#define CUT_UNKNOWN_CODE "cut short: unknown code"
#define CUT_UNREADABLE "cut short: unreadable stack"
#define CUT_NO_RETURN_ADDRESS "cut short: no return address"
#define CUT_NOT_KEPT "cut short: stack not kept"
#define CUT_UNCHECKED "unchecked: no unwind table"

/* A function with all its callers. The frame 0 stands above the outermost ones. */
struct sample_frame {
	uint32_t parent, function_id, depth;
	bool kernel;
};

struct sample {
	int64_t at_ns;
	int cpu;
	uint32_t frame; /* the innermost; never 0 */
	bool at_signal;
};

struct wait {
	int64_t from_ns, until_ns; /* the second is TIME_MAX if it had not ended */
	uint32_t frame;		   /* the innermost; never 0 */
	int waker_tid;		   /* or -1 */
};

/* @id comes from a sample, from a wait or from a frame. */
const struct sample_frame *sample_frame(struct session *session, uint32_t id);
/* Does it stand for why a stack is cut short, and not for a function? */
bool frame_is_marker(struct session *session, uint32_t id);
/* Is @frame, or a caller of it, one of @functions? */
bool frame_is_within(struct session *session, uint32_t frame, const GArray *functions);

/* The thread's struct sample, oldest first: those in the window, on the CPUs and within the
 * function of @filter, which may be NULL.
 */
GArray *samples_read(struct session *session, const struct session_thread *thread,
		     const struct filter *filter);

/* How many of @samples lead up to @ns, or to the trigger for TIME_MAX; 1 if all are later. */
unsigned samples_until(const GArray *samples, int64_t ns);
/* The last of those for @thread. One from after @ns does not count, nor one from before a slow call
 * that had begun by then.
 */
bool sample_find(struct session *session, const struct session_thread *thread,
		 const struct filter *filter, int64_t ns, struct sample *ret_sample);

/* The thread's struct wait that reach into these times, oldest first. */
GArray *waits_read(struct session *session, const struct session_thread *thread, int64_t from_ns,
		   int64_t until_ns);

static inline int64_t sample_period(const struct session *session)
{
	return MAX(NS_PER_S / session->sample_hz, 1);
}
