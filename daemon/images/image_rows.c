#include "daemon/images/image_rows.h"

#include <errno.h>

#include "common/history/code_pack.h"
#include "daemon/images/loan.h"

#define PATIENCE_US (30 * G_USEC_PER_SEC)

struct image_row {
	struct tracked_image *image;
	const struct need *need; /* may be NULL even if it is needed */
	bool needed, settled, packed;
	int64_t id;
	uint64_t offset; /* in the pack */
};

struct image_rows {
	const struct slice_output *output;
	struct copier *copier;
	struct held_files *held_files;
	const struct needs *needs;
	GHashTable *linked; /* names */
	int64_t deadline_us;
	GPtrArray *rows;
	GHashTable *by_image;
	GHashTable *by_bytes; /* the first row of each content and path */
	struct code_pack *bpf;
	char *why_no_bpf;
};

struct image_rows *image_rows_new(const struct slice_output *output, struct copier *copier,
				  struct held_files *held_files, const struct needs *needs)
{
	struct image_rows *rows = g_new0(struct image_rows, 1);

	rows->output = output;
	rows->copier = copier;
	rows->held_files = held_files;
	rows->needs = needs;
	rows->linked = g_hash_table_new(g_str_hash, g_str_equal);
	rows->deadline_us = g_get_monotonic_time() + PATIENCE_US;
	rows->rows = g_ptr_array_new_with_free_func(g_free);
	rows->by_image = g_hash_table_new(NULL, NULL);
	rows->by_bytes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	rows->bpf = code_pack_new();
	return rows;
}

void image_rows_free(struct image_rows *rows)
{
	if (!rows)
		return;
	g_ptr_array_unref(rows->rows);
	g_hash_table_unref(rows->linked);
	g_hash_table_unref(rows->by_image);
	g_hash_table_unref(rows->by_bytes);
	code_pack_free(rows->bpf);
	g_free(rows->why_no_bpf);
	g_free(rows);
}

void image_rows_add(struct image_rows *rows, struct tracked_image *image)
{
	struct image_row *row;

	if (g_hash_table_contains(rows->by_image, image))
		return;
	row = g_new0(struct image_row, 1);
	row->image = image;
	row->need = needs_of_image(rows->needs, image);
	row->needed = row->need || !rows->needs || image->kind == KIND_BPF;
	row->settled = copier_wait(rows->copier, image, row->needed ? rows->deadline_us : 0);
	g_ptr_array_add(rows->rows, row);
	g_hash_table_insert(rows->by_image, image, row);
	if (row->settled && image->code &&
	    image->read_ns < __atomic_load_n(&image->expires_ns, __ATOMIC_RELAXED)) {
		size_t size;
		const void *code = g_bytes_get_data(image->code, &size);

		row->packed = true;
		row->offset = code_pack_add(rows->bpf, image->file.path, code, size);
	}
}

/* The name of its content, if the stage has that. */
static const char *linked_content(const struct image_rows *rows, const struct image_row *row)
{
	const char *name = row->settled ? copier_content(rows->copier, row->image) : NULL;

	return name && g_hash_table_contains(rows->linked, name) ? name : NULL;
}

static bool lacks_copy(const struct image_rows *rows, const struct image_row *row)
{
	return row->needed && row->settled && row->image->identified && !linked_content(rows, row);
}

/* The pool may have a content that the history does not hold, for another session. */
bool image_rows_link(struct image_rows *rows, GError **error)
{
	for (unsigned i = 0; i < rows->rows->len; i++) {
		const struct image_row *row = rows->rows->pdata[i];
		const char *name =
			lacks_copy(rows, row) ? copier_content(rows->copier, row->image) : NULL;
		g_autoptr(GError) cause = NULL;

		if (name && stage_link_image(rows->output->stage, name, &cause)) {
			g_hash_table_add(rows->linked, (char *)name);
		} else if (name && cause->code != ENOENT) {
			g_propagate_error(error, g_steal_pointer(&cause));
			return false;
		}
	}
	return true;
}

static bool copy_the_rest(struct image_rows *rows, GError **error)
{
	g_autoptr(GPtrArray) images = g_ptr_array_new();
	bool linked;

	for (unsigned i = 0; i < rows->rows->len; i++) {
		const struct image_row *row = rows->rows->pdata[i];

		if (!row->need || !lacks_copy(rows, row))
			continue;
		if (!images->len)
			held_files_verify(rows->held_files);
		g_ptr_array_add(images, row->image);
		copier_retry(rows->copier, row->image, &row->need->sighting, COPY_FOR_SESSION);
	}
	for (unsigned i = 0; i < images->len; i++)
		copier_wait(rows->copier, images->pdata[i], rows->deadline_us);
	linked = image_rows_link(rows, error);
	for (unsigned i = 0; i < images->len; i++)
		copier_return(rows->copier, images->pdata[i]);
	return linked;
}

static bool may_be_in_place(const struct image_rows *rows, const struct image_row *row)
{
	return lacks_copy(rows, row) && row->image->kind == KIND_FILE &&
	       !image_time_written(row->image);
}

static char *why_missing(const struct image_rows *rows, const struct image_row *row)
{
	if (!row->needed && row->image->kind != KIND_ANONYMOUS)
		return g_strdup("it was left out, since none of its code was seen to run");
	if (!row->settled)
		return g_strdup("it was still waiting to be copied");
	return row->image->code ? g_strdup(row->packed ? rows->why_no_bpf
						       : "it was unloaded before it could be read")
				: copier_why_missing(rows->copier, row->image);
}

