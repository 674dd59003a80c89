/* Importing a branch list, from a file of its own or from inside a recording. */
#include "daemon/worker/formats/branch_list.h"
#include "common/base/sql_row.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "daemon/worker/import/import.h"
#include "daemon/worker/import/perf_images.h"

#define MAX_MESSAGE_SIZE (128 * MIB)
/* Two bytes of a message can take a hundred in memory. */
#define MAX_MESSAGE_MEMORY (1024 * MIB)
#define ALLOCATION_OVERHEAD 16
#define MAX_EXPANSION 200
#define FREE_EXPANSION MIB
#define UNPACK_STEP (128 * KIB)
#define FRAMED_VERSION 1

struct list_reader {
	GBytes *bytes;
	uint64_t entries;
	uint64_t room; /* for what is still to be unpacked */
	bool cut;

	/* NULL while the list is only checked. */
	struct history_writer *writer;
	struct sql_table *entry_rows;
	GHashTable *images; /* ids, by kind, build id and path */
};

static void *allocate(void *context, size_t size)
{
	size_t *left = context;

	*left -= MIN(size + ALLOCATION_OVERHEAD, *left);
	return *left ? malloc(size) : NULL;
}

static void release(void *context UNUSED, void *memory)
{
	free(memory);
}

static void list_free(BranchList *list)
{
	branch_list__free_unpacked(list, NULL);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BranchList, list_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_DCtx, ZSTD_freeDCtx)

static bool starts_with(struct file_cursor bytes, const char *text)
{
	return bytes.left >= strlen(text) && memcmp(bytes.at, text, strlen(text)) == 0;
}

static uint64_t room_for(size_t size)
{
	return FREE_EXPANSION + (uint64_t)MAX_EXPANSION * size;
}

static GBytes *unpack(struct file_cursor packed, uint64_t *room, GError **error)
{
	g_autoptr(ZSTD_DCtx) zstd = allocated(ZSTD_createDCtx());
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	ZSTD_inBuffer in = { packed.at, packed.left, 0 };

	while (bytes->len <= MAX_MESSAGE_SIZE) {
		ZSTD_outBuffer out = { .size = bytes->len + UNPACK_STEP, .pos = bytes->len };
		size_t awaited;

		out.dst = g_byte_array_set_size(bytes, (unsigned)out.size)->data;
		awaited = ZSTD_decompressStream(zstd, &out, &in);
		g_byte_array_set_size(bytes, (unsigned)out.pos);
		if (out.pos > *room) {
			set_error(error, 0, "it unpacks to over %d times its size", MAX_EXPANSION);
			return NULL;
		}
		if (!awaited && in.pos == in.size) {
			*room -= out.pos;
			return g_byte_array_free_to_bytes(g_steal_pointer(&bytes));
		}
		if (ZSTD_isError(awaited) || (in.pos == in.size && out.pos < out.size)) {
			set_error(error, 0, "its compressed data is damaged or cut short");
			return NULL;
		}
	}
	set_error(error, 0, "it unpacks to more than 128 MiB: unpack it first");
	return NULL;
}

static char *read_build_id(const char *text)
{
	uint8_t bytes[BUILD_ID_MAX];
	size_t size = 0;

	if (g_str_has_prefix(text, "0x"))
		text += 2;
	for (; size < sizeof(bytes) && g_ascii_isxdigit(text[0]) && g_ascii_isxdigit(text[1]);
	     text += 2)
		bytes[size++] = (uint8_t)(g_ascii_xdigit_value(text[0]) << 4 |
					  g_ascii_xdigit_value(text[1]));
	return build_id_text(bytes, size, true);
}

static int64_t find_image(struct list_reader *reader, const BranchBinary *binary, GError **error)
{
	g_autofree char *build_id = read_build_id(binary->build_id);
	struct history_image image = { .kind = "file", .path = binary->path, .build_id = build_id };
	g_autofree char *key =
		g_strdup_printf("%d %s %s", binary->kind, build_id ?: "", binary->path);
	int64_t id = (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(reader->images, key));

	if (id)
		return id;
	if (binary->kind != BRANCH_BINARY__KIND__ELF_FILE) {
		image.kind = binary->kind == BRANCH_BINARY__KIND__KERNEL ? "kernel" : "module";
		image.missing =
			"a branch list holds none, and the kernel's files differ from what ran";
		image.address = binary->kernel ? binary->kernel->start : 0;
	}
	id = history_add_image(reader->writer, &image, error);
	g_hash_table_insert(reader->images, g_steal_pointer(&key), GSIZE_TO_POINTER(id));
	return id;
}

static bool take_address(struct list_reader *reader, int64_t image, const BranchAddress *address,
			 GError **error)
{
	for (size_t i = 0; i < address->n_paths; i++) {
		const BranchAtoms *path = address->paths[i];
		size_t size = ((size_t)path->length + 7) / 8;

		if (size > path->atoms.len || path->count > INT64_MAX)
			return fail(error, "its entry for the address %#" PRIx64 " is damaged",
				    address->address);
		if (!path->length || !path->count)
			continue;
		reader->entries++;
		if (reader->entry_rows &&
		    !sql_table_add(reader->entry_rows, error, column_int("image", image),
				   column_unsigned("address", address->address),
				   column_blob("atoms", path->atoms.data, size),
				   column_int("length", path->length),
				   column_unsigned("count", path->count)))
			return false;
	}
	return true;
}

