/* The threads and address spaces of a machine, as a log of changes leaves them.
 *
 * The daemon keeps two states, one at each end of its log, and both forget what has ended. Decode
 * keeps one that remembers: every life of a thread id, and every version of an address space.
 * A change costs O(log n) in the mappings of its process, and a fork O(1).
 */
#pragma once

#include "common/history/change.h"
#include "common/history/lookup.h"
#include "common/history/space.h"

/* An address space from one time on. */
struct version {
	int64_t at_ns;
	int64_t sure_ns;		  /* when all of it was last known; TIME_MIN if never */
	struct space *maps, *code, *data; /* from CHANGE_MAP, CHANGE_CODE and CHANGE_DATA */
	uint64_t start, end; /* it differs from the version before only in this range */
};

struct process {
	int pid, parent_pid;
	unsigned lives;	  /* that point here */
	GQueue running;	  /* those of them that have not ended */
	bool forked;	  /* its first version is its parent's */
	bool launches;	  /* a child of it was found in another control group */
	int64_t began_ns; /* its fork or last exec; TIME_MIN if not seen */
	int64_t exit_ns;
	int64_t thinned_ns; /* when one of its threads last ended; 0 if none has */
	char *cgroup;	    /* a GRefString, or NULL */
	struct version now;
	GArray *past;  /* of struct version, before `now`; NULL if none are kept */
	GArray *execs; /* of their times; NULL if none are kept */
};

struct life {
	struct history_thread thread;
	struct process *process;
	int64_t born_ns; /* TIME_MIN if not seen */
	GList link;	 /* in process->running, then in state->ended */
};

struct loss {
	int64_t from_ns, until_ns;
};

struct state {
	bool remembers;
	GHashTable *lives, *processes; /* the latest for each id */
	GQueue ended;		       /* lives, in the order of their ends */
	struct process kernel;
	struct loss last_loss; /* both TIME_MIN if there was none */
};

struct state *state_new(bool remembers);
void state_free(struct state *state);
DEFINE_AUTO(state)

/* Of a state that does not remember, without what has ended. O(threads). */
struct state *state_copy(const struct state *state);

/* @image stands for change->image. Changes must come in time order, except CHANGE_LOST. */
void state_apply(struct state *state, const struct change *change, struct image_handle *image);

/* Drop the threads that ended before @before_ns, and their processes. */
void state_forget(struct state *state, int64_t before_ns);

struct life *state_life(const struct state *state, int tid);
struct process *state_process(const struct state *state, int pid);

/* Hand @take the changes, at TIME_MIN, that make this state's running part anew. */
typedef bool change_fn(void *context, const struct change *change, struct image_handle *image,
		       GError **error);
bool state_describe(const struct state *state, change_fn *take, void *context, GError **error);

size_t process_versions(const struct process *process);
const struct version *process_version(const struct process *process, size_t index);
