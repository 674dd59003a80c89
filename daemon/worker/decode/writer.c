#include "daemon/worker/decode/writer.h"

#include <string.h>

#include "common/perf/stack_format.h"
#include "daemon/worker/decode/sideband_rows.h"
#include "daemon/worker/model/image_search.h"

/* A row of `frames`, as a key. */
struct frame_row {
	uint32_t parent, function_id, kernel, id;
};

static unsigned hash_frame(const void *key)
{
	const struct frame_row *frame = key;

	return frame->parent * 2654435761U + frame->function_id;
}

static gboolean same_frame(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct frame_row, id)) == 0;
}

static unsigned hash_thread(const void *key)
{
	const struct thread_row *thread = key;

	return (unsigned)thread->tid + g_direct_hash(thread->home);
}

static gboolean same_thread(const void *a, const void *b)
{
	const struct thread_row *x = a, *y = b;

	return x->tid == y->tid && x->known == y->known && x->home == y->home;
}

struct session_writer *session_writer_new(struct raw_input *input,
					  const struct decode_options *options, sqlite3 *db)
{
	struct session_writer *writer = g_new(struct session_writer, 1);

	*writer = (struct session_writer){
		input,
		options,
		db,
		.functions = g_ptr_array_new(),
		.threads = g_ptr_array_new_with_free_func(g_free),
		.thread_set = g_hash_table_new(hash_thread, same_thread),
		.frames = g_hash_table_new_full(hash_frame, same_frame, g_free, NULL),
		.markers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
		.frame_rows = { .db = db, .name = "frames" },
	};
	return writer;
}

void session_writer_free(struct session_writer *writer)
{
	sql_table_clear(&writer->frame_rows);
	g_hash_table_unref(writer->markers);
	g_hash_table_unref(writer->frames);
	g_hash_table_unref(writer->thread_set);
	g_ptr_array_unref(writer->threads);
	g_ptr_array_unref(writer->functions);
	g_free(writer);
}

struct thread_row *writer_thread(struct session_writer *writer, int tid,
				 const struct history_thread *known, const struct stream *home)
{
	const struct thread_row wanted = {
		.id = writer->threads->len + 1,
		.tid = tid,
		.pid = known ? known->pid : -1,
		.known = known,
		.home = home,
		.from_ns = TIME_MAX,
		.until_ns = TIME_MIN,
	};
	struct thread_row *thread = g_hash_table_lookup(writer->thread_set, &wanted);

	if (!thread) {
		thread = g_memdup2(&wanted, sizeof(wanted));
		g_hash_table_add(writer->thread_set, thread);
		g_ptr_array_add(writer->threads, thread);
	}
	return thread;
}

void writer_see_thread(const struct session_writer *writer, struct thread_row *thread,
		       int64_t at_ns)
{
	if (!thread->is_traced) {
		thread->from_ns = MIN(thread->from_ns, session_time(writer->input, at_ns));
		thread->until_ns = MAX(thread->until_ns, session_time(writer->input, at_ns));
	}
}

struct thread_row *writer_thread_seen(struct session_writer *writer, int pid, int tid,
				      int64_t at_ns)
{
	struct thread_row *thread = writer_thread(
		writer, tid, history_find_thread(writer->input->history, tid, at_ns, at_ns), NULL);

	if (!thread->known)
		thread->pid = pid;
	writer_see_thread(writer, thread, at_ns);
	return thread;
}

uint32_t writer_function_id(struct session_writer *writer, struct function *function)
{
	if (!function->id) {
		g_ptr_array_add(writer->functions, function);
		function->id = writer->functions->len;
	}
	return function->id;
}

uint32_t writer_marker_id(struct session_writer *writer, const char *text)
{
	g_autofree char *name = g_strconcat("[", text, "]", NULL);
	struct function *marker = g_hash_table_lookup(writer->markers, name);

	if (!marker) {
		marker = g_new0(struct function, 1);
		marker->symbol = name;
		marker->role = ROLE_MARKER;
		g_hash_table_insert(writer->markers, g_steal_pointer(&name), marker);
	}
	return writer_function_id(writer, marker);
}

uint32_t writer_frame_id(struct session_writer *writer, uint32_t parent, uint32_t function_id,
			 bool kernel, GError **error)
{
	const struct frame_row key = { parent, function_id, kernel,
				       g_hash_table_size(writer->frames) + 1 };
	const struct frame_row *known = g_hash_table_lookup(writer->frames, &key);

	if (known)
		return known->id;
	if (!sql_table_add(&writer->frame_rows, error, column_int("id", key.id),
			   column_reference("parent_id", parent),
			   column_int("function_id", function_id), column_int("kernel", kernel)))
		return 0;
	g_hash_table_add(writer->frames, g_memdup2(&key, sizeof(key)));
	return key.id;
}

bool writer_add_source(struct session_writer *writer, struct source_window window, GError **error)
{
	return sql_add_row(writer->db, "sources", error,
			   column_text("kind", source_kind_name(window.kind)),
			   column_id("cpu", window.cpu),
			   column_time("from_ns", session_time(writer->input, window.from_ns)),
			   column_time("until_ns", session_time(writer->input, window.until_ns)),
			   column_int_if("rate", window.rate, window.rate));
}

