#include "daemon/worker/import/perf_images.h"

#include <string.h>

#define DELETED " (deleted)"
#define NO_KERNEL_TEXT "a perf.data holds no kernel code; record with 'perf record --kcore'"

struct perf_images {
	struct history_writer *writer;
	GHashTable *build_ids; /* by path */
	GHashTable *ids;       /* by what tells one image from another */
};

static bool is_zero(const uint8_t *bytes, size_t size)
{
	return !size || (!bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0);
}

char *build_id_text(const uint8_t *bytes, size_t size, bool padded)
{
	static const size_t short_sizes[] = { 16, 8 };

	for (size_t i = 0; padded && i < G_N_ELEMENTS(short_sizes); i++)
		if (size > short_sizes[i] && is_zero(bytes + short_sizes[i], size - short_sizes[i]))
			size = short_sizes[i];
	return is_zero(bytes, size) ? NULL : text_hex(bytes, size);
}

void perf_images_add_build_id(struct perf_images *images, uint16_t misc, struct file_cursor body)
{
	struct perf_build_id id;
	bool sized = misc & BUILD_ID_HAS_SIZE;

	cursor_take(&body, &id, sizeof(id));
	if (!body.left)
		return;
	g_hash_table_insert(
		images->build_ids, g_strndup((const char *)body.at, body.left),
		build_id_text(id.bytes, sized ? MIN(id.size, BUILD_ID_MAX) : BUILD_ID_MAX, !sized));
}

struct perf_images *perf_images_new(const struct perf_file *file, struct history_writer *writer)
{
	struct perf_images *images = g_new(struct perf_images, 1);
	g_autoptr(GBytes) table = perf_file_feature(file, FEATURE_BUILD_ID);
	struct file_cursor rest = cursor_over(table);
	struct perf_event_header header;

	images->writer = writer;
	images->build_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	images->ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	for (;;) {
		struct file_cursor body;

		cursor_take(&rest, &header, sizeof(header));
		if (header.size < sizeof(header) || header.size - sizeof(header) > rest.left)
			return images;
		body = (struct file_cursor){ .at = rest.at, .left = header.size - sizeof(header) };
		perf_images_add_build_id(images, header.misc, body);
		cursor_skip(&rest, body.left);
	}
}

void perf_images_free(struct perf_images *images)
{
	if (!images)
		return;
	g_hash_table_unref(images->build_ids);
	g_hash_table_unref(images->ids);
	g_free(images);
}

static struct history_image classify(enum sideband_type type, const struct sideband *map)
{
	struct history_image image = { .kind = "file", .path = map->file.path };

	if (!map->file.executable) {
		image.kind = DATA_IMAGE_KIND;
	} else if (type == SIDEBAND_KSYMBOL) {
		image.kind = "bpf";
		image.missing = "a perf.data holds no code that the kernel generates";
	} else if (map->change.pid == HISTORY_KERNEL) {
		bool is_kernel = g_str_has_prefix(image.path, KERNEL_IMAGE_PATH);

		image.kind = is_kernel ? "kernel" : "module";
		image.path = is_kernel ? KERNEL_IMAGE_PATH : image.path;
		image.missing = NO_KERNEL_TEXT;
	} else if (strcmp(image.path, "[vdso]") == 0) {
		image.kind = "vdso";
	} else if (sideband_is_anonymous(&map->file)) {
		image.kind = "jit";
		image.missing =
			"a perf.data holds no generated code; have the runtime write a jitdump";
	}
	return image;
}

int64_t perf_images_find(struct perf_images *images, enum sideband_type type,
			 const struct sideband *map, GError **error)
{
	struct history_image image = classify(type, map);
	g_autofree char *own_id = build_id_text(map->file.build_id, map->file.build_id_size, true);
	g_autofree char *key = g_strdup_printf("%s %s %" PRIu64 " %s", image.kind, own_id ?: "",
					       image.missing ? 0 : map->file.inode, image.path);
	g_autofree char *undeleted = NULL;
	int64_t id = (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(images->ids, key));

	if (id)
		return id;
	image.build_id = own_id ?: g_hash_table_lookup(images->build_ids, image.path);
	/* Whatever has that name now is another file, unless a build id can show otherwise. */
	if (image.build_id && g_str_has_suffix(image.path, DELETED))
		image.path = undeleted =
			g_strndup(image.path, strlen(image.path) - strlen(DELETED));
	id = history_add_image(images->writer, &image, error);
	g_hash_table_insert(images->ids, g_steal_pointer(&key), GSIZE_TO_POINTER(id));
	return id;
}
