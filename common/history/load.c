/* Replaying the log in ID.raw. */
#include <string.h>

#include "common/history/cgroup_names.h"
#include "common/history/history.h"

static void loaded_image_free(void *data)
{
	struct loaded_image *image = data;

	g_free(image->path);
	g_free(image->build_id);
	g_free(image);
}

static bool load_images(struct history *history, sqlite3 *raw, GError **error)
{
	g_autoptr(sqlite3_stmt) rows =
		sql_query(raw, error,
			  "SELECT id, path, build_id, late, kind = 'jit' AND content IS NULL"
			  " AND id IN (SELECT image FROM changes WHERE kind = ?) FROM images",
			  "i", CHANGE_MAP);

	while (rows && sql_next(rows)) {
		struct loaded_image *image = g_new0(struct loaded_image, 1);

		image->id = sql_int64(rows, 0, 0);
		image->written_ns = TIME_MAX;
		image->path = g_strdup(sql_text(rows, 1, NULL));
		image->build_id = g_strdup(sql_text(rows, 2, NULL));
		if (sql_int(rows, 4, 0))
			image->handle.role = IMAGE_ANONYMOUS;
		else if (sql_int(rows, 3, 0))
			image->handle.role = IMAGE_LATE;
		g_hash_table_replace(history->images, &image->id, image);
		history->last_image = MAX(history->last_image, image->id);
	}
	return rows && sql_done(rows, error);
}

sqlite3_stmt *changes_query(sqlite3 *raw, GError **error)
{
	return sql_query(raw, error,
			 "SELECT at_ns, since_ns, kind, pid, tid, parent_pid, parent_tid,"
			 " start_address, end_address, file_offset, image, text FROM changes"
			 " ORDER BY at_ns, rowid",
			 "");
}

struct change change_of_row(sqlite3_stmt *row)
{
	return (struct change){ .at_ns = sql_int64(row, 0, TIME_MIN),
				.since_ns = sql_int64(row, 1, 0),
				.kind = (enum change_kind)sql_int(row, 2, N_CHANGE_KINDS),
				.pid = sql_int(row, 3, 0),
				.tid = sql_int(row, 4, 0),
				.parent_pid = sql_int(row, 5, 0),
				.parent_tid = sql_int(row, 6, 0),
				.start = (uint64_t)sql_int64(row, 7, 0),
				.end = (uint64_t)sql_int64(row, 8, 0),
				.offset = (uint64_t)sql_int64(row, 9, 0),
				.image = sql_int64(row, 10, 0),
				.text = sql_text(row, 11, NULL) };
}

/* Losses come in the order of their ends. */
static void add_loss(GArray *losses, struct loss loss)
{
	while (losses->len) {
		const struct loss *last = &g_array_index(losses, struct loss, losses->len - 1);

		if (last->until_ns < loss.from_ns)
			break;
		loss.from_ns = MIN(loss.from_ns, last->from_ns);
		g_array_set_size(losses, losses->len - 1);
	}
	g_array_append_val(losses, loss);
}

static void note_write(struct loaded_image *image, const struct change *change)
{
	if (!image)
		return;
	image->written_ns = change->at_ns;
	image->successor = (int64_t)change->offset;
}

/* The mapping of a file within which @change lies, if no bytes are known for that place. */
static const struct mapping *replaced_file(const struct history *history,
					   const struct change *change)
{
	const struct process *process =
		change->pid > 0 ? state_process(history->state, change->pid) : NULL;
	const struct mapping *file = process ? space_next(process->now.maps, change->start) : NULL;

	if (!file || file->start > change->start || file->end < change->end ||
	    file->image->role != IMAGE_EXACT)
		return NULL;
	SPACE_FOR_EACH_IN(code, process->now.code, change->start, change->end)
		if (!mapping_image(code)->is_presumed)
			return NULL;
	return file;
}