static bool write_thread(const struct session_writer *writer, struct sql_table *table,
			 const struct thread_row *thread, GError **error)
{
	const bool idle = thread->tid == 0 && !thread->known && !writer->input->bare_metal;
	const struct history_thread unknown = { .pid = idle ? 0 : thread->pid,
						.comm = idle ? "swapper"
							: thread->tid >= FIRST_GOROUTINE_TID
								? "[goroutine]"
								: NULL };
	const struct history_thread *known = thread->known ?: &unknown;
	const bool traced = thread->is_traced;

	return sql_table_add(
		table, error, column_int("id", thread->id), column_id("tid", thread->tid),
		column_id("pid", known->pid), column_text("comm", known->comm),
		column_text("cgroup", known->cgroup), column_text("unit", known->unit),
		column_text("container", known->container), column_time("from_ns", thread->from_ns),
		column_time("until_ns", thread->until_ns),
		column_int_if("instructions", traced, (int64_t)thread->instructions),
		column_int_if("first_call_id", traced, thread->first_call_id),
		column_int_if("calls", traced, thread->calls),
		column_reference("operations", (int64_t)thread->operations));
}

static bool write_function(const struct session_writer *writer, struct sql_table *table,
			   const struct function *function, GError **error)
{
	const bool is_marker = function->role == ROLE_MARKER;
	const bool counted = function->id <= writer->counted_functions;
	const bool totalled = function->id <= writer->totalled_functions;
	const bool timed = totalled && writer->input->time_source != TIME_NONE;
	const struct image *image = function->image;
	g_autofree char *name = is_marker ? g_strdup(function->symbol) : function_name(function);

	return sql_table_add(
		table, error, column_int("id", function->id), column_text("name", name),
		column_text("symbol", is_marker ? NULL : function->symbol),
		column_text("image", image ? image->public.path : NULL),
		column_reference("image_id", image ? image->public.id : 0),
		column_int_if("file_offset", !is_marker && function->role != ROLE_INLINED,
			      (int64_t)function->offset),
		column_int_if("calls", counted, (int64_t)function->calls),
		column_int_if("self_instructions", counted, (int64_t)function->self_instructions),
		column_int_if("tail_calls", totalled, (int64_t)function->tail_calls),
		column_int_if("total_instructions", totalled,
			      (int64_t)function->total_instructions),
		column_time("self_ns", timed ? function->self_ns : NO_TIME),
		column_time("total_ns", timed ? function->total_ns : NO_TIME),
		column_text("syscall", function->syscall));
}

/* A constructor has several symbols, which read alike and are one function. */
static bool write_aliases(struct sql_table *table, const struct function *function, GError **error)
{
	const struct symbols *symbols = function->image ? function->image->public.symbols : NULL;
	g_autoptr(GHashTable) written = NULL;
	const struct symbol_alias *alias = NULL;
	g_autofree char *own_name = NULL;
	size_t count = 0;

	if (symbols && function->symbol && function->role != ROLE_INLINED)
		alias = symbols_aliases(symbols, function->offset, &count);
	if (!alias)
		return true;
	own_name = function_name(function);
	written = g_hash_table_new(g_str_hash, g_str_equal);
	g_hash_table_add(written, (char *)function->symbol);
	for (; count--; alias++) {
		g_autofree char *name = symbol_demangle(alias->name);

		if (g_hash_table_add(written, (char *)alias->name) &&
		    !sql_table_add(
			    table, error, column_int("function_id", function->id),
			    column_text("name", name), column_text("symbol", alias->name),
			    column_int("folded", alias->is_folded && strcmp(name, own_name) != 0)))
			return false;
	}
	return true;
}

static bool write_image(sqlite3 *db, const struct image *image, GError **error)
{
	static const char *const states[] = {
		[IMAGE_OK] = "ok",
		[IMAGE_MISSING] = "missing",
		[IMAGE_MISMATCH] = "mismatch",
	};
	const struct symbols *symbols = image->public.symbols;
	g_autofree char *doubt =
		image->unproven && image->mismatched_periods ? image_mismatch_advice(image) : NULL;

	return sql_add_row(
		db, "images", error, column_int("id", image->public.id),
		column_text("kind", image->public.kind), column_text("path", image->public.path),
		column_text("build_id", image->public.build_id),
		column_text("content", image->state == IMAGE_OK ? image->content : NULL),
		column_text("debug_file", symbols ? symbols_debug_file(symbols) : NULL),
		column_text("state", states[image->state]),
		column_text("problem", image->problem ?: doubt), column_int("late", image->late),
		column_int("stripped", symbols && symbols_are_stripped(symbols)));
}

/* The sideband comes after the threads, since more mappings are listed for those that ran. */
bool session_writer_finish(struct session_writer *writer, GError **error)
{
	AUTO_TABLE struct sql_table threads = { .db = writer->db, .name = "threads" };
	AUTO_TABLE struct sql_table functions = { .db = writer->db, .name = "functions" };
	AUTO_TABLE struct sql_table aliases = { .db = writer->db, .name = "aliases" };
	const GPtrArray *images = images_all(writer->input->images);

	for (unsigned i = 0; i < writer->threads->len; i++)
		if (!write_thread(writer, &threads, writer->threads->pdata[i], error))
			return false;
	for (unsigned i = 0; i < writer->functions->len; i++)
		if (!write_function(writer, &functions, writer->functions->pdata[i], error) ||
		    !write_aliases(&aliases, writer->functions->pdata[i], error))
			return false;
	for (unsigned i = 0; i < images->len; i++) {
		const struct image *image = images->pdata[i];

		if (image->state != IMAGE_UNUSED && !write_image(writer->db, image, error))
			return false;
	}
	return sideband_rows_write(writer, error);
}
