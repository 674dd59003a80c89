#include "daemon/worker/import/snapshot_memory.h"

#include "common/history/writer.h"
#include "daemon/worker/import/ini_file.h"

#define MAX_MAPPINGS 1000000

struct dump_image {
	int64_t id;
	uint64_t size;
	bool missing;
};

struct memory_dumps {
	const struct snapshot_index *index;
	const struct stage *stage;
	struct history_writer *writer;
	GHashTable *images; /* struct dump_image, by the file's name */
	int threads;
	unsigned mappings;
};

struct memory_dumps *memory_dumps_new(const struct snapshot_index *index,
				      const struct import_target *target)
{
	struct memory_dumps *memory = g_new0(struct memory_dumps, 1);

	memory->index = index;
	memory->stage = target->stage;
	memory->images = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	memory->writer = history_writer_new(target->raw);
	return memory;
}

void memory_dumps_free(struct memory_dumps *memory)
{
	if (!memory)
		return;
	history_writer_free(memory->writer);
	g_hash_table_unref(memory->images);
	g_free(memory);
}

static bool add_image(struct memory_dumps *memory, const struct dump *dump,
		      struct dump_image *ret_image, GError **error)
{
	g_autofree char *path = snapshot_path(memory->index->directory, dump->file);
	g_autoptr(GMappedFile) file = g_file_test(path, G_FILE_TEST_IS_REGULAR)
					      ? g_mapped_file_new(path, false, NULL)
					      : NULL;
	struct history_image image = { .kind = "dump", .path = dump->file };
	g_autofree char *content = NULL, *advice = NULL;

	ret_image->size = file ? g_mapped_file_get_length(file) : 0;
	ret_image->missing = !ret_image->size;
	if (ret_image->missing) {
		/* The note is for a dump that the trace never reaches. Readers show equal texts
		 * once. */
		image.missing = advice = g_strdup_printf(
			"the memory dump %s is missing, empty or unreadable; put it in the snapshot's directory and import again",
			dump->file);
		notes_add(memory->index->notes, "%s", advice);
	} else {
		image.content = content = stage_add_image(
			memory->stage, g_mapped_file_get_contents(file), ret_image->size, error);
		if (!content)
			return false;
	}
	image.address = dump->address - dump->offset;
	ret_image->id = history_add_image(memory->writer, &image, error);
	return ret_image->id != 0;
}

static bool map_dump(struct memory_dumps *memory, const struct dump *dump, GError **error)
{
	struct dump_image *image = g_hash_table_lookup(memory->images, dump->file);
	struct change map = { .at_ns = TIME_MIN, .kind = CHANGE_MAP, .offset = dump->offset };
	uint64_t length = dump->length;

	if (!image) {
		image = g_new0(struct dump_image, 1);
		g_hash_table_insert(memory->images, dump->file, image);
		if (!add_image(memory, dump, image, error))
			return false;
	}
	if (!image->missing)
		length = MIN(length ?: UINT64_MAX, image->size - MIN(dump->offset, image->size));
	if (++memory->mappings > MAX_MAPPINGS)
		return fail(error, "its cores see more than %d dumps in all", MAX_MAPPINGS);
	map.pid = map.tid = memory->threads;
	map.start = dump->address;
	map.end = dump->address + MIN(length, UINT64_MAX - dump->address);
	map.image = image->id;
	return map.start == map.end || history_add(memory->writer, &map, error);
}

static unsigned hash_dump(const void *key)
{
	return (unsigned)((const struct dump *)key)->address;
}

static gboolean same_dump(const void *a, const void *b)
{
	const struct dump *x = a, *y = b;

	return x->address == y->address && x->offset == y->offset && x->length == y->length &&
	       g_str_equal(x->file, y->file);
}

static void list_dumps(const struct device *core, GHashTable *listed, GPtrArray *dumps)
{
	for (unsigned i = 0; core && i < core->dumps->len; i++) {
		struct dump *dump = &g_array_index(core->dumps, struct dump, i);

		if (g_hash_table_add(listed, dump))
			g_ptr_array_add(dumps, dump);
	}
}

int memory_dumps_add_thread(struct memory_dumps *memory, const struct dumped_buffer *buffer,
			    const struct snapshot_source *source, GError **error)
{
	g_autoptr(GHashTable) listed = g_hash_table_new(hash_dump, same_dump);
	g_autoptr(GPtrArray) dumps = g_ptr_array_new();
	int tid = ++memory->threads;
	struct change thread = {
		.at_ns = TIME_MIN,
		.kind = CHANGE_THREAD,
		.pid = tid,
		.tid = tid,
		.text = (source->core ?: source->device)->name,
	};

	list_dumps(source->core, listed, dumps);
	for (unsigned i = 0; i < buffer->sources->len; i++)
		list_dumps(g_array_index(buffer->sources, struct snapshot_source, i).core, listed,
			   dumps);
	if (!history_add(memory->writer, &thread, error))
		return -1;
	/* A mapping replaces what it overlaps, and the first of the list is to win. */
	for (unsigned i = dumps->len; i-- > 0;)
		if (!map_dump(memory, dumps->pdata[i], error))
			return -1;
	return tid;
}
