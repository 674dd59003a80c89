/* For one thread and one segment: which functions are on the stack, and what their calls took, with
 * a call inside another of the same function counted once.
 */
#pragma once

#include "daemon/worker/model/images.h"

struct tally_entry {
	struct function *function;
	uint64_t instructions;
	int64_t ns;
	uint32_t active;    /* its frames on the stack */
	uint32_t frames[2]; /* that it has had: outermost ones, and those inside another */
};

struct tally {
	struct tally_entry *entries;
	size_t mask, used;
};

struct tally_entry *tally_insert(struct tally *tally, struct function *function);

/* The entry of @function, or the empty one where it would be. The tally must not be empty. */
static inline struct tally_entry *tally_slot(const struct tally *tally,
					     const struct function *function)
{
	size_t slot = function->id & tally->mask;

	while (tally->entries[slot].function != function && tally->entries[slot].function)
		slot = (slot + 1) & tally->mask;
	return &tally->entries[slot];
}

/* @function must have an id. Entries move when one is added. */
static inline struct tally_entry *tally_get(struct tally *tally, struct function *function)
{
	struct tally_entry *entry = tally->entries ? tally_slot(tally, function) : NULL;

	return entry && entry->function ? entry : tally_insert(tally, function);
}

/* All zeros if @function has none. */
static inline struct tally_entry tally_of(const struct tally *tally,
					  const struct function *function)
{
	return tally->entries ? *tally_slot(tally, function) : (struct tally_entry){ 0 };
}

static inline bool tally_is_active(const struct tally *tally, const struct function *function)
{
	return tally_of(tally, function).active;
}

void tally_add(struct tally *tally, const struct tally *more);
void tally_clear(struct tally *tally);

/* Add all to the functions' totals, and empty the tally. */
void tally_settle(struct tally *tally);
