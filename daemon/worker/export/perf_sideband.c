#include "daemon/worker/export/perf_sideband.h"

#include <string.h>
#include <sys/mman.h>

#include "common/history/sideband.h"
#include "daemon/worker/formats/scratch.h"
#include "daemon/worker/replay/replay.h"

#define MAX_COMM 16

/* `mappings` names an image by path and build id, which does for a file unless two share both. */
#define IS_NAMED_BY_MAPPINGS                                                      \
	"(kind IN ('file', 'vdso') AND NOT EXISTS (SELECT 1 FROM images AS other" \
	" WHERE other.path = images.path AND other.build_id IS images.build_id"   \
	" AND other.content != images.content))"

struct exported_mapping {
	int pid;
	int64_t ns;
	uint64_t start, end, offset;
	const char *path, *build_id;
};

int perf_pid_of(const struct perf_export *perf, int tid, int64_t ns)
{
	const struct history_thread *thread =
		tid > 0 ? history_find_thread(perf->history, tid, MAX(ns, TIME_MIN),
					      ns == NO_TIME ? TIME_MAX : ns)
			: NULL;

	return thread ? thread->pid : tid;
}

static struct perf_build_id parse_build_id(const char *text)
{
	struct perf_build_id id = { 0 };

	for (; text && id.size < BUILD_ID_MAX && g_ascii_isxdigit(text[0]) &&
	       g_ascii_isxdigit(text[1]);
	     text += 2)
		id.bytes[id.size++] = (uint8_t)(g_ascii_xdigit_value(text[0]) << 4 |
						g_ascii_xdigit_value(text[1]));
	return id;
}

static void write_mapping(struct perf_writer *writer, const struct exported_mapping *mapping)
{
	struct perf_build_id id = parse_build_id(mapping->build_id);
	const uint8_t id_size[4] = { id.size };
	unsigned misc =
		mapping->pid == HISTORY_KERNEL ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;

	perf_record_begin(writer, PERF_RECORD_MMAP2,
			  (uint16_t)(misc | (id.size ? PERF_RECORD_MISC_MMAP_BUILD_ID : 0)));
	perf_record_pair(writer, mapping->pid, mapping->pid);
	perf_record_u64(writer, mapping->start);
	perf_record_u64(writer, mapping->end - mapping->start);
	perf_record_u64(writer, mapping->offset);
	perf_record_bytes(writer, id_size, sizeof(id_size));
	perf_record_bytes(writer, id.bytes, sizeof(id.bytes));
	perf_record_pair(writer, PROT_READ | PROT_EXEC, MAP_PRIVATE);
	perf_record_text(writer, mapping->path);
	perf_record_end(writer, &(struct perf_stamp){ mapping->pid, mapping->pid, 0, mapping->ns });
}

static int unknown_tid(const struct perf_export *perf)
{
	return g_strcmp0(perf->export->session->source, "snapshot") == 0 ? BARE_METAL_TID : -1;
}

/* Returns the set of their processes. */
static GHashTable *write_threads(const struct perf_export *perf)
{
	const GArray *threads = session_threads(perf->export->session);
	GHashTable *pids = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < threads->len; i++) {
		const struct session_thread *thread =
			&g_array_index(threads, struct session_thread, i);
		g_autofree char *comm = g_strndup(thread->comm ?: "unknown", MAX_COMM - 1);
		int tid = thread->tid < 0 ? unknown_tid(perf) : thread->tid;
		int pid = thread->pid < 0 ? tid : thread->pid;

		if (tid < 0 || !(thread->sources & SOURCE_BIT(SOURCE_TRACE)))
			continue;
		g_hash_table_add(pids, GINT_TO_POINTER(pid));
		perf_record_begin(perf->writer, PERF_RECORD_COMM, 0);
		perf_record_pair(perf->writer, pid, tid);
		perf_record_text(perf->writer, comm);
		perf_record_end(perf->writer, &(struct perf_stamp){ pid, tid, 0, 0 });
	}
	return pids;
}

/* A file that the session lacks keeps its name, so that it can be supplied to perf. */
static bool write_named_mapping(const struct perf_export *perf, struct exported_mapping *mapping,
				GError **error)
{
	g_autoptr(sqlite3_stmt) image =
		sql_query(perf->export->session->db, error,
			  "SELECT id, " IS_NAMED_BY_MAPPINGS " FROM images"
			  " WHERE path = ? AND build_id IS ? AND content IS NOT NULL",
			  "ss", mapping->path, mapping->build_id);

	if (!image)
		return false;
	if (sql_next(image)) {
		if (!sql_int(image, 1, 0))
			return true;
		mapping->path = symfs_add(perf->symfs, sql_int64(image, 0, 0), error);
		if (!mapping->path)
			return false;
	}
	write_mapping(perf->writer, mapping);
	return true;
}

/* The session's own `mappings` has no times if its records had none, and perf needs their order. */
static bool write_named_mappings(const struct perf_export *perf, GHashTable *pids, GError **error)
{
	g_autoptr(sqlite3) db = scratch_database(session_format.schema, error);
	g_autoptr(sqlite3_stmt) rows = NULL;

	if (db && history_write_mappings(perf->history, db, 0, error))
		rows = sql_query(
			db, error,
			"SELECT pid, from_ns, start_address, end_address, file_offset, path,"
			" build_id FROM mappings WHERE pid >= 0 ORDER BY from_ns, rowid",
			"");
	while (rows && sql_next(rows)) {
		struct exported_mapping mapping = {
			.pid = sql_int(rows, 0, 0),
			.ns = sql_int64(rows, 1, 0),
			.start = (uint64_t)sql_int64(rows, 2, 0),
			.end = (uint64_t)sql_int64(rows, 3, 0),
			.offset = (uint64_t)sql_int64(rows, 4, 0),
			.path = sql_text(rows, 5, "//anon"),
			.build_id = sql_text(rows, 6, NULL),
		};

		if (g_hash_table_contains(pids, GINT_TO_POINTER(mapping.pid)) &&
		    !write_named_mapping(perf, &mapping, error))
			return false;
	}
	return rows && sql_done(rows, error);
}

