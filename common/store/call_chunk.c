/* A chunk's data is one zstd frame: the size of each column as a varint, then the columns. A column
 * is a varint for each call, most of them the difference from the call before. What is usually the
 * same as before, or zero, goes to COLUMN_RARE only when a bit in COLUMN_SHAPE says so.
 */
#include "common/store/call_chunk.h"

#include <string.h>
#include <zstd.h>

#define MAX_VARINT 10
#define COMPRESSION_LEVEL 1
#define RECALLED_DEPTHS 256
/* Starts a graft, where an ending has its row. */
#define GRAFT_MARK CALL_CHUNK_ROWS

enum chunk_column {
	COLUMN_FUNCTION,
	COLUMN_SHAPE, /* the change of depth, above the bits of enum call_shape */
	COLUMN_START_INSTRUCTION,
	COLUMN_INSTRUCTIONS,
	COLUMN_START,
	COLUMN_DURATION,
	COLUMN_RARE,
	N_COLUMNS
};

enum call_shape {
	SHAPE_FLAGS = 1 << 0,
	SHAPE_OFF_CPU = 1 << 1,
	SHAPE_NEW_CPU = 1 << 2,
	SHAPE_PARENT_OUTSIDE = 1 << 3, /* otherwise the depths tell the parent */
	SHAPE_BITS = 4,
};

#define MAX_ROW_SIZE ((size_t)(COLUMN_RARE + SHAPE_BITS) * MAX_VARINT)
#define MAX_SIZE(count) (((count) + 1) * MAX_ROW_SIZE)

struct chunk_reader {
	const uint8_t *at, *end;
	bool overrun;
};

static inline void put(uint8_t **cursor, uint64_t value)
{
	uint8_t *at = *cursor;

	for (; value >= 0x80; value >>= 7)
		*at++ = (uint8_t)(value | 0x80);
	*at++ = (uint8_t)value;
	*cursor = at;
}

