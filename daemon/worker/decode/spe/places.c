#include "daemon/worker/decode/spe/places.h"

#include <string.h>

#define MEMO_BITS 14
#define KERNEL_HALF (UINT64_C(1) << 63)

struct site_key {
	struct image *image;
	uint64_t offset, address;
};

/* Its texts are compared by their addresses. */
struct object_key {
	const char *variable, *path;
	uint64_t start;
	int64_t pid;
};

/* What one instruction of one thread was last found to be, and to touch. */
struct place_memo {
	const struct thread_row *thread;
	uint64_t pc, data_start, data_end;
	int64_t from_ns, until_ns;
	uint32_t site_id, object_id;
};

struct places {
	struct session_writer *writer;
	struct sql_table site_rows, object_rows;
	GHashTable *sites, *objects; /* their ids */
	GArray *source;
	struct place_memo memos[1 << MEMO_BITS];
};

static unsigned hash_site(const void *key)
{
	return g_int64_hash(&((const struct site_key *)key)->address);
}

static gboolean same_site(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct site_key)) == 0;
}

static unsigned hash_object(const void *key)
{
	const struct object_key *object = key;

	return g_int64_hash(&object->start) + g_direct_hash(object->path) + (unsigned)object->pid;
}

static gboolean same_object(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct object_key)) == 0;
}

struct places *places_new(struct session_writer *writer)
{
	struct places *places = g_new0(struct places, 1);

	places->writer = writer;
	places->site_rows = (struct sql_table){ .db = writer->db, .name = "operation_sites" };
	places->object_rows = (struct sql_table){ .db = writer->db, .name = "data_objects" };
	places->sites = g_hash_table_new_full(hash_site, same_site, g_free, NULL);
	places->objects = g_hash_table_new_full(hash_object, same_object, g_free, NULL);
	places->source = g_array_new(false, false, sizeof(struct source_frame));
	return places;
}

void places_free(struct places *places)
{
	sql_table_clear(&places->site_rows);
	sql_table_clear(&places->object_rows);
	g_hash_table_unref(places->sites);
	g_hash_table_unref(places->objects);
	g_array_unref(places->source);
	g_free(places);
}

static uint32_t known_id(GHashTable *ids, const void *key)
{
	return GPOINTER_TO_UINT(g_hash_table_lookup(ids, key));
}

static uint32_t new_id(GHashTable *ids, const void *key, size_t size)
{
	const uint32_t id = g_hash_table_size(ids) + 1;

	g_hash_table_insert(ids, g_memdup2(key, size), GUINT_TO_POINTER(id));
	return id;
}

static struct image *open_image(const struct places *places, int64_t id)
{
	struct images *images = places->writer->input->images;
	struct image *image = images_find(images, id);

	if (image)
		images_open(images, image);
	return image;
}

/* Returns 0 on failure. */
static uint32_t add_site(struct places *places, const struct site_key *key, GError **error)
{
	struct session_writer *writer = places->writer;
	struct function *function =
		images_function(writer->input->images, key->image, key->offset)->body;
	const uint32_t id = new_id(places->sites, key, sizeof(*key));
	struct source_frame line = { 0 };

	g_array_set_size(places->source, 0);
	if (key->image && key->image->public.symbols)
		symbols_source(key->image->public.symbols, key->offset, places->source);
	if (places->source->len)
		line = g_array_index(places->source, struct source_frame, 0);
	return sql_table_add(&places->site_rows, error, column_int("id", id),
			     column_int("function_id", writer_function_id(writer, function)),
			     column_unsigned("address", key->address),
			     column_reference("image_id", key->image ? key->image->public.id : 0),
			     column_int_if("file_offset", key->image, (int64_t)key->offset),
			     column_text("file", line.file), column_reference("line", line.line))
		       ? id
		       : 0;
}

static bool find_site(struct places *places, struct place_memo *memo, int64_t until_ns,
		      GError **error)
{
	struct site_key key = { .offset = memo->pc, .address = memo->pc };
	struct history_code code;

	if (history_find_code(places->writer->input->history, memo->thread->known, memo->pc,
			      memo->from_ns, until_ns, &code) == HISTORY_FOUND &&
	    (key.image = open_image(places, code.image)))
		key.offset = code.file_offset + (memo->pc - code.start);
	memo->until_ns = code.stable_until;
	memo->site_id = known_id(places->sites, &key) ?: add_site(places, &key, error);
	return memo->site_id;
}

