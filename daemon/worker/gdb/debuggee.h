/* One process of a session, with each of its threads at some spot of its trace.
 *
 * All stand at one moment: that of the thread which moved last. The others stand before the first
 * instruction that they ran after it, and are brought there only when somebody looks. Ranges of
 * equal time are in the order of their threads. A thread without times stays where it is.
 */
#pragma once

#include "daemon/worker/gdb/callers.h"
#include "daemon/worker/gdb/code_map.h"
#include "daemon/worker/gdb/core_file.h"

#define DEBUGGEE_MAX_THREADS (1 << 14)

struct debuggee_thread {
	const struct session_thread *thread;
	int id; /* gdb's: the tid if that is known */
	unsigned rank;
	struct spot_track *track; /* NULL if it has only a stack */
	struct recorded_stack *stack;
	struct callers *callers;

	struct spot spot; /* read it through debuggee_spot() */
	bool is_behind;
	enum heading unreported; /* a run in this heading has yet to stop at the spot itself */
	enum heading may_cross;	 /* it has stopped at the gap that lies this way */

	const struct core_thread *core; /* its registers at `core_place`, or NULL */
	int64_t core_place;
};

struct debuggee {
	struct session *session;
	struct replay *replay;
	struct outliner *outliner;
	struct code_map *code;
	struct core_file *core;
	GPtrArray *threads;
	struct debuggee_thread *leader, *crashed;
	int64_t moment_ns;
	unsigned moment_rank;
	bool is_moment_of_spot; /* of that thread; else it is the one that was asked for */
	GPtrArray *remarks;	/* lines that the user has yet to be told */
};

struct debuggee_choice {
	const struct session_thread *thread;
	bool with_kernel;
	int64_t at_ns;	       /* TIME_MAX for the trigger, or the end of an import */
	const char *core;      /* or NULL */
	const char *directory; /* for gdb's files */
};

/* A core that cannot be used is no failure, but a remark. */
struct debuggee *debuggee_open(struct session *session, const struct debuggee_choice *choice,
			       GError **error);
void debuggee_free(struct debuggee *debuggee);
DEFINE_AUTO(debuggee)

void debuggee_remark(struct debuggee *debuggee, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* NULL if gdb has no thread @id. */
struct debuggee_thread *debuggee_find(const struct debuggee *debuggee, int64_t id);
/* NULL if @thread has no trace. */
const struct spot *debuggee_spot(struct debuggee *debuggee, struct debuggee_thread *thread);
struct keyed_frame debuggee_frame(struct debuggee *debuggee, struct debuggee_thread *thread);
/* Its registers, if it stands where the core has it. The core's memory then holds too. */
const struct core_thread *debuggee_core(struct debuggee *debuggee, struct debuggee_thread *thread);

/* Make the moment that of @thread's spot. */
void debuggee_follow(struct debuggee *debuggee, struct debuggee_thread *thread);
/* Give gdb the code of @thread's innermost frames. Returns whether it lacked any. */
bool debuggee_load_code(struct debuggee *debuggee, struct debuggee_thread *thread);

/* Why @thread is not shown as it was at the moment; NULL if it is. */
char *debuggee_doubt(const struct debuggee *debuggee, const struct debuggee_thread *thread);

/* gdb gets keys that say whose frames they are, since its requests for memory do not. */
static inline uint64_t debuggee_key(const struct debuggee_thread *thread, uint64_t frame_key)
{
	return thread->rank * FRAME_KEYS + frame_key;
}

static inline bool debuggee_is_timed(const struct debuggee_thread *thread)
{
	return thread->track && thread->thread->from_ns != NO_TIME;
}
