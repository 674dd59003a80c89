/* What both engines need on their way through a piece: who is running and when, the code that this
 * puts at an address, and the path so far.
 *
 * Wrong code or damaged trace shows itself only some branches later. So when the trace and the
 * code disagree, the path is taken back to the last anchor, a point at which the trace gave its
 * whole context and an address that agreed with the path.
 */
#pragma once

#include "daemon/worker/decode/follow/clock.h"
#include "daemon/worker/decode/follow/path.h"

#define CHECKED_REGIONS 8

struct walker {
	const struct raw_input *source;
	struct blocks blocks;
	struct path path;
	uint64_t stamp; /* of the regions that are known to be mapped now */

	/* The rest starts afresh with each piece. */
	const struct piece *piece;
	const struct clock_moment *moment; /* the last one passed */
	int64_t stable_until;
	struct region *checked[CHECKED_REGIONS];
	unsigned n_checked;

	int traced_tid; /* from the last context, or -1 */
	int guest_tid;	/* whose guest has run without a break in the trace, or NO_GUEST */
	bool privileged, in_guest, context_is_newer_than_time;
	bool context_is_stale; /* `context` has to be worked out again */
	struct mark context;
	const struct history_thread *space; /* whose mappings apply */

	size_t anchor_step, anchor_mark, anchor_stamp;
	bool anchor_privileged;
	size_t no_code_step;	  /* of the last MARK_NO_CODE, if nothing has been marked since */
	GPtrArray *period_images; /* unproven images that ran since the last sync point */
	bool period_has_mismatch;
};

void walker_init(struct walker *walker, const struct raw_input *source);
void walker_clear(struct walker *walker);
void walker_begin(struct walker *walker, const struct piece *piece, const GArray *moments);

/* Forget the path so far, which belongs to the piece before. */
void walker_take_over(struct walker *walker);

/* Pass the next moment. Returns false if blocks found before it have to be looked up again. */
bool walker_time(struct walker *walker);
/* A moment may be passed with nothing but a stamp if the one after it has a lower `ceiling`. */
int64_t walker_calm_until(const struct walker *walker);
void walker_context(struct walker *walker, const struct packet *context);
void walker_sync(struct walker *walker);
void walker_trace_on(struct walker *walker);
void walker_anchor(struct walker *walker);

/* The region that holds @address now. If there is none, @ret_reason says why. */
struct region *walker_region(struct walker *walker, uint64_t address, enum gap_reason *ret_reason);
/* The A64 block at @address, or NULL. It ends in RULE_CUT only where the code does. */
struct block *walker_find_block(struct walker *walker, uint64_t address);

static inline struct block *walker_block(struct walker *walker, uint64_t address)
{
	struct block *block = *blocks_recent(&walker->blocks, address);

	if (G_LIKELY(block && block->start == address && block->region->stamp == walker->stamp &&
		     !walker->context_is_stale && block->rules != RULE_CUT))
		return block;
	return walker_find_block(walker, address);
}

/* Add the part of @block before @end, at which an exception came. */
void walker_partial_step(struct walker *walker, const struct block *block, uint64_t end);
void walker_exception(struct walker *walker, unsigned type, uint64_t address);
void walker_no_code(struct walker *walker, uint64_t address);
void walker_gap(struct walker *walker, enum gap_reason reason, enum gap_scope scope);
/* The trace does not fit the code at @address: take the path back to the anchor. */
void walker_mismatch(struct walker *walker, uint64_t address);
/* Execution is about to enter @block, which is PLACE_INTERIOR. If only a damaged address can have
 * led there, take the path back to the anchor and return true.
 */
bool walker_reject_stray(struct walker *walker, const struct block *block);
/* Trace was lost, or is damaged. */
void walker_loss(struct walker *walker, enum gap_reason reason);