/* A program's variables lie at a fixed distance from its code. An image that is missing is left
 * alone unless its code ran, so that nobody is told to fetch it.
 */
static bool find_variable(const struct places *places, const struct history_code *code,
			  uint64_t address, struct place_memo *memo, struct object_key *key)
{
	struct image *image = images_find(places->writer->input->images, code->image);
	struct variable variable;

	if (image && (image->content || image->stamp.size))
		open_image(places, code->image);
	if (!image || !image->public.symbols ||
	    !symbols_variable(image->public.symbols, code->file_offset, code->start, address,
			      &variable))
		return false;
	key->variable = variable.name;
	key->path = image->public.path;
	key->start = variable.name ? variable.start : 0;
	memo->data_start = MAX(memo->data_start, variable.start);
	memo->data_end = MIN(memo->data_end, variable.end);
	return true;
}

static struct object_key describe_data(const struct places *places, struct place_memo *memo,
				       uint64_t address, int64_t until_ns)
{
	struct object_key key = { .pid = memo->thread->pid };
	struct history_data data;

	if (address >= KERNEL_HALF) {
		memo->data_start = KERNEL_HALF;
		memo->data_end = UINT64_MAX;
		return (struct object_key){ .path = "[kernel]", .pid = -1 };
	}
	history_find_data(places->writer->input->history, memo->thread->known, address,
			  memo->from_ns, until_ns, &data);
	memo->until_ns = MIN(memo->until_ns, data.stable_until);
	memo->data_start = data.start;
	memo->data_end = data.end;
	for (size_t i = 0; i < G_N_ELEMENTS(data.code); i++)
		if (find_variable(places, &data.code[i], address, memo, &key))
			return key;
	/* Variables may lie elsewhere in the same mapping, but not in the same page. */
	memo->data_start = MAX(memo->data_start, address & ~UINT64_C(0xfff));
	memo->data_end = MIN(memo->data_end, (address | 0xfff) + 1);
	key.path = data.path;
	key.start = data.path && g_str_has_prefix(data.path, "//") ? data.mapping_start : 0;
	return key;
}

static bool find_object(struct places *places, struct place_memo *memo, uint64_t address,
			int64_t until_ns, GError **error)
{
	const struct object_key key = describe_data(places, memo, address, until_ns);
	g_autofree char *variable = NULL;

	memo->object_id = key.path ? known_id(places->objects, &key) : 0;
	if (!key.path || memo->object_id)
		return true;
	memo->object_id = new_id(places->objects, &key, sizeof(key));
	variable = key.variable ? symbol_demangle(key.variable) : NULL;
	return sql_table_add(&places->object_rows, error, column_int("id", memo->object_id),
			     column_id("pid", key.pid), column_text("variable", variable),
			     column_text("path", key.path),
			     column_reference("start_address", (int64_t)key.start));
}

bool places_name(struct places *places, struct operation *operation,
		 const struct thread_row *thread, uint64_t pc, int64_t from_ns, int64_t until_ns,
		 GError **error)
{
	const uint64_t hash = (pc + ((uint64_t)thread->id << 40)) * UINT64_C(0x9e3779b97f4a7c15);
	struct place_memo *memo = &places->memos[hash >> (64 - MEMO_BITS)];
	const uint64_t address = operation->operand;

	if (memo->thread != thread || memo->pc != pc || from_ns < memo->from_ns ||
	    (until_ns >= memo->until_ns && memo->until_ns != TIME_MAX)) {
		*memo = (struct place_memo){ thread, pc, .from_ns = from_ns };
		if (!find_site(places, memo, until_ns, error))
			return false;
	}
	operation->site_id = memo->site_id;
	if (!operation_is_access(operation) || !(operation->flags & OPERATION_HAS_OPERAND))
		return true;
	if (address < memo->data_start || address >= memo->data_end) {
		memo->from_ns = from_ns;
		if (!find_object(places, memo, address, until_ns, error))
			return false;
	}
	operation->object_id = memo->object_id;
	return true;
}
