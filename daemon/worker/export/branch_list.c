/* Gathering the entries of a branch list from a session.
 *
 * Equal entries must be added up first. There can be as many different ones as the trace is long,
 * so they are gathered in a temporary database, which spills to disk.
 */
#include "daemon/worker/formats/branch_list.h"

#include <string.h>

#include "common/base/units.h"
#include "common/store/raw.h"
#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/export/branch_list_writer.h"
#include "daemon/worker/export/session_profile.h"
#include "daemon/worker/formats/scratch.h"
#include "daemon/worker/replay/checks.h"
#include "daemon/worker/replay/replay.h"
#include "daemon/worker/symbols/elf_file.h"

/* A longer path is cut into several entries. */
#define MAX_ATOMS 256
#define MAX_PENDING 100000

struct branch_entry {
	int64_t binary;
	uint64_t address;
	uint32_t length;
	uint8_t atoms[MAX_ATOMS / 8];
	uint32_t zero;
	uint64_t count; /* all before this is the key */
};

struct binary {
	int64_t id;	       /* 0 if it is left out */
	struct elf_file *file; /* NULL for the kernel */
};

struct branch_lister {
	const struct export *export;
	sqlite3 *db;
	sqlite3_stmt *add;
	GHashTable *binaries; /* by image */
	GHashTable *pending;  /* entries that are not in the database yet */
	struct branch_entry entry;
	const struct replay_image *image; /* with `next`: where the entry leads */
	uint64_t next, left_out;
	GError *error;
};

static int64_t add_binary(struct branch_lister *lister, const char *kind, const char *path,
			  const char *build_id, uint64_t start)
{
	g_autofree char *valid_path = g_utf8_make_valid(path, -1);
	g_autofree char *padded = padded_build_id(build_id);
	int number = strcmp(kind, "kernel") == 0   ? BRANCH_BINARY__KIND__KERNEL
		     : strcmp(kind, "module") == 0 ? BRANCH_BINARY__KIND__KERNEL_MODULE
						   : BRANCH_BINARY__KIND__ELF_FILE;
	g_autoptr(sqlite3_stmt) added =
		sql_query(lister->db, &lister->error,
			  "INSERT INTO binaries(path, build_id, kind, start) VALUES (?, ?, ?, ?)"
			  " ON CONFLICT DO UPDATE SET start = start RETURNING id",
			  "ssil", valid_path, padded, number, start);
	int64_t id = added && sql_next(added) ? sql_int64(added, 0, 0) : 0;

	return added && sql_done(added, &lister->error) ? id : 0;
}

static bool add_entry(struct branch_lister *lister, int64_t binary, uint64_t address,
		      uint64_t length, const void *atoms, uint64_t count)
{
	return sql_insert(lister->add, &lister->error, "lllbl", binary, address, length, atoms,
			  (size_t)(length + 7) / 8, count);
}

static unsigned hash_entry(const void *key)
{
	uint64_t words[offsetof(struct branch_entry, count) / sizeof(uint64_t)], hash = 0;

	memcpy(words, key, sizeof(words));
	for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
		hash = (hash ^ hash >> 29 ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
	return (unsigned)(hash >> 32);
}

static gboolean same_entry(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct branch_entry, count)) == 0;
}

static gboolean save_entry(void *key, UNUSED void *value, void *context)
{
	struct branch_lister *lister = context;
	const struct branch_entry *entry = key;

	if (!lister->error)
		add_entry(lister, entry->binary, entry->address, entry->length, entry->atoms,
			  entry->count);
	return true;
}

static void end_entry(struct branch_lister *lister)
{
	struct branch_entry *known;

	lister->image = NULL;
	if (!lister->entry.length)
		return;
	known = g_hash_table_lookup(lister->pending, &lister->entry);
	if (!known) {
		known = g_memdup2(&lister->entry, sizeof(*known));
		g_hash_table_add(lister->pending, known);
	}
	known->count++;
	lister->entry.length = 0;
	if (g_hash_table_size(lister->pending) >= MAX_PENDING)
		g_hash_table_foreach_remove(lister->pending, save_entry, lister);
}

static void binary_free(void *binary)
{
	g_clear_pointer(&((struct binary *)binary)->file, elf_file_free);
	g_free(binary);
}

/* The format has ELF files by their own addresses, and the kernel by those at which it ran. */
static const struct binary *find_binary(struct branch_lister *lister,
					const struct replay_range *range)
{
	const struct replay_image *image = range->image;
	struct binary *binary = g_hash_table_lookup(lister->binaries, image);
	g_autofree char *build_id = NULL;
	bool is_kernel;

	if (binary)
		return binary;
	binary = g_new0(struct binary, 1);
	g_hash_table_insert(lister->binaries, (void *)image, binary);
	is_kernel = strcmp(image->kind, "kernel") == 0;
	binary->file = is_kernel ? NULL : elf_file_open(image->file);
	build_id = image_build_id(image);
	if (export_wants(lister->export, image->path) && (is_kernel || binary->file))
		binary->id = add_binary(lister, image->kind, image->path, build_id,
					is_kernel ? range->start - range->offset : 0);
	return binary;
}

static bool begin_entry(struct branch_lister *lister, const struct replay_range *range,
			uint64_t address)
{
	const struct binary *binary = find_binary(lister, range);

	end_entry(lister);
	lister->entry = (struct branch_entry){ .binary = binary->id, .address = address };
	lister->image = range->image;
	return binary->id &&
	       (!binary->file ||
		elf_file_address(binary->file, range->offset + (address - range->start),
				 &lister->entry.address));
}

