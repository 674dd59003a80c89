/* A cache of A64 basic blocks, one for each decoding thread.
 *
 * A block belongs to a region: some bytes of an image at some address. Blocks link to their
 * successors in the same region, so following a direct branch is one load. Whether a region is
 * mapped just now is the walker's business: it stamps the regions that it has checked.
 */
#pragma once

#include "common/history/lookup.h"
#include "common/store/session_schema.h"
#include "daemon/worker/model/images.h"

#define BLOCK_CHAINS 32768

enum place_flag {
	PLACE_ENTRY = 1 << 0,	   /* the first instruction of a function */
	PLACE_AFTER_CALL = 1 << 1, /* the instruction before it is a call */
	PLACE_LATE = 1 << 2,	   /* its bytes were read after the fact */
	PLACE_NO_CODE = 1 << 3,
	PLACE_KERNEL = 1 << 4,
	PLACE_INTERIOR = 1 << 5, /* within a function, where no call or return should arrive */
};

struct region {
	struct history_code code;
	struct image *image;
	uint64_t stamp;
};

/* Bits for the atoms that a block's last instruction may have, and what must follow them. */
enum block_rule {
	RULE_NOT_TAKEN = 1 << 0,
	RULE_TAKEN = 1 << 1,
	RULE_ADDRESS_DUE = 1 << 2, /* if it is taken */
	RULE_CUT = 1 << 3,	   /* the region ends before any branch */
};

struct block {
	struct block *next[2]; /* by whether the branch is taken; NULL if not linked */
	uint32_t instructions;
	bool stays[2];	/* likewise: it is linked by no call to a block of its own function */
	uint8_t rules;	/* enum block_rule */
	uint8_t ending; /* enum ending */
	uint8_t place;	/* enum place_flag */
	bool a64;
	uint64_t start, end;
	struct function *body; /* function->body */
	struct region *region;
	uint64_t target;	   /* of a direct branch, or 0 */
	struct function *function; /* that a call to its start enters */
	struct block *chained;
};

struct blocks {
	struct images *images;
	bool waits_are_traced;
	GHashTable *regions;
	GPtrArray *slabs;
	size_t slab_used;
	struct block *chains[BLOCK_CHAINS]; /* by start, the last that was asked for first */
};

void blocks_init(struct blocks *blocks, struct images *images);
void blocks_clear(struct blocks *blocks);

/* Call between pieces. It may empty the cache, which ends every block and region. */
void blocks_prepare(struct blocks *blocks, bool waits_are_traced);

/* @code must lie within the bytes of @image. */
struct region *blocks_region(struct blocks *blocks, struct image *image,
			     const struct history_code *code);

/* The block from @address, which is in @region, to the next branch or trap. */
struct block *blocks_get(struct blocks *blocks, struct region *region, uint64_t address);

/* A block that is in no table and has no ending yet, for a range of another shape. */
struct block *blocks_new(struct blocks *blocks, struct region *region, uint64_t start);

/* The head of the chain for @address. Copies of a library differ in their upper bits. */
static inline struct block **blocks_recent(struct blocks *blocks, uint64_t address)
{
	return &blocks->chains[(address / 4 ^ address / 4 / BLOCK_CHAINS) % BLOCK_CHAINS];
}

static inline const uint8_t *region_bytes(const struct region *region, uint64_t address)
{
	return region->image->public.bytes + region->code.file_offset +
	       (address - region->code.start);
}
