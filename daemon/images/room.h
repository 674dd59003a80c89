/* The room in the store, between those who fill it and the thread that clears it up.
 *
 * The store's capacity is store.max_size, or less if the disk would then have less than
 * store.keep_free. A copy takes its room before it is written. Up to half of the capacity,
 * retention makes room for copies; beyond that they get only what is unused.
 *
 * Safe from any thread, also from one with descriptors of its own.
 */
#pragma once

#include "common/store/store.h"
#include "daemon/config/config.h"

struct room;

struct room_figures {
	uint64_t used, free, max_size, keep_free;
	bool has_size; /* else the filesystem has no limit, and `free` means nothing */
};

/* What a pass of retention is asked for. */
struct room_demand {
	uint64_t session; /* bytes that one is about to take */
	uint64_t copies;  /* the same, for copies, which can do without */
	uint64_t grown;	  /* bytes of sessions that were just added */
};

uint64_t room_capacity(const struct room_figures *figures);

/* It has nothing to give until room_measured(). @path must outlive it. */
struct room *room_new(const char *path);
void room_free(struct room *room);
/* From now on nobody waits for a pass. */
void room_close(struct room *room);

/* These never wait. */

void room_set_bounds(struct room *room, const struct store_config *bounds);
/* The store has grown or shrunk by @bytes. */
void room_account(struct room *room, int64_t bytes);
/* A pass may now make room that an earlier one could not. */
void room_forget_refusals(struct room *room);
/* Have a pass begin within @delay_ns. */
void room_schedule_pass(struct room *room, int64_t delay_ns);
/* Is room_take() worth trying, by figures that may be seconds old? */
bool room_may_have(struct room *room, uint64_t size, uint64_t beside);

/* These may wait for the disk, and a few seconds for a pass, but not for a long one. */

/* For a copy of @size bytes, @beside so many of others that share its half of the capacity. Fails
 * with code EDQUOT.
 */
bool room_take(struct room *room, uint64_t size, uint64_t beside, GError **error);
/* End what room_take() began. */
void room_settle(struct room *room, uint64_t size, bool written);
/* Try to have room for a session, which is saved in any case. */
void room_prepare(struct room *room, uint64_t size);
/* Run a pass, after sessions have grown by @bytes. */
void room_restore(struct room *room, uint64_t bytes);
bool room_read(struct room *room, struct room_figures *ret_figures, GError **error);

/* For the thread that makes the passes. */

/* Wait until one is due. Returns false after room_close(). */
bool room_begin_pass(struct room *room, struct room_demand *ret_demand);
/* The store had @bytes, apart from what was added since the pass began. */
void room_measured(struct room *room, uint64_t bytes);
/* The pass will take long. Returns false if it should stop. */
bool room_prolong_pass(struct room *room);
void room_end_pass(struct room *room);