/* @from is where the straight code starts that ends in this atom. */
static bool add_atom(struct branch_lister *lister, const struct replay_range *range, uint64_t from,
		     bool taken)
{
	struct branch_entry *entry = &lister->entry;

	if ((lister->image != range->image || lister->next != from || entry->length == MAX_ATOMS) &&
	    !begin_entry(lister, range, from)) {
		lister->image = NULL;
		return false;
	}
	entry->atoms[entry->length / 8] |= (uint8_t)(taken << entry->length % 8);
	entry->length++;
	return true;
}

/* The code is read again because a range may pass branches that were not taken, and may end at a
 * WFI, which a reader of the list does not count as a branch.
 */
static bool list_range(struct branch_lister *lister, const struct replay_range *range)
{
	const uint8_t *code = range->image->bytes + range->offset;
	uint64_t from = range->start;

	for (uint64_t at = from; at < range->end; at += A64_SIZE, code += A64_SIZE) {
		bool taken = at + A64_SIZE == range->end && range->taken;
		struct a64_branch branch;
		uint32_t instruction;

		memcpy(&instruction, code, sizeof(instruction));
		branch = a64_classify(instruction, false);
		if (branch.ending == ENDING_NONE ||
		    (!taken && !branch.conditional && branch.ending != ENDING_BARRIER))
			continue;
		if (!add_atom(lister, range, from, taken))
			return false;
		lister->next = from = at + A64_SIZE;
		if (taken && (branch.ending == ENDING_JUMP || branch.ending == ENDING_CALL))
			lister->next = at + (uint64_t)branch.distance;
		else if (taken && branch.ending != ENDING_BARRIER)
			end_entry(lister);
	}
	if (from != range->end)
		end_entry(lister);
	return true;
}

static bool take_range(void *context, const struct replay_range *range)
{
	struct branch_lister *lister = context;
	bool readable = range->a64 && range->offset <= range->image->size &&
			range->end - range->start <= range->image->size - range->offset;

	if ((!readable || !list_range(lister, range)) &&
	    export_wants(lister->export, range->image->path))
		lister->left_out += range->instructions;
	return !lister->error;
}

static bool gather_trace(struct branch_lister *lister, GError **error)
{
	AUTO(replay)
	struct replay *replay = replay_open(lister->export->store, lister->export->id, error);
	g_autoptr(GHashTable) binaries = g_hash_table_new_full(NULL, NULL, NULL, binary_free);
	g_autoptr(GHashTable) pending = g_hash_table_new_full(hash_entry, same_entry, g_free, NULL);

	lister->binaries = binaries;
	lister->pending = pending;
	if (!replay || !replay_stream(replay, 0, take_range, lister, error))
		return false;
	end_entry(lister);
	g_hash_table_foreach_remove(pending, save_entry, lister);
	return true;
}

static bool gather_imported(struct branch_lister *lister, GError **error)
{
	g_autofree char *path = store_file(lister->export->store, lister->export->id, "raw");
	g_autoptr(sqlite3) raw = sql_open(path, &raw_format, error);
	g_autoptr(sqlite3_stmt) rows = NULL;
	int64_t image = 0, binary = 0;

	if (raw)
		rows = sql_query(
			raw, error,
			"SELECT id, kind, path, build_id, images.address, list.address, length,"
			" atoms, count FROM branch_lists AS list JOIN images ON id = image"
			" WHERE length BETWEEN 1 AND 8 * length(atoms) ORDER BY image",
			"");
	while (rows && !lister->error && sql_next(rows)) {
		if (!export_wants(lister->export, sql_text(rows, 2, "")))
			continue;
		if (image != sql_int64(rows, 0, 0))
			binary = add_binary(lister, sql_text(rows, 1, ""), sql_text(rows, 2, ""),
					    sql_text(rows, 3, NULL),
					    (uint64_t)sql_int64(rows, 4, 0));
		image = sql_int64(rows, 0, 0);
		if (binary)
			add_entry(lister, binary, (uint64_t)sql_int64(rows, 5, 0),
				  (uint64_t)sql_int64(rows, 6, 0), sqlite3_column_blob(rows, 7),
				  (uint64_t)sql_int64(rows, 8, 0));
	}
	return rows && sql_done(rows, error);
}

static bool gather(struct branch_lister *lister, GError **error)
{
	g_autoptr(sqlite3_stmt) add = sql_query(
		lister->db, error,
		"INSERT INTO entries(binary, address, length, atoms, count) VALUES (?, ?, ?, ?, ?)"
		" ON CONFLICT DO UPDATE SET count = count + excluded.count",
		"");
	bool gathered;

	lister->add = add;
	gathered = add && (has_counts_only(lister->export->session) ? gather_imported
								    : gather_trace)(lister, error);
	if (gathered && lister->error)
		gathered = fail(error, "%s", lister->error->message);
	g_clear_error(&lister->error);
	return gathered;
}

bool export_branch_list(const struct export *export, GError **error)
{
	g_autoptr(sqlite3) db = scratch_database(BRANCH_LIST_TABLES, error);
	struct branch_lister lister = { .export = export, .db = db };
	g_autoptr(sqlite3_stmt) any = NULL;

	if (!db || !gather(&lister, error))
		return false;
	any = sql_query(db, NULL, "SELECT 1 FROM entries", "");
	if (!any || !sql_next(any))
		return export_fail_empty(export, error);
	if (lister.left_out)
		log_warning(
			"%s instructions are left out: a branch list holds only A64 code of ELF files and of the kernel",
			format_count(lister.left_out).text);
	return branch_list_write(db, export->out, error);
}
