#include "daemon/worker/decode/follow/blocks.h"

#include <string.h>

#include "daemon/worker/decode/follow/a64.h"

#define SLAB_BLOCKS 4096
/* 22 MiB of blocks, a few times the code that a large program runs in a snapshot. */
#define MAX_SLABS 64
#define MAX_REGIONS 16384
/* No real code runs this far without a branch. */
#define MAX_INSTRUCTIONS (1 << 18)

static unsigned hash_region(const void *key)
{
	const struct history_code *code = &((const struct region *)key)->code;

	return (unsigned)((code->start >> 12) * 31 + (uint64_t)code->image);
}

static int regions_equal(const void *a, const void *b)
{
	const struct history_code *x = &((const struct region *)a)->code;
	const struct history_code *y = &((const struct region *)b)->code;

	return x->image == y->image && x->start == y->start && x->end == y->end &&
	       x->file_offset == y->file_offset;
}

void blocks_init(struct blocks *blocks, struct images *images)
{
	memset(blocks, 0, sizeof(*blocks));
	blocks->images = images;
	blocks->regions = g_hash_table_new_full(hash_region, regions_equal, g_free, NULL);
	blocks->slabs = g_ptr_array_new_with_free_func(g_free);
}

void blocks_clear(struct blocks *blocks)
{
	g_hash_table_unref(blocks->regions);
	g_ptr_array_unref(blocks->slabs);
}

void blocks_prepare(struct blocks *blocks, bool waits_are_traced)
{
	if (blocks->waits_are_traced != waits_are_traced || blocks->slabs->len > MAX_SLABS ||
	    g_hash_table_size(blocks->regions) > MAX_REGIONS) {
		blocks_clear(blocks);
		blocks_init(blocks, blocks->images);
	}
	blocks->waits_are_traced = waits_are_traced;
}

struct region *blocks_region(struct blocks *blocks, struct image *image,
			     const struct history_code *code)
{
	const struct region wanted = { .code = *code, .image = image };
	struct region *region = g_hash_table_lookup(blocks->regions, &wanted);

	if (!region) {
		region = g_memdup2(&wanted, sizeof(wanted));
		g_hash_table_add(blocks->regions, region);
	}
	return region;
}

static uint32_t instruction_at(const struct region *region, uint64_t address)
{
	uint32_t instruction;

	memcpy(&instruction, region_bytes(region, address), sizeof(instruction));
	return GUINT32_FROM_LE(instruction);
}

static struct a64_branch classify_at(const struct blocks *blocks, const struct region *region,
				     uint64_t address)
{
	return a64_classify(instruction_at(region, address), blocks->waits_are_traced);
}

/* A second entry to a function comes after a branch or padding, or begins with a landing pad. */
static bool is_only_fallen_into(const struct blocks *blocks, const struct region *region,
				uint64_t address)
{
	struct a64_branch before;

	if (address - region->code.start < A64_SIZE || region->code.end - address < A64_SIZE)
		return false;
	before = classify_at(blocks, region, address - A64_SIZE);
	return (before.ending == ENDING_NONE || before.conditional) && !before.traps &&
	       !a64_is_hint(instruction_at(region, address - A64_SIZE)) &&
	       !a64_is_hint(instruction_at(region, address));
}

static bool follows_call(const struct blocks *blocks, const struct region *region, uint64_t address)
{
	enum ending before = address - region->code.start >= A64_SIZE
				     ? classify_at(blocks, region, address - A64_SIZE).ending
				     : ENDING_NONE;

	return before == ENDING_CALL || before == ENDING_INDIRECT_CALL;
}

struct block *blocks_new(struct blocks *blocks, struct region *region, uint64_t start)
{
	uint64_t offset = region->code.file_offset + (start - region->code.start);
	struct function *function = images_function(blocks->images, region->image, offset);
	struct block *block;

	if (!blocks->slabs->len || blocks->slab_used == SLAB_BLOCKS) {
		g_ptr_array_add(blocks->slabs, g_new(struct block, SLAB_BLOCKS));
		blocks->slab_used = 0;
	}
	block = (struct block *)blocks->slabs->pdata[blocks->slabs->len - 1] + blocks->slab_used++;
	*block = (struct block){
		.start = start,
		.end = start,
		.region = region,
		.function = function,
		.body = function->body,
		.a64 = true,
	};
	if (function->body == function && function->offset == offset)
		block->place |= PLACE_ENTRY;
	if (follows_call(blocks, region, start))
		block->place |= PLACE_AFTER_CALL;
	if (region->image->late)
		block->place |= PLACE_LATE;
	if (!block->place && function->body == function && function->role == ROLE_PLAIN &&
	    strcmp(region->image->public.kind, "file") == 0 &&
	    is_only_fallen_into(blocks, region, start))
		block->place |= PLACE_INTERIOR;
	return block;
}

static void set_ending(struct block *block, const struct a64_branch *branch)
{
	block->ending = (uint8_t)branch->ending;
	block->rules = RULE_TAKEN;
	if (branch->conditional || branch->ending == ENDING_BARRIER)
		block->rules |= RULE_NOT_TAKEN;
	if (branch->ending >= ENDING_INDIRECT_JUMP)
		block->rules |= RULE_ADDRESS_DUE;
	else
		block->target = block->end - A64_SIZE + (uint64_t)branch->distance;
}

/* A block that ends in a trap, or never, allows no atom. */
static void read_block(const struct blocks *blocks, struct block *block)
{
	const struct region *region = block->region;

	while (block->instructions < MAX_INSTRUCTIONS) {
		struct a64_branch branch;

		if (region->code.end - block->end < A64_SIZE) {
			block->rules = RULE_CUT;
			return;
		}
		branch = classify_at(blocks, region, block->end);
		block->end += A64_SIZE;
		block->instructions++;
		if (branch.ending != ENDING_NONE)
			set_ending(block, &branch);
		if (branch.ending != ENDING_NONE || branch.traps)
			return;
	}
}

struct block *blocks_get(struct blocks *blocks, struct region *region, uint64_t address)
{
	struct block **head = blocks_recent(blocks, address), **link = head, *block;

	while ((block = *link) && (block->start != address || block->region != region))
		link = &block->chained;
	if (block) {
		*link = block->chained;
	} else {
		block = blocks_new(blocks, region, address);
		read_block(blocks, block);
	}
	block->chained = *head;
	return *head = block;
}