static inline uint64_t get(struct chunk_reader *reader)
{
	uint64_t value = 0;

	for (unsigned shift = 0; reader->at < reader->end && shift < 64; shift += 7) {
		uint8_t byte = *reader->at++;

		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	reader->overrun = true;
	return 0;
}

/* Nearly all values take one byte or two, and which is too random for a branch. */
static inline uint64_t get_short(struct chunk_reader *reader)
{
	const uint8_t *at = reader->at;
	uint64_t is_longer;

	if (G_UNLIKELY(reader->end - at < 2 || at[0] & at[1] & 0x80))
		return get(reader);
	is_longer = at[0] >> 7;
	reader->at += 1 + is_longer;
	return (at[0] & 0x7fU) | ((uint64_t)at[1] << 7 & -is_longer);
}

static struct chunk_reader reader_of(const void *data, size_t size)
{
	return (struct chunk_reader){ data, size ? (const uint8_t *)data + size : data, false };
}

static inline uint64_t zigzag(int64_t value)
{
	return (uint64_t)value << 1 ^ (uint64_t)(value >> 63);
}

static inline int64_t unzigzag(uint64_t value)
{
	return (int64_t)(value >> 1 ^ -(value & 1));
}

static void free_compressor(void *context)
{
	ZSTD_freeCCtx(context);
}

static GBytes *compress(const uint8_t *bytes, size_t size)
{
	static GPrivate per_thread = G_PRIVATE_INIT(free_compressor);
	ZSTD_CCtx *context = g_private_get(&per_thread);
	size_t room = ZSTD_compressBound(size);
	void *packed = g_malloc(room);

	if (!context) {
		context = allocated(ZSTD_createCCtx());
		ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
		ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
		g_private_set(&per_thread, context);
	}
	size = ZSTD_compress2(context, packed, room, bytes, size);
	if (ZSTD_isError(size))
		out_of_memory();
	return g_bytes_new_take(g_realloc(packed, size), size);
}

/* Returns the bytes that @ret_reader reads, or NULL if @blob is damaged. */
static uint8_t *decompress(struct blob blob, struct chunk_reader *ret_reader)
{
	unsigned long long size = ZSTD_getFrameContentSize(blob.data, blob.size);
	g_autofree uint8_t *bytes = NULL;

	if (size > MAX_SIZE(CALL_CHUNK_ROWS))
		return NULL;
	bytes = g_malloc(size + 1);
	if (ZSTD_decompress(bytes, size, blob.data, blob.size) != size)
		return NULL;
	*ret_reader = reader_of(bytes, size);
	return g_steal_pointer(&bytes);
}

static inline void pack_call(uint8_t *at[N_COLUMNS], const struct call *call,
			     const struct call *before, size_t row)
{
	unsigned shape = 0;

	if (call->flags) {
		shape |= SHAPE_FLAGS;
		put(&at[COLUMN_RARE], call->flags);
	}
	if (call->on_cpu_ns != call->duration_ns) {
		shape |= SHAPE_OFF_CPU;
		put(&at[COLUMN_RARE], (uint64_t)call->duration_ns - (uint64_t)call->on_cpu_ns);
	}
	if (call->cpu != before->cpu) {
		shape |= SHAPE_NEW_CPU;
		put(&at[COLUMN_RARE], zigzag(call->cpu));
	}
	if (call->parent_distance > row) {
		shape |= SHAPE_PARENT_OUTSIDE;
		put(&at[COLUMN_RARE], call->parent_distance);
	}
	put(&at[COLUMN_FUNCTION], call->function_id);
	put(&at[COLUMN_SHAPE], zigzag((int64_t)call->depth - before->depth) << SHAPE_BITS | shape);
	put(&at[COLUMN_START_INSTRUCTION], call->start_instruction - before->start_instruction);
	put(&at[COLUMN_INSTRUCTIONS], call->instructions);
	put(&at[COLUMN_START], (uint64_t)call->start_ns - (uint64_t)before->start_ns);
	put(&at[COLUMN_DURATION], (uint64_t)call->duration_ns);
}

static GBytes *pack_data(const struct call *calls, size_t count)
{
	const size_t header_room = (size_t)N_COLUMNS * MAX_VARINT;
	g_autofree uint8_t *buffer = g_malloc(MAX_SIZE(count));
	uint8_t *start[N_COLUMNS], *at[N_COLUMNS], *end = buffer;
	static const struct call nothing;

	for (size_t column = 0; column < N_COLUMNS; column++)
		start[column] = at[column] = buffer + header_room + column * count * MAX_VARINT;
	for (size_t row = 0; row < count; row++)
		pack_call(at, &calls[row], row ? &calls[row - 1] : &nothing, row);
	for (size_t column = 0; column < N_COLUMNS; column++)
		put(&end, (uint64_t)(at[column] - start[column]));
	for (size_t column = 0; column < N_COLUMNS; column++) {
		size_t size = (size_t)(at[column] - start[column]);

		memmove(end, start[column], size);
		end += size;
	}
	return compress(buffer, (size_t)(end - buffer));
}

static int compare_summaries(const void *a, const void *b)
{
	const struct call_summary *x = a, *y = b;

	return (x->function_id > y->function_id) - (x->function_id < y->function_id);
}

static inline void summary_raise(struct call_summary *summary, int64_t duration_ns,
				 uint64_t instructions)
{
	summary->max_duration_ns = MAX(summary->max_duration_ns, duration_ns);
	summary->max_instructions = MAX(summary->max_instructions, instructions);
}

/* Fill @summaries, which has room for @count, and return how many there are. */
static size_t summarise(const struct call *calls, size_t count, struct call_summary *summaries)
{
	const size_t mask = ((size_t)2 << g_bit_storage(count)) - 1;
	g_autofree uint16_t *slots =
		g_new0(uint16_t, mask + 1); /* an index into summaries, plus 1 */
	uint16_t used = 0;

	for (const struct call *call = calls; call < calls + count; call++) {
		size_t slot = call->function_id & mask;

		while (slots[slot] && summaries[slots[slot] - 1].function_id != call->function_id)
			slot = (slot + 1) & mask;
		if (!slots[slot]) {
			summaries[used] = (struct call_summary){ .function_id = call->function_id };
			slots[slot] = ++used;
		}
		summaries[slots[slot] - 1].calls++;
		summary_raise(&summaries[slots[slot] - 1], call->duration_ns, call->instructions);
	}
	qsort(summaries, used, sizeof(*summaries), compare_summaries);
	return used;
}

static GBytes *pack_summary(const struct call *calls, size_t count)
{
	g_autofree struct call_summary *summaries = g_new(struct call_summary, count);
	size_t used = summarise(calls, count, summaries);
	g_autofree uint8_t *buffer = g_malloc(MAX_SIZE(used));
	uint8_t *at = buffer;

	for (size_t i = 0; i < used; i++) {
		put(&at, summaries[i].function_id - (i ? summaries[i - 1].function_id : 0));
		put(&at, summaries[i].calls);
		put(&at, (uint64_t)summaries[i].max_duration_ns);
		put(&at, summaries[i].max_instructions);
	}
	return compress(buffer, (size_t)(at - buffer));
}

void call_chunk_pack(const struct call *calls, size_t count, GBytes **ret_data,
		     GBytes **ret_summary)
{
	g_assert(count > 0 && count <= CALL_CHUNK_ROWS);
	*ret_data = pack_data(calls, count);
	*ret_summary = pack_summary(calls, count);
}

void call_ending_append(GByteArray *endings, const struct call_ending *ending)
{
	uint8_t buffer[MAX_ROW_SIZE], *at = buffer;

	put(&at, ending->row);
	put(&at, ending->function_id);
	put(&at, ending->flags);
	put(&at, (uint64_t)ending->duration_ns);
	put(&at, (uint64_t)ending->on_cpu_ns);
	put(&at, ending->instructions);
	g_byte_array_append(endings, buffer, (unsigned)(at - buffer));
}

void call_graft_append(GByteArray *endings, const struct call_graft *graft)
{
	uint8_t buffer[MAX_ROW_SIZE], *at = buffer;

	put(&at, GRAFT_MARK);
	put(&at, graft->row);
	put(&at, graft->count);
	put(&at, zigzag(graft->rise));
	put(&at, graft->old_parent);
	put(&at, graft->new_parent);
	g_byte_array_append(endings, buffer, (unsigned)(at - buffer));
}

/* Returns false, having read nothing, unless a whole graft is next. */
static bool get_graft(struct chunk_reader *reader, struct call_graft *graft)
{
	struct chunk_reader ahead = *reader;

	if (get(&ahead) != GRAFT_MARK)
		return false;
	graft->row = (uint32_t)get(&ahead);
	graft->count = (uint32_t)get(&ahead);
	graft->rise = (int32_t)unzigzag(get(&ahead));
	graft->old_parent = get(&ahead);
	graft->new_parent = get(&ahead);
	if (!ahead.overrun)
		*reader = ahead;
	return !ahead.overrun;
}

static bool apply_graft(const struct call_graft *graft, struct call *calls, size_t count)
{
	if (graft->row > count || graft->count > count - graft->row)
		return false;
	for (size_t row = graft->row; row < graft->row + graft->count; row++) {
		calls[row].depth = (int32_t)((int64_t)calls[row].depth - graft->rise);
		if (calls[row].parent_distance == row + graft->old_parent)
			calls[row].parent_distance = row + graft->new_parent;
	}
	return true;
}

static bool get_ending(struct chunk_reader *reader, struct call_ending *ending)
{
	ending->row = (uint32_t)get(reader);
	ending->function_id = (uint32_t)get(reader);
	ending->flags = (uint32_t)get(reader);
	ending->duration_ns = (int64_t)get(reader);
	ending->on_cpu_ns = (int64_t)get(reader);
	ending->instructions = get(reader);
	return !reader->overrun;
}

/* The nearest earlier call that is less deep. Amortised O(1), as it passes each call once. */
static inline uint64_t find_parent(const struct call *calls, size_t row)
{
	for (uint64_t distance = 1; distance <= row;) {
		const struct call *earlier = &calls[row - distance];

		if (earlier->depth < calls[row].depth)
			return distance;
		if (!earlier->parent_distance || earlier->parent_distance > row)
			break;
		distance += earlier->parent_distance;
	}
	return 0;
}

/* @latest has the last row at each depth, modulo its size. */
static inline uint64_t recall_parent(const struct call *calls, size_t row, const uint16_t *latest)
{
	const int64_t depth = (int64_t)calls[row].depth - 1;
	const size_t parent = latest[(uint64_t)depth % RECALLED_DEPTHS];

	return G_LIKELY(calls[parent].depth == depth) ? row - parent : find_parent(calls, row);
}

/* A few columns at a time, so that their readers stay in registers. */
static void unpack_pair(struct chunk_reader *starts, struct chunk_reader *lengths,
			struct call *calls, size_t count, bool is_time)
{
	struct chunk_reader start_reader = *starts, length_reader = *lengths;
	uint64_t start = 0;

	for (struct call *call = calls; call < calls + count; call++) {
		uint64_t length = get_short(&length_reader);

		start += get_short(&start_reader);
		if (is_time) {
			call->start_ns = (int64_t)start;
			call->duration_ns = call->on_cpu_ns = (int64_t)length;
		} else {
			call->start_instruction = start;
			call->instructions = length;
		}
	}
	*starts = start_reader;
	*lengths = length_reader;
}

static void unpack_shapes(struct chunk_reader in[N_COLUMNS], int32_t depth, struct call *calls,
			  size_t count)
{
	struct chunk_reader shapes = in[COLUMN_SHAPE], functions = in[COLUMN_FUNCTION];
	struct chunk_reader *rare = &in[COLUMN_RARE];
	uint16_t latest[RECALLED_DEPTHS] = { 0 };
	int32_t cpu = 0;

	for (size_t row = 0; row < count; row++) {
		uint64_t shape = get_short(&shapes);
		struct call *call = &calls[row];

		call->function_id = (uint32_t)get_short(&functions);
		call->depth = depth = (int32_t)(depth + unzigzag(shape >> SHAPE_BITS));
		call->flags = shape & SHAPE_FLAGS ? (uint32_t)get(rare) : 0;
		if (shape & SHAPE_OFF_CPU)
			call->on_cpu_ns = (int64_t)((uint64_t)call->duration_ns - get(rare));
		call->cpu = cpu = shape & SHAPE_NEW_CPU ? (int32_t)unzigzag(get(rare)) : cpu;
		call->parent_distance = shape & SHAPE_PARENT_OUTSIDE
						? get(rare)
						: recall_parent(calls, row, latest);
		if (!depth)
			call->parent_distance = 0;
		latest[(uint32_t)depth % RECALLED_DEPTHS] = (uint16_t)row;
	}
	in[COLUMN_SHAPE] = shapes;
	in[COLUMN_FUNCTION] = functions;
}

static bool split_columns(struct chunk_reader *whole, struct chunk_reader in[N_COLUMNS])
{
	uint64_t sizes[N_COLUMNS];

	for (size_t column = 0; column < N_COLUMNS; column++)
		sizes[column] = get(whole);
	for (size_t column = 0; column < N_COLUMNS; column++) {
		if (sizes[column] > (uint64_t)(whole->end - whole->at))
			return false;
		in[column] = reader_of(whole->at, sizes[column]);
		whole->at += sizes[column];
	}
	return !whole->overrun;
}

static bool unpack_data(struct blob data, int32_t depth_base, struct call *calls, size_t count)
{
	struct chunk_reader whole, in[N_COLUMNS];
	g_autofree uint8_t *bytes = decompress(data, &whole);

	if (!bytes || !split_columns(&whole, in))
		return false;
	unpack_pair(&in[COLUMN_START], &in[COLUMN_DURATION], calls, count, true);
	unpack_pair(&in[COLUMN_START_INSTRUCTION], &in[COLUMN_INSTRUCTIONS], calls, count, false);
	unpack_shapes(in, depth_base, calls, count);
	for (size_t column = 0; column < N_COLUMNS; column++)
		if (in[column].overrun || in[column].at != in[column].end)
			return false;
	return true;
}

static bool fail_damaged(GError **error)
{
	return fail(error, "the session's calls are damaged; `backtrail decode` makes them again");
}

bool call_chunk_unpack(struct blob data, struct blob endings, int32_t depth_base,
		       struct call *calls, size_t count, GError **error)
{
	struct chunk_reader reader = reader_of(endings.data, endings.size);
	struct call_ending ending;
	struct call_graft graft;

	if (!unpack_data(data, depth_base, calls, count))
		return fail_damaged(error);
	while (reader.at != reader.end) {
		if (get_graft(&reader, &graft)) {
			if (!apply_graft(&graft, calls, count))
				return fail_damaged(error);
			continue;
		}
		if (!get_ending(&reader, &ending) || ending.row >= count)
			return fail_damaged(error);
		calls[ending.row].flags = ending.flags;
		calls[ending.row].duration_ns = ending.duration_ns;
		calls[ending.row].on_cpu_ns = ending.on_cpu_ns;
		calls[ending.row].instructions = ending.instructions;
	}
	return true;
}

static bool unpack_summary(struct blob summary, GArray *summaries)
{
	struct chunk_reader reader;
	g_autofree uint8_t *bytes = decompress(summary, &reader);
	struct call_summary entry = { 0 };

	if (!bytes)
		return false;
	while (reader.at != reader.end && !reader.overrun) {
		entry.function_id += (uint32_t)get(&reader);
		entry.calls = (uint32_t)get(&reader);
		entry.max_duration_ns = (int64_t)get(&reader);
		entry.max_instructions = get(&reader);
		g_array_append_val(summaries, entry);
	}
	return !reader.overrun;
}

static bool raise_by_endings(struct blob endings, GArray *summaries)
{
	struct chunk_reader reader = reader_of(endings.data, endings.size);
	struct call_summary wanted;
	struct call_ending ending;
	struct call_graft graft;
	unsigned index;

	while (reader.at != reader.end) {
		if (get_graft(&reader, &graft))
			continue;
		if (!get_ending(&reader, &ending))
			return false;
		wanted.function_id = ending.function_id;
		if (!g_array_binary_search(summaries, &wanted, compare_summaries, &index))
			return false;
		summary_raise(&g_array_index(summaries, struct call_summary, index),
			      ending.duration_ns, ending.instructions);
	}
	return true;
}

GArray *call_chunk_summary(struct blob summary, struct blob endings, GError **error)
{
	g_autoptr(GArray) summaries = g_array_new(false, false, sizeof(struct call_summary));

	if (!unpack_summary(summary, summaries) || !raise_by_endings(endings, summaries)) {
		fail_damaged(error);
		return NULL;
	}
	return g_steal_pointer(&summaries);
}
