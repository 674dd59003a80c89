/* The kernel's records, on their way through the daemon's log into a session's history.
 *
 * The input is a byte of options, a byte for how much of the log to fold, and the records.
 */
#include "common/history/sideband.h"

#include <linux/perf_event.h>

#include "common/store/session_schema.h"
#include "daemon/tracker/change_log.h"
#include "daemon/worker/formats/scratch.h"
#include "tests/fuzz/target.h"

enum option { WIDE_TRAILER = 1, NO_TRAILER = 2, NO_BUILD_IDS = 4, FORGET = 8 };
enum { IMAGE_FILE, IMAGE_OTHER_FILE, IMAGE_JIT, N_IMAGES };

static struct image_handle images[N_IMAGES];

static struct image_handle *image_of(const struct sideband_file *file)
{
	if (!file->path || sideband_is_jitdump(file->path))
		return NULL;
	return &images[sideband_is_anonymous(file) ? IMAGE_JIT : file->inode % 2];
}

/* As the tracker does, without opening the files that records name. */
static void take_record(struct change_log *log, const struct sideband_layout *layout,
			struct input bytes)
{
	g_autofree void *exact = g_memdup2(bytes.bytes, bytes.size);
	struct sideband record;
	enum sideband_type type = sideband_parse(layout, exact, bytes.size, &record);
	bool in_namespace = record.change.pid > 0 && record.change.tid > 0;

	if (type == SIDEBAND_LOST)
		record.change.since_ns = log->newest_ns;
	if (type == SIDEBAND_LOST || type == SIDEBAND_KSYMBOL ||
	    (in_namespace && (type == SIDEBAND_MAP || type == SIDEBAND_CHANGE)))
		change_log_add(log, &record.change, image_of(&record.file));
}

static void take_records(struct change_log *log, uint64_t options, struct input input)
{
	const uint64_t more = PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
	const struct sideband_layout layout = {
		PERF_SAMPLE_TID | PERF_SAMPLE_TIME | (options & WIDE_TRAILER ? more : 0),
		!(options & NO_TRAILER),
		options & NO_BUILD_IDS,
	};

	while (input.size) {
		struct input header = input;

		take_record(log, &layout, input_take(&input, input_number(&header, 8) >> 48 ?: 1));
		if (options & FORGET)
			state_forget(log->head, log->newest_ns);
	}
}

static bool write_change(void *writer, const struct change *change, struct image_handle *image,
			 GError **error)
{
	struct change stored = *change;

	stored.image = image ? image - images + 1 : 0;
	return history_add(writer, &stored, error);
}

static void write_log(const struct change_log *log, sqlite3 *raw)
{
	AUTO(history_writer) struct history_writer *writer = history_writer_new(raw);
	struct log_view *view = change_log_view(log);
	struct change start = { .at_ns = view->start_ns, .kind = CHANGE_START };

	for (int i = 0; i < N_IMAGES; i++)
		history_add_image(writer,
				  &(struct history_image){ .kind = i == IMAGE_JIT ? "jit" : "file",
							   .path = "/program" },
				  NULL);
	g_assert_true(state_describe(view->base, write_change, writer, NULL) &&
		      history_add(writer, &start, NULL) &&
		      log_view_replay(view, write_change, writer, NULL));
	log_view_free(view);
}

static void list_mappings(sqlite3 *raw, sqlite3 *db)
{
	AUTO(history) struct history *history = history_load(raw, NULL);

	g_assert_true(history_write_mappings(history, db, 1000, NULL) &&
		      history_write_doubts(history, db, 1000, NULL));
}

void fuzz_sideband(struct input input)
{
	static sqlite3 *raw, *db;
	uint64_t options = input_number(&input, 1);
	int64_t fold_before_ns = (int64_t)input_number(&input, 1) * 1000;
	struct change_log *log = change_log_new();

	raw = raw ?: scratch_database(raw_format.schema, NULL);
	db = db ?: scratch_database(session_format.schema, NULL);
	take_records(log, options, input);
	change_log_trim(log, fold_before_ns, UINT64_MAX);
	write_log(log, raw);
	change_log_free(log);
	for (int i = 0; i < N_IMAGES; i++)
		g_assert_cmpint(images[i].users, ==, 0);
	question_history(raw);
	list_mappings(raw, db);
	sql_script(raw, "DELETE FROM changes; DELETE FROM images", NULL);
	sql_script(db, "DELETE FROM mappings; DELETE FROM mapping_doubts", NULL);
}
