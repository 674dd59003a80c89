#include "daemon/history/image_rows.h"

#include <errno.h>

#include "daemon/history/code_pack.h"

#define PATIENCE_US (30 * G_USEC_PER_SEC)

struct row {
	struct image *image;
	bool settled, packed;
	int64_t id;
	uint64_t offset; /* in the pack */
};

struct image_rows {
	const struct slice_output *output;
	struct copier *copier;
	int64_t deadline_us;
	GPtrArray *rows;
	GHashTable *by_image;
	GHashTable *by_bytes; /* the first row of each content and path */
	struct code_pack *bpf;
};

struct image_rows *image_rows_new(const struct slice_output *output, struct copier *copier)
{
	struct image_rows *rows = g_new(struct image_rows, 1);

	rows->output = output;
	rows->copier = copier;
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
	g_hash_table_unref(rows->by_image);
	g_hash_table_unref(rows->by_bytes);
	code_pack_free(rows->bpf);
	g_free(rows);
}

void image_rows_need(struct image_rows *rows, struct image *image)
{
	struct row *row;

	if (g_hash_table_contains(rows->by_image, image))
		return;
	row = g_new0(struct row, 1);
	row->image = image;
	row->settled = copier_wait(rows->copier, image, rows->deadline_us);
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

static bool link_content(const struct image_rows *rows, struct image *image,
			 struct history_image *entry, GError **error)
{
	g_autoptr(GError) cause = NULL;

	if (!image->content || stage_link_image(rows->output->stage, image->content, &cause)) {
		entry->content = image->content;
		return true;
	}
	if (cause->code != ENOENT) {
		g_propagate_error(error, g_steal_pointer(&cause));
		return false;
	}
	entry->missing = "its copy was removed from the store";
	image_expire(image, TIME_MIN);
	return true;
}

/* When the file was overwritten in place, or 0. */
static int64_t time_written(const struct row *row)
{
	const struct watch *watch = row->settled ? row->image->watch : NULL;

	return watch ? __atomic_load_n(&watch->written_ns, __ATOMIC_RELAXED) : 0;
}

static bool write_successor(const struct image_rows *rows, const struct row *row, int64_t at_ns,
			    GError **error)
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

static bool write_row(struct image_rows *rows, struct row *row, GError **error)
{
	static const char *const kinds[] = { [KIND_FILE] = "file",
					     [KIND_VDSO] = "vdso",
					     [KIND_ANONYMOUS] = "jit",
					     [KIND_JITDUMP] = "file",
					     [KIND_BPF] = "bpf" };
	struct image *image = row->image;
	g_autofree char *build_id = text_hex(image->file.build_id, image->file.build_id_size);
	struct history_image entry = { .kind = kinds[image->kind],
				       .path = image->file.path,
				       .build_id = *build_id ? build_id : NULL,
				       .missing = "it was still waiting to be copied" };
	int64_t written_ns = time_written(row);
	const struct row *same;
	char *key;

	if (row->settled) {
		entry.build_id = entry.build_id ?: image->build_id;
		entry.missing =
			image->code ? "it was unloaded before it could be read" : image->missing;
		if (!link_content(rows, image, &entry, error))
			return false;
	}
	if (written_ns) {
		row->id = history_add_image(rows->output->writer, &entry, error);
		return row->id && write_successor(rows, row, written_ns, error);
	}
	key = entry.content || entry.build_id
		      ? g_strconcat(entry.content ?: "-", entry.content ? "" : entry.build_id,
				    entry.path, NULL)
		      : NULL;
	same = key ? g_hash_table_lookup(rows->by_bytes, key) : NULL;
	row->id = same ? same->id : history_add_image(rows->output->writer, &entry, error);
	if (key)
		g_hash_table_replace(rows->by_bytes, key, row);
	return row->id;
}

bool image_rows_write(struct image_rows *rows, GError **error)
{
	struct history_image bpf = { .kind = "bpf", .path = "[bpf]" };
	int64_t pack_id = -1;

	if (rows->bpf->bytes->len)
		pack_id = code_pack_write(rows->bpf, rows->output->writer, rows->output->stage, bpf,
					  error);
	for (unsigned i = 0; pack_id && i < rows->rows->len; i++) {
		struct row *row = rows->rows->pdata[i];

		if (row->packed)
			row->id = pack_id;
		else if (!write_row(rows, row, error))
			return false;
	}
	return pack_id;
}

void image_rows_resolve(const struct image_rows *rows, const struct image *image,
			struct change *change)
{
	const struct row *row = g_hash_table_lookup(rows->by_image, image);

	change->image = row->id;
	change->offset += row->offset;
	/* The kernel's offset for anonymous memory is an accident of how it merged mappings. */
	if (image->kind == KIND_ANONYMOUS && !image->file.inode)
		change->offset = change->start;
}
