#include "daemon/worker/decode/counts/counts.h"

#include "common/store/raw.h"
#include "daemon/worker/decode/counts/expand.h"
#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/decode/output.h"
#include "daemon/worker/formats/branch_list.h"

struct totals {
	GPtrArray *functions;
	uint64_t ranges, instructions;
};

static struct function *find_function(struct images *images, const struct profile_binary *binary,
				      uint64_t offset, struct totals *totals)
{
	struct image *image = images_find(images, binary->image->id);
	struct function *function = images_function(images, image, offset)->body;

	if (!function->id) {
		g_ptr_array_add(totals->functions, function);
		function->id = totals->functions->len;
		if (function != &image->unnamed && function->role != ROLE_STUB &&
		    function->role != ROLE_LAZY_STUB)
			function->calls = profile_entries(binary, function->offset);
	}
	return function;
}

static void add_binary(struct images *images, const struct profile_binary *binary,
		       struct totals *totals)
{
	for (unsigned i = 0; i < binary->ranges->len; i++) {
		const struct profile_range *range = binary->ranges->pdata[i];
		uint64_t instructions = (range->end - range->start) / A64_SIZE * range->count;

		find_function(images, binary, range->start, totals)->self_instructions +=
			instructions;
		totals->ranges += range->count;
		totals->instructions += instructions;
	}
}

/* A list lacks the range that ends in a system call. Where that is a function's first, the calls
 * to it still tell how often it was entered.
 */
static void add_direct_calls(struct images *images, const struct profile_binary *binary,
			     struct totals *totals)
{
	for (unsigned i = 0; i < binary->ranges->len; i++) {
		const struct profile_range *range = binary->ranges->pdata[i];
		struct symbol from, to;

		if (range->taken &&
		    (range->ending == ENDING_CALL || range->ending == ENDING_JUMP) &&
		    !profile_count(binary, range->target) &&
		    symbols_find(binary->image->symbols, range->target, &to) &&
		    to.entry == range->target && to.kind == SYMBOL_FUNCTION &&
		    (range->ending == ENDING_CALL ||
		     !symbols_find(binary->image->symbols, range->start, &from) ||
		     from.entry != to.entry))
			find_function(images, binary, range->target, totals)->calls += range->taken;
	}
}

static bool write_function(sqlite3 *db, const struct function *function, GError **error)
{
	g_autofree char *name = function_name(function);

	return sql_run(db, error,
		       "INSERT INTO functions(id, name, image, calls, self_instructions, symbol,"
		       " image_id, file_offset) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
		       "lssllsll", (int64_t)function->id, name, function->image->public.path,
		       function->calls, function->self_instructions, function->symbol,
		       function->image->public.id, function->offset);
}

static bool write_counts(sqlite3 *db, struct images *images, const struct profile *profile,
			 GError **error)
{
	g_autoptr(GPtrArray) functions = g_ptr_array_new();
	struct totals totals = { .functions = functions };

	for (unsigned i = 0; i < profile->binaries->len; i++) {
		add_binary(images, profile->binaries->pdata[i], &totals);
		add_direct_calls(images, profile->binaries->pdata[i], &totals);
	}
	for (unsigned i = 0; i < functions->len; i++)
		if (!write_function(db, functions->pdata[i], error))
			return false;
	return output_write_images(db, images, error) &&
	       sql_run(db, error,
		       "INSERT INTO streams(buffer, ranges, instructions, time_source)"
		       " VALUES ('" BRANCH_LIST_SOURCE "', ?, ?, 'none')",
		       "ll", totals.ranges, totals.instructions);
}

static bool add_counts(sqlite3 *raw, struct images *images, const char *path, GError **error)
{
	AUTO(profile) struct profile *profile = profile_new();
	g_autoptr(sqlite3) db = NULL;

	if (!expand_branch_lists(raw, images, profile, error))
		return false;
	profile_finish(profile);
	if (sqlite3_open_v2(path, &db, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK)
		return fail(error, "cannot open %s: %s", path, sqlite3_errmsg(db));
	return sql_script(db, "PRAGMA journal_mode = OFF; BEGIN", error) &&
	       write_counts(db, images, profile, error) && sql_finish(g_steal_pointer(&db), error);
}

bool counts_decode(const char *directory, const struct decode_options *options, GError **error)
{
	g_autofree char *raw_path = g_build_filename(directory, STAGE_RAW, NULL);
	g_autofree char *db_path = g_build_filename(directory, STAGE_DB, NULL);
	g_autofree char *images_path = g_build_filename(directory, STAGE_IMAGES, NULL);
	g_autoptr(sqlite3) raw = sql_open(raw_path, &raw_format, error);
	g_autoptr(sqlite3_stmt) is_list =
		raw ? sql_query(raw, error, "SELECT 1 FROM session WHERE source = ?", "s",
				BRANCH_LIST_SOURCE)
		    : NULL;
	struct images *images;
	bool added;

	if (!is_list || !sql_next(is_list))
		return is_list && sql_done(is_list, error);
	images = images_load(raw, images_path, options, error);
	added = images && add_counts(raw, images, db_path, error);
	g_clear_pointer(&images, images_free);
	return added;
}
