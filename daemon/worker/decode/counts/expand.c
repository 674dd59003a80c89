#include "daemon/worker/decode/counts/expand.h"

#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/model/image_search.h"
#include "daemon/worker/symbols/elf_file.h"

/* A sound list has a few entries that do not fit, where trace was lost. */
#define TOLERATED_PERCENT 2

struct expansion {
	struct image *image;
	struct elf_file *file;
	GHashTable *blocks;	 /* struct replay_range, by its address */
	struct profile *profile; /* NULL while entries are only tried */
};

/* From @address to the next instruction that takes an atom, or NULL if the code ends before it. */
static const struct replay_range *find_block(struct expansion *expansion, uint64_t address)
{
	struct replay_range block = { .start = address,
				      .a64 = true,
				      .image = &expansion->image->public };
	const struct code_region *region;
	void *known;

	if (g_hash_table_lookup_extended(expansion->blocks, GSIZE_TO_POINTER(address), NULL,
					 &known))
		return known;
	region = address % A64_SIZE == 0 && elf_file_offset(expansion->file, address, &block.offset)
			 ? elf_file_region(expansion->file, block.offset)
			 : NULL;
	for (uint64_t at = block.offset; region && at < region->offset + region->size;
	     at += A64_SIZE) {
		uint32_t instruction = elf_file_instruction(expansion->file, at);
		struct a64_branch branch = a64_classify(instruction, false);

		if (a64_is_undefined(instruction))
			break;
		block.instructions++;
		if (branch.ending == ENDING_NONE)
			continue;
		block.ending = branch.ending;
		block.end = address + (uint64_t)block.instructions * A64_SIZE;
		block.target = block.end - A64_SIZE + (uint64_t)branch.distance;
		block.taken = !branch.conditional;
		break;
	}
	known = block.end ? g_memdup2(&block, sizeof(block)) : NULL;
	g_hash_table_insert(expansion->blocks, GSIZE_TO_POINTER(address), known);
	return known;
}

/* @row is (address, atoms, length, count). Returns false if it does not fit the code. */
static bool follow(struct expansion *expansion, sqlite3_stmt *row)
{
	const uint8_t *atoms = sqlite3_column_blob(row, 1);
	uint64_t address = (uint64_t)sql_int64(row, 0, 0), length = (uint64_t)sql_int64(row, 2, 0);

	if (length > (uint64_t)sqlite3_column_bytes(row, 1) * 8)
		return false;
	for (uint64_t i = 0; i < length; i++) {
		const struct replay_range *block = find_block(expansion, address);
		bool taken = atoms[i / 8] >> i % 8 & 1, is_direct;
		struct replay_range range;

		if (!block || (block->taken && !taken && block->ending != ENDING_BARRIER))
			return false;
		range = *block;
		range.taken = taken;
		if (expansion->profile)
			profile_add(expansion->profile, &range, (uint64_t)sql_int64(row, 3, 0));
		is_direct = block->ending == ENDING_JUMP || block->ending == ENDING_CALL;
		if (!is_direct && block->ending != ENDING_BARRIER)
			return i + 1 == length;
		address = is_direct && taken ? block->target : block->end;
	}
	return true;
}

static bool follow_all(struct expansion *expansion, sqlite3_stmt *rows, struct profile *profile,
		       uint64_t *ret_entries, uint64_t *ret_misfits, GError **error)
{
	*ret_entries = *ret_misfits = 0;
	while (sql_next(rows)) {
		++*ret_entries;
		expansion->profile = NULL;
		if (!follow(expansion, rows)) {
			++*ret_misfits;
		} else if (profile) {
			expansion->profile = profile;
			follow(expansion, rows);
		}
	}
	return sql_done(rows, error);
}

static bool expand_image(sqlite3 *raw, struct image *image, struct profile *profile, GError **error)
{
	AUTO(elf_file) struct elf_file *file = elf_file_open(image->public.file);
	g_autoptr(GHashTable) blocks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct expansion expansion = { image, file, blocks, NULL };
	g_autoptr(sqlite3_stmt) rows =
		sql_query(raw, error,
			  "SELECT address, atoms, length, count FROM branch_lists WHERE image = ?",
			  "l", image->public.id);
	uint64_t entries, misfits;

	if (!file || file->machine != EM_AARCH64) {
		image->problem = g_strdup_printf(
			"%s is not A64 code, so its branches are not counted", image->public.path);
		return rows;
	}
	if (!rows || !follow_all(&expansion, rows, NULL, &entries, &misfits, error))
		return false;
	if (!image->public.build_id && misfits * 100 > entries * TOLERATED_PERCENT) {
		image->state = IMAGE_MISMATCH;
		image->problem = image_mismatch_advice(image);
		return true;
	}
	if (misfits)
		image->problem = g_strdup_printf(
			"%" PRIu64 " of the %" PRIu64
			" entries for %s do not match its code, and are not counted",
			misfits, entries, image->public.path);
	return follow_all(&expansion, rows, profile, &entries, &misfits, error);
}

bool expand_branch_lists(sqlite3 *raw, struct images *images, struct profile *profile,
			 GError **error)
{
	const GPtrArray *all = images_all(images);

	for (unsigned i = 0; i < all->len; i++) {
		struct image *image = all->pdata[i];

		images_open(images, image);
		if (image->state == IMAGE_OK && !expand_image(raw, image, profile, error))
			return false;
	}
	return images_check(images, error);
}