static void presume_copy(struct history *history, const struct change *change)
{
	const struct mapping *file = replaced_file(history, change);
	struct change code = *change;
	struct presumed_copy copy;
	struct loaded_image *image;

	if (!file || history->presumed_copies->len == MAX_PRESUMED_COPIES ||
	    history->last_image == INT64_MAX)
		return;
	copy = (struct presumed_copy){ ++history->last_image, mapping_image(file)->id,
				       change->image };
	g_array_append_val(history->presumed_copies, copy);
	image = g_new(struct loaded_image, 1);
	*image = (struct loaded_image){ .handle.role = IMAGE_LATE,
					.id = copy.image,
					.written_ns = TIME_MAX,
					.is_presumed = true };
	g_hash_table_replace(history->images, &image->id, image);
	code.kind = CHANGE_CODE;
	code.offset = file->offset + (change->start - file->start);
	state_apply(history->state, &code, &image->handle);
}

static void apply_change(struct history *history, const struct change *change)
{
	struct image_handle *image = g_hash_table_lookup(history->images, &change->image);

	if (change->kind == CHANGE_MAP && image && image->role == IMAGE_ANONYMOUS)
		presume_copy(history, change);
	state_apply(history->state, change, image);
}

static bool load_changes(struct history *history, sqlite3 *raw, GError **error)
{
	g_autoptr(sqlite3_stmt) rows = changes_query(raw, error);

	while (rows && sql_next(rows)) {
		struct change change = change_of_row(rows);

		if (change.kind == CHANGE_START)
			history->start_ns = change.at_ns;
		else if (change.kind == CHANGE_WRITE)
			note_write(g_hash_table_lookup(history->images, &change.image), &change);
		else if (change.kind == CHANGE_LOST)
			add_loss(history->losses,
				 (struct loss){ MIN(change.since_ns, change.at_ns), change.at_ns });
		else
			apply_change(history, &change);
	}
	return rows && sql_done(rows, error);
}

static int compare_lives(const void *a, const void *b)
{
	const struct life *left = *(struct life *const *)a, *right = *(struct life *const *)b;

	if (left->thread.tid != right->thread.tid)
		return left->thread.tid < right->thread.tid ? -1 : 1;
	return (left->born_ns > right->born_ns) - (left->born_ns < right->born_ns);
}

static const char *keep_name(struct history *history, char *name)
{
	const char *kept = name ? g_string_chunk_insert_const(history->names, name) : NULL;

	g_free(name);
	return kept;
}

static void index_life(struct history *history, struct life *life)
{
	const char *cgroup = life->process->cgroup;

	g_ptr_array_add(history->lives, life);
	if (!cgroup)
		return;
	life->thread.cgroup = cgroup;
	life->thread.unit = keep_name(history, cgroup_unit(cgroup));
	life->thread.container = keep_name(history, cgroup_container(cgroup));
}

static void index_lives(struct history *history)
{
	GHashTableIter each;
	void *life;

	for (GList *link = history->state->ended.head; link; link = link->next)
		index_life(history, link->data);
	g_hash_table_iter_init(&each, history->state->lives);
	while (g_hash_table_iter_next(&each, NULL, &life))
		if (((struct life *)life)->thread.exit_ns == TIME_MAX)
			index_life(history, life);
	g_ptr_array_sort(history->lives, compare_lives);
}

struct history *history_load(sqlite3 *raw, GError **error)
{
	AUTO(history) struct history *history = g_new0(struct history, 1);

	history->state = state_new(true);
	history->images =
		g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, loaded_image_free);
	history->lives = g_ptr_array_new();
	history->losses = g_array_new(false, false, sizeof(struct loss));
	history->presumed_copies = g_array_new(false, false, sizeof(struct presumed_copy));
	history->names = g_string_chunk_new(KIB);
	history->start_ns = TIME_MIN;
	if (!load_images(history, raw, error) || !load_changes(history, raw, error))
		return NULL;
	index_lives(history);
	return g_steal_pointer(&history);
}

const GArray *history_presumed_copies(const struct history *history)
{
	return history->presumed_copies;
}

void history_free(struct history *history)
{
	if (!history)
		return;
	state_free(history->state);
	g_hash_table_unref(history->images);
	g_ptr_array_unref(history->lives);
	g_array_unref(history->losses);
	g_array_unref(history->presumed_copies);
	g_string_chunk_free(history->names);
	g_free(history);
}
