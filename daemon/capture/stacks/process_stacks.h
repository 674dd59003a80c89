/* The source `stacks`: the whole stack of each thread of a trigger's process.
 *
 * It has no ring of its own and takes no part in the freeze. A trigger orders its process's stacks,
 * which a thread of this source then takes. Of each thread, the stack nearest to the event is kept.
 */
#pragma once

#include "common/base/sql.h"
#include "daemon/capture/stacks/stack_copy.h"

/* On the main thread: before any trigger, and when the last session is saved. */
bool stacks_start(GError **error);
void stacks_stop(void);

/* Load the BPF programs, which is slow; otherwise the first order does. It works without them. */
bool stacks_prepare(GError **error);

/* On the setup thread: a rule on @signals, which need be no crash, begins or ends. */
void stacks_watch_signals(uint64_t signals, bool is_wanted);

/* What was ordered for one event. Counted by reference. */
struct process_stacks;

struct stack_order {
	int pid; /* or the id of any of its threads */
	int tid; /* of the event, or -1 */
	int64_t event_ns;
	bool is_for_signal;
	struct stack_copy *own; /* that thread's stack, if the event came with it */
};

struct process_stacks *process_stacks_new(struct stack_order order);
/* Both take NULL. */
struct process_stacks *process_stacks_ref(struct process_stacks *stacks);
void process_stacks_free(struct process_stacks *stacks);

enum stack_scope { STACKS_OF_THREAD, STACKS_OF_PROCESS };

/* On the freeze thread: have them taken, unless that has been ordered before. It never waits. */
void process_stacks_order(struct process_stacks *stacks, enum stack_scope scope);

/* Wait for the @count orders at @all, and add them to @raw; a thread goes by the first that has its
 * stack. @offset_ns leads from now_ns() to the clock of ID.raw.
 */
bool process_stacks_write(struct process_stacks *const *all, unsigned count, int64_t offset_ns,
			  sqlite3 *raw, GError **error);
