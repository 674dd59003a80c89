/* The thread that looks after the store: it repairs it, sweeps it and enforces retention. Saving
 * has a thread of its own, and so does not queue behind this. Call from the main thread.
 */
#pragma once

#include "daemon/runtime/thread.h"
#include "daemon/sessions/retention.h"

struct upkeep;

struct upkeep_handlers {
	/* The store was measured for the first time. */
	void (*measured)(void *context, const struct store_usage *usage);
	/* The first pass has ended. @leftovers are ids of undecoded sessions, of which the first
	 * @untried never failed.
	 */
	void (*recovered)(void *context, const GArray *leftovers, unsigned untried);
	void (*copies_lost)(void *context);
	/* From any thread: are files waiting to be copied? */
	bool (*is_copying)(void *context);
	void *context;
};

struct upkeep *upkeep_new(sd_event *loop, const struct store *store, struct held_files *held_files,
			  struct config *config, struct upkeep_handlers handlers, GError **error);
void upkeep_stop(struct upkeep *upkeep);
/* After upkeep_stop() and jobs_finish(). */
void upkeep_free(struct upkeep *upkeep);

void upkeep_configure(struct upkeep *upkeep, struct config *config);

/* The highest id that was seen in the store, which outlives its files. From any thread. */
int64_t upkeep_highest_id(struct upkeep *upkeep);
void upkeep_note_id(struct upkeep *upkeep, int64_t id);

/* As of the last pass. `removed` counts those of all passes. */
const struct store_usage *upkeep_usage(const struct upkeep *upkeep);
/* Why the store is gone and cannot be made again, or NULL. */
const char *upkeep_problem(const struct upkeep *upkeep);