/* Where a thread ran the bytes of an image. `shift` is their address less their offset. */
struct use {
	int64_t image;
	uint64_t shift;
	int64_t tid;
	uint64_t start, end;
};

struct survey {
	GHashTable *images; /* the ids of those that are looked for */
	GHashTable *known;
	GPtrArray *uses;
	int unknown_tid;
};

static unsigned hash_use(const void *key)
{
	const struct use *use = key;

	return (unsigned)((use->shift >> 2) + (uint64_t)use->image * 31 +
			  (uint64_t)use->tid * 1021);
}

static gboolean same_use(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct use, start)) == 0;
}

static bool note_use(void *context, const struct replay_range *range)
{
	struct survey *survey = context;
	struct use *use, key = { range->image->id, range->start - range->offset, range->tid,
				 range->start, range->end };

	if (!g_hash_table_contains(survey->images, GSIZE_TO_POINTER(key.image)))
		return true;
	/* perf knows no offset into a module, so the whole of the kernel's code is mapped. */
	if (range->start >> 63) {
		key.tid = HISTORY_KERNEL;
		key.start = key.shift;
		key.end = key.shift + range->image->size;
	} else if (range->tid < 0) {
		key.tid = survey->unknown_tid;
		if (key.tid < 0)
			return true;
	}
	use = g_hash_table_lookup(survey->known, &key);
	if (!use) {
		use = g_memdup2(&key, sizeof(key));
		g_hash_table_add(survey->known, use);
		g_ptr_array_add(survey->uses, use);
	}
	use->start = MIN(use->start, key.start);
	use->end = MAX(use->end, key.end);
	return true;
}

static bool write_uses(const struct perf_export *perf, const GPtrArray *uses, GError **error)
{
	for (unsigned i = 0; i < uses->len; i++) {
		const struct use *use = uses->pdata[i];
		const struct session_thread *thread =
			session_thread_by_tid(perf->export->session, (int)use->tid, 0);
		struct exported_mapping mapping = {
			.pid = use->tid >= 0 && thread && thread->pid >= 0 ? thread->pid
									   : (int)use->tid,
			.start = use->start,
			.end = use->end,
			.offset = use->start - use->shift,
			.path = symfs_add(perf->symfs, use->image, error),
		};

		if (!mapping.path)
			return false;
		write_mapping(perf->writer, &mapping);
	}
	return true;
}

/* The kernel, generated code and memory dumps are mapped where the trace shows that they ran. */
static bool write_other_mappings(const struct perf_export *perf, GError **error)
{
	const struct export *export = perf->export;
	g_autoptr(GHashTable) images = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) known = g_hash_table_new(hash_use, same_use);
	g_autoptr(GPtrArray) uses = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(sqlite3_stmt) ids = session_query(
		export->session,
		"SELECT id FROM images WHERE content IS NOT NULL AND NOT " IS_NAMED_BY_MAPPINGS,
		"");
	struct survey survey = { images, known, uses, unknown_tid(perf) };
	AUTO(replay) struct replay *replay = NULL;

	while (session_next(export->session, ids))
		g_hash_table_add(images, GSIZE_TO_POINTER(sql_int64(ids, 0, 0)));
	if (!g_hash_table_size(images))
		return true;
	replay = replay_open(export->store, export->id, error);
	return replay && replay_stream(replay, 0, note_use, &survey, error) &&
	       write_uses(perf, uses, error);
}

static void write_switch(const struct perf_export *perf, uint16_t misc, struct perf_stamp stamp,
			 int other)
{
	stamp.pid = perf_pid_of(perf, stamp.tid, stamp.ns);
	perf_record_begin(perf->writer, PERF_RECORD_SWITCH_CPU_WIDE, misc);
	perf_record_pair(perf->writer, perf_pid_of(perf, other, stamp.ns), other);
	perf_record_end(perf->writer, &stamp);
}

static bool write_switches(const struct perf_export *perf, GError **error)
{
	g_autoptr(sqlite3_stmt) rows = sql_query(
		perf->raw, error,
		"SELECT cpu, at_ns, prev_tid, next_tid FROM switches"
		" WHERE cpu + at_ns + prev_tid + next_tid IS NOT NULL ORDER BY at_ns, rowid",
		"");

	while (rows && sql_next(rows)) {
		int cpu = sql_int(rows, 0, 0), prev = sql_int(rows, 2, 0),
		    next = sql_int(rows, 3, 0);
		int64_t ns = sql_int64(rows, 1, 0);

		write_switch(perf, PERF_RECORD_MISC_SWITCH_OUT,
			     (struct perf_stamp){ 0, prev, cpu, ns }, next);
		write_switch(perf, 0, (struct perf_stamp){ 0, next, cpu, ns }, prev);
	}
	return rows && sql_done(rows, error);
}

bool perf_write_sideband(const struct perf_export *perf, GError **error)
{
	g_autoptr(GHashTable) pids = write_threads(perf);

	return write_named_mappings(perf, pids, error) && write_other_mappings(perf, error) &&
	       write_switches(perf, error) && session_check(perf->export->session, error);
}