static bool write_successor(const struct image_rows *rows, const struct image_row *row,
			    int64_t at_ns, GError **error)
{
	struct history_image unknown = { .kind = "file",
					 .path = row->image->file.path,
					 .missing = "it was overwritten while it was mapped" };
	int64_t successor = history_add_image(rows->output->writer, &unknown, error);
	struct change change = { .at_ns = at_ns,
				 .kind = CHANGE_WRITE,
				 .image = row->id,
				 .offset = (uint64_t)successor };

	return successor && history_add(rows->output->writer, &change, error);
}

/* A text that two entries have in common only if one can stand for the other, or NULL. */
static char *sameness_of(const struct history_image *entry)
{
	const struct file_stamp stamp = entry->stamp ? *entry->stamp : (struct file_stamp){ 0 };

	if (entry->content)
		return g_strconcat(entry->content, entry->path, NULL);
	if (!entry->build_id && !entry->stamp)
		return NULL;
	return g_strdup_printf("%s %" PRIu64 " %" PRIu64 " %" PRId64 " %s\n%s",
			       entry->build_id ?: "", stamp.inode, stamp.size, stamp.modified_ns,
			       entry->missing, entry->path);
}

static bool write_row(struct image_rows *rows, struct image_row *row, GError **error)
{
	static const char *const kinds[] = { [KIND_FILE] = "file",
					     [KIND_VDSO] = "vdso",
					     [KIND_ANONYMOUS] = "jit",
					     [KIND_JITDUMP] = "file",
					     [KIND_BPF] = "bpf" };
	struct tracked_image *image = row->image;
	g_autofree char *build_id = text_hex(image->file.build_id, image->file.build_id_size);
	const char *content = linked_content(rows, row);
	g_autofree char *missing = content ? NULL : why_missing(rows, row);
	struct history_image entry = { .kind = kinds[image->kind],
				       .path = image->file.path,
				       .build_id = *build_id ? build_id : NULL,
				       .content = content,
				       .missing = missing };
	int64_t written_ns = image_time_written(image);
	g_autofree char *key = NULL;
	const struct image_row *same;

	if (row->settled)
		entry.build_id = entry.build_id ?: image->build_id;
	if (may_be_in_place(rows, row))
		entry.stamp = &image->stamp;
	if (written_ns) {
		row->id = history_add_image(rows->output->writer, &entry, error);
		return row->id && write_successor(rows, row, written_ns, error);
	}
	key = sameness_of(&entry);
	same = key ? g_hash_table_lookup(rows->by_bytes, key) : NULL;
	row->id = same ? same->id : history_add_image(rows->output->writer, &entry, error);
	if (key)
		g_hash_table_replace(rows->by_bytes, g_steal_pointer(&key), row);
	return row->id;
}

/* Returns the pack's id, -1 if there is none, or 0 on failure. */
static int64_t write_bpf(struct image_rows *rows, GError **error)
{
	const struct history_image bpf = { .kind = "bpf", .path = "[bpf]" };
	g_autoptr(GError) cause = NULL;
	int64_t id = rows->bpf->bytes->len ? code_pack_write(rows->bpf, rows->output->writer,
							     rows->output->stage, bpf, &cause)
					   : -1;

	if (id)
		return id;
	rows->why_no_bpf = g_strdup(cause->message);
	return output_did_not_fit(rows->output, "The code of BPF programs", &cause, error) ? -1 : 0;
}

bool image_rows_write(struct image_rows *rows, GError **error)
{
	int64_t pack_id = copy_the_rest(rows, error) ? write_bpf(rows, error) : 0;

	for (unsigned i = 0; pack_id && i < rows->rows->len; i++) {
		struct image_row *row = rows->rows->pdata[i];

		if (row->packed && pack_id > 0)
			row->id = pack_id;
		else if (!write_row(rows, row, error))
			return false;
	}
	return pack_id;
}

/* The worker has one descriptor to be given. It goes to the program that ran last. */
struct loan *image_rows_choose_loan(const struct image_rows *rows)
{
	const struct image_row *best = NULL;
	struct loan *chosen = NULL;

	for (unsigned i = 0; i < rows->rows->len; i++) {
		const struct image_row *row = rows->rows->pdata[i];
		struct loan *loan;

		if (!row->need || !may_be_in_place(rows, row) ||
		    (best &&
		     (COMPARE(row->need->ran_ns, best->need->ran_ns)
			      ?: COMPARE(row->image->stamp.size, best->image->stamp.size)) <= 0))
			continue;
		loan = loan_new(row->image, &row->need->sighting);
		if (loan_is_needless(loan)) {
			loan_free(loan);
			continue;
		}
		loan_free(chosen);
		chosen = loan;
		best = row;
	}
	return chosen;
}

void image_rows_resolve(const struct image_rows *rows, const struct tracked_image *image,
			struct change *change)
{
	const struct image_row *row = g_hash_table_lookup(rows->by_image, image);

	change->image = row->id;
	change->offset += row->offset;
	/* The kernel's offset for anonymous memory is an accident of how it merged mappings. */
	if (image->kind == KIND_ANONYMOUS && !image->file.inode)
		change->offset = change->start;
}