static bool take_message(struct list_reader *reader, struct file_cursor bytes, GError **error)
{
	size_t memory = MAX_MESSAGE_MEMORY;
	g_autoptr(BranchList) list = NULL;

	if (bytes.left > MAX_MESSAGE_SIZE)
		return fail(error, "it has a message of more than 128 MiB");
	list = branch_list__unpack(&(ProtobufCAllocator){ allocate, release, &memory }, bytes.left,
				   bytes.at);
	if (!memory)
		return fail(error, "it has a message that takes more than 1 GiB of memory");
	if (!list)
		return fail(error, "the branch list is damaged or cut short");
	for (size_t i = 0; i < list->n_binaries; i++) {
		const BranchBinary *binary = list->binaries[i];
		int64_t image = reader->writer ? find_image(reader, binary, error) : -1;

		for (size_t k = 0; image && k < binary->n_addresses; k++)
			if (!take_address(reader, image, binary->addresses[k], error))
				return false;
		if (!image)
			return false;
	}
	return true;
}

static bool take_frame(struct list_reader *reader, struct file_cursor frame, bool compressed,
		       GError **error)
{
	g_autoptr(GBytes) unpacked = compressed ? unpack(frame, &reader->room, error) : NULL;

	if (!compressed)
		return take_message(reader, frame, error);
	return unpacked && take_message(reader, cursor_over(unpacked), error);
}

/* The newer form: a header, then messages with their lengths. */
static bool take_framed(struct list_reader *reader, struct file_cursor rest, GError **error)
{
	uint32_t version;
	uint8_t compressed;

	cursor_skip(&rest, strlen(BRANCH_LIST_MAGIC));
	version = cursor_u32(&rest);
	cursor_take(&rest, &compressed, sizeof(compressed));
	if (!rest.overrun && version != FRAMED_VERSION)
		return fail(error, "it is a branch list of version %u, and only %d is known",
			    version, FRAMED_VERSION);
	while (rest.left) {
		size_t size = cursor_u32(&rest);
		struct file_cursor frame = { .at = rest.at, .left = size };

		cursor_skip(&rest, size);
		if (!rest.overrun && !take_frame(reader, frame, compressed, error))
			return false;
	}
	reader->cut = rest.overrun;
	return reader->entries || !reader->cut || fail(error, "the branch list is cut short");
}

static bool take_list(struct list_reader *reader, GError **error)
{
	struct file_cursor bytes = cursor_over(reader->bytes);

	reader->room = room_for(bytes.left);
	if (starts_with(bytes, BRANCH_LIST_MAGIC))
		return take_framed(reader, bytes, error);
	if (starts_with(bytes, BRANCH_LIST_BARE_START))
		return take_message(reader, bytes, error);
	return fail(error,
		    "it is no branch list; any other compressed file must be unpacked first");
}

static GBytes *read_list(const char *path, GError **error)
{
	g_autoptr(GMappedFile) file = g_mapped_file_new(path, false, error);
	g_autoptr(GBytes) bytes = file ? g_mapped_file_get_bytes(file) : NULL;
	AUTO(perf_file) struct perf_file *recording = NULL;

	if (starts_with(cursor_over(bytes), ZSTD_START))
		return unpack(cursor_over(bytes), &(uint64_t){ room_for(g_bytes_get_size(bytes)) },
			      error);
	if (!starts_with(cursor_over(bytes), PERF_MAGIC))
		return g_steal_pointer(&bytes);
	recording = perf_file_open(path, error);
	return recording ? g_bytes_new_from_bytes(bytes,
						  recording->features[FEATURE_BRANCH_LIST].offset,
						  recording->features[FEATURE_BRANCH_LIST].size)
			 : NULL;
}

static void *list_open(const struct import_source *source, GError **error)
{
	g_autoptr(GBytes) bytes = read_list(source->path, error);
	struct list_reader reader = { .bytes = bytes };

	if (!bytes || !take_list(&reader, error))
		return NULL;
	if (!reader.entries) {
		set_error(error, 0, "the branch list holds no ETM data");
		return NULL;
	}
	return g_steal_pointer(&bytes);
}

static bool list_write(void *bytes, const struct import_target *target, GError **error)
{
	AUTO(history_writer) struct history_writer *writer = history_writer_new(target->raw);
	g_autoptr(GHashTable) images = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	AUTO_TABLE struct sql_table entry_rows = { .db = target->raw, .name = "branch_lists" };
	struct list_reader reader = {
		.bytes = bytes, .writer = writer, .entry_rows = &entry_rows, .images = images
	};
	struct raw_session session = {
		.id = target->stage->id,
		.source = BRANCH_LIST_SOURCE,
		.origin = target->origin,
		.origin_ns = NO_TIME,
	};

	return raw_add_session(target->raw, &session, error) && take_list(&reader, error) &&
	       raw_add_note(target->raw,
			    "a branch list holds counts only: no order, times, threads or calls",
			    error) &&
	       (!reader.cut ||
		raw_add_note(target->raw,
			     "the branch list is cut short; its whole messages are kept", error));
}

static void list_close(void *bytes)
{
	g_bytes_unref(bytes);
}

const struct importer branch_list_importer = { list_open, list_write, list_close };
