#include "daemon/worker/export/session_profile.h"

#include <string.h>

#include "common/base/units.h"
#include "common/store/raw.h"
#include "daemon/worker/decode/counts/expand.h"
#include "daemon/worker/export/sampled_profile.h"
#include "daemon/worker/formats/branch_list.h"
#include "daemon/worker/replay/checks.h"
#include "daemon/worker/replay/replay.h"

#define LISTED_IMAGES 8

bool export_wants(const struct export *export, const char *path)
{
	const char *name = strrchr(path, '/');

	return !export->image || strcmp(export->image, path) == 0 ||
	       (name && strcmp(export->image, name + 1) == 0);
}

bool export_fail_empty(const struct export *export, GError **error)
{
	g_autoptr(sqlite3_stmt) images = session_query(
		export->session, "SELECT DISTINCT path, problem FROM images ORDER BY path", "");
	g_autoptr(GString) others = g_string_new(NULL);
	unsigned count = 0;

	while (session_next(export->session, images)) {
		const char *path = sql_text(images, 0, ""), *problem = sql_text(images, 1, NULL);

		if (export_wants(export, path) && problem)
			return fail(error, "there is nothing to export: %s", problem);
		if (!export_wants(export, path) && count++ < LISTED_IMAGES)
			g_string_append_printf(others, "%s%s", others->len ? ", " : "", path);
	}
	if (export->image && count)
		return fail(
			error,
			"there is nothing to export: no A64 code of an ELF file called '%s' ran. The session has %s%s",
			export->image, others->str, count > LISTED_IMAGES ? " and more" : "");
	return fail(error, "there is nothing to export: no A64 code of an ELF file was decoded");
}

char *padded_build_id(const char *build_id)
{
	char *padded = g_strnfill(build_id ? BRANCH_LIST_ID_DIGITS : 0, '0');
	size_t digits = build_id ? strspn(build_id, "0123456789abcdef") : 0;

	memcpy(padded, build_id ?: "", MIN(digits, BRANCH_LIST_ID_DIGITS));
	return padded;
}

char *image_build_id(const struct replay_image *image)
{
	char *build_id = g_strdup(image->build_id);

	if (!build_id)
		elf_identify(image->file, &build_id);
	return build_id;
}

static bool take_range(void *profile, const struct replay_range *range)
{
	profile_add(profile, range, 1);
	return true;
}

static bool read_trace(struct session_profile *read, const struct export *export, GError **error)
{
	read->replay = replay_open(export->store, export->id, error);
	return read->replay && replay_stream(read->replay, 0, take_range, read->profile, error);
}

static bool read_counts(struct session_profile *read, const struct export *export, GError **error)
{
	g_autofree char *raw_path = store_file(export->store, export->id, "raw");
	g_autofree char *db_path = store_file(export->store, export->id, "db");
	g_autofree char *directory = store_file(export->store, export->id, "images");
	const struct decode_options options = { .previous_db = db_path };
	g_autoptr(sqlite3) raw = sql_open(raw_path, &raw_format, error);

	read->images = raw ? images_load(raw, NULL, directory, &options, error) : NULL;
	return read->images &&
	       (export->from_spe ? sampled_profile_read(read, export, error)
				 : expand_branch_lists(raw, read->images, read->profile, error));
}

struct session_profile *session_profile_read(const struct export *export, GError **error)
{
	AUTO(session_profile) struct session_profile *read = g_new0(struct session_profile, 1);

	read->profile = profile_new();
	read->binaries = g_ptr_array_new();
	if (!(export->from_spe || has_counts_only(export->session) ? read_counts : read_trace)(
		    read, export, error))
		return NULL;
	profile_finish(read->profile);
	for (unsigned i = 0; i < read->profile->binaries->len; i++) {
		struct profile_binary *binary = read->profile->binaries->pdata[i];
		g_autofree char *build_id = NULL;

		if (export_wants(export, binary->image->path) &&
		    elf_identify(binary->image->file, &build_id))
			g_ptr_array_add(read->binaries, binary);
	}
	if (!read->binaries->len && !export_fail_empty(export, error))
		return NULL;
	if (read->profile->other_instructions)
		log_warning("%s instructions of A32 or T32 code are left out",
			    format_count(read->profile->other_instructions).text);
	return g_steal_pointer(&read);
}

void session_profile_free(struct session_profile *profile)
{
	if (!profile)
		return;
	g_ptr_array_unref(profile->binaries);
	profile_free(profile->profile);
	g_clear_pointer(&profile->replay, replay_free);
	g_clear_pointer(&profile->images, images_free);
	g_free(profile);
}
