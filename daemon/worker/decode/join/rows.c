#include "daemon/worker/decode/join/rows.h"

#include <string.h>

#include "common/base/sql_row.h"
#include "daemon/worker/decode/join/rare_functions.h"

#define FIRST_ROOM 16
/* Over all threads. Past half of it, a thread's rows are packed as soon as they are worth a chunk.
 */
#define MAX_BUFFERED_BYTES (64 * MIB)
#define WORTH_A_CHUNK 2048

struct open_chunk {
	int64_t first, count, data_id;
	int64_t from_ns, until_ns;
	uint64_t from_instruction, until_instruction;
	int32_t depth_base;
	GByteArray *endings;
};

struct packing {
	struct task task;
	int64_t data_id;
	struct call *calls;
	size_t count;
	GBytes *data, *summary;
};

struct chunk_writer {
	sqlite3 *db;
	struct pool *pool;
	GQueue packings;
	struct rare_functions *rare;
	int64_t last_data_id;
	size_t buffered_bytes;
	GError *error;
};

struct chunk_writer *chunk_writer_new(sqlite3 *db, struct pool *pool)
{
	struct chunk_writer *writer = g_new0(struct chunk_writer, 1);

	writer->db = db;
	writer->pool = pool;
	writer->rare = rare_functions_new();
	return writer;
}

static void pack(struct task *task, UNUSED unsigned worker)
{
	struct packing *packing = (struct packing *)task;

	call_chunk_pack(packing->calls, packing->count, &packing->data, &packing->summary);
	g_free(packing->calls);
}

/* In the order given, so that the file does not depend on the number of threads. */
static void store_until(struct chunk_writer *writer, unsigned outstanding)
{
	while (writer->packings.length > outstanding) {
		struct packing *packing = g_queue_pop_head(&writer->packings);

		pool_wait(writer->pool, &packing->task);
		rare_functions_note(writer->rare, packing->data_id, packing->summary);
		if (!writer->error)
			sql_run(writer->db, &writer->error,
				"INSERT INTO call_data VALUES (?, ?, ?)", "lbb", packing->data_id,
				g_bytes_get_data(packing->summary, NULL),
				g_bytes_get_size(packing->summary),
				g_bytes_get_data(packing->data, NULL),
				g_bytes_get_size(packing->data));
		g_bytes_unref(packing->data);
		g_bytes_unref(packing->summary);
		g_free(packing);
	}
}

bool chunk_writer_finish(struct chunk_writer *writer, GError **error)
{
	store_until(writer, 0);
	if (!writer->error)
		return rare_functions_write(writer->rare, writer->db, writer->last_data_id, error);
	g_propagate_error(error, g_steal_pointer(&writer->error));
	return false;
}

void chunk_writer_free(struct chunk_writer *writer)
{
	store_until(writer, 0);
	g_clear_error(&writer->error);
	rare_functions_free(writer->rare);
	g_free(writer);
}

bool chunk_writer_is_crowded(const struct chunk_writer *writer)
{
	return writer->buffered_bytes > MAX_BUFFERED_BYTES;
}

static void clear_chunk(void *chunk)
{
	g_byte_array_unref(((struct open_chunk *)chunk)->endings);
}

void rows_init(struct rows *rows, struct chunk_writer *writer)
{
	*rows = (struct rows){
		.writer = writer,
		.first_room = FIRST_ROOM,
		.revealed = g_array_new(false, false, sizeof(struct call)),
		.chunks = g_array_new(false, false, sizeof(struct open_chunk)),
	};
	g_array_set_clear_func(rows->chunks, clear_chunk);
}

void rows_clear(struct rows *rows)
{
	g_free(rows->buffer);
	g_array_unref(rows->revealed);
	g_array_unref(rows->chunks);
}

static void widen_chunk(struct open_chunk *chunk, const struct call *call)
{
	if (call->start_ns != NO_TIME) {
		chunk->from_ns = MIN(chunk->from_ns, call->start_ns);
		chunk->until_ns = MAX(chunk->until_ns, time_add(call->start_ns, call->duration_ns));
	}
	chunk->until_instruction =
		MAX(chunk->until_instruction, call->start_instruction + call->instructions);
}

/* Takes @calls. @index keeps the chunks in the order of their rows. */
static void add_chunk(struct rows *rows, unsigned index, int64_t first, struct call *calls,
		      size_t count)
{
	struct chunk_writer *writer = rows->writer;
	struct packing *packing = g_new(struct packing, 1);
	struct open_chunk chunk = {
		.first = first,
		.count = (int64_t)count,
		.data_id = ++writer->last_data_id,
		.from_ns = TIME_MAX,
		.until_ns = TIME_MIN,
		.from_instruction = calls->start_instruction,
		.endings = g_byte_array_new(),
	};

	for (size_t i = 0; i < count; i++)
		widen_chunk(&chunk, &calls[i]);
	g_array_insert_val(rows->chunks, index, chunk);
	*packing = (struct packing){ { .run = pack }, chunk.data_id, calls, count, NULL, NULL };
	g_queue_push_tail(&writer->packings, packing);
	pool_submit(writer->pool, &packing->task);
	store_until(writer, 2 * (pool_size(writer->pool) - 1));
}

static void set_room(struct rows *rows, size_t room)
{
	rows->writer->buffered_bytes += (room - rows->room) * sizeof(struct call);
	rows->room = room;
	rows->buffer = g_renew(struct call, rows->buffer, room);
}

static void pack_first(struct rows *rows, size_t count)
{
	struct call *calls = rows->buffer;

	if (!count)
		return;
	rows->buffer = g_new(struct call, rows->room);
	rows->buffered -= count;
	memcpy(rows->buffer, calls + count, rows->buffered * sizeof(*calls));
	add_chunk(rows, rows->chunks->len, rows->packed, calls, count);
	rows->packed += (int64_t)count;
}

/* A chunk never mixes an open segment with ended ones, since only its numbers may still change. */
static void pack_ended_segments(struct rows *rows)
{
	pack_first(rows, (size_t)MAX(rows->segment_start - rows->packed, 0));
}

void rows_make_room(struct rows *rows)
{
	if (rows->room < CALL_CHUNK_ROWS)
		set_room(rows, rows->room ? 2 * rows->room : rows->first_room);
	else if (rows->segment_start > rows->packed)
		pack_ended_segments(rows);
	else
		pack_first(rows, rows->buffered);
}

void rows_flush(struct rows *rows)
{
	pack_ended_segments(rows);
	pack_first(rows, rows->buffered);
	set_room(rows, 0);
}

void rows_rest(struct rows *rows)
{
	if (rows->writer->buffered_bytes < MAX_BUFFERED_BYTES / 2)
		return;
	rows->first_room = rows->buffered < WORTH_A_CHUNK ? FIRST_ROOM : rows->room;
	if (rows->buffered >= WORTH_A_CHUNK)
		rows_flush(rows);
}

int64_t rows_reveal(struct rows *rows, const struct call *call)
{
	g_array_append_val(rows->revealed, *call);
	return -(int64_t)rows->revealed->len;
}

/* The last chunk that starts at or before row @number. */
static struct open_chunk *chunk_of(const struct rows *rows, int64_t number)
{
	struct open_chunk *chunks = (struct open_chunk *)rows->chunks->data;
	size_t low = 0, high = rows->chunks->len;

	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;

		if (chunks[middle].first <= number)
			low = middle;
		else
			high = middle;
	}
	return &chunks[low];
}

void rows_end_elsewhere(struct rows *rows, int64_t number, struct call_ending *ending,
			int64_t until_ns, uint64_t until_instruction)
{
	struct open_chunk *chunk;
	struct call *call;

	if (number < 0) {
		call = &g_array_index(rows->revealed, struct call, -1 - number);
		call->flags = ending->flags;
		call->duration_ns = ending->duration_ns;
		call->on_cpu_ns = ending->on_cpu_ns;
		call->instructions = ending->instructions;
		return;
	}
	chunk = chunk_of(rows, number);
	ending->row = (uint32_t)(number - chunk->first);
	call_ending_append(chunk->endings, ending);
	chunk->until_ns = MAX(chunk->until_ns, until_ns);
	chunk->until_instruction = MAX(chunk->until_instruction, until_instruction);
}

/* Copy the first @count revealed callers to @calls, outermost first, from @depth inwards. */
static void copy_revealed(const struct rows *rows, struct call *calls, size_t count, int32_t depth)
{
	for (size_t i = 0; i < count; i++) {
		calls[i] = g_array_index(rows->revealed, struct call, count - 1 - i);
		calls[i].depth = depth + (int32_t)i;
		calls[i].parent_distance = 1;
	}
}

static void insert_revealed(struct rows *rows, size_t count)
{
	size_t start = (size_t)(rows->segment_start - rows->packed);

	while (rows->buffered + count > rows->room)
		rows_make_room(rows);
	for (size_t i = rows->buffered; i-- > start;) {
		rows->buffer[i + count] = rows->buffer[i];
		rows->buffer[i + count].depth += (int32_t)count;
	}
	copy_revealed(rows, rows->buffer + start, count, 0);
	rows->buffered += count;
}

/* Put @calls at row @first, and make the chunks from there on deeper by @levels. */
static void insert_chunks(struct rows *rows, int64_t first, const struct call *calls, size_t count,
			  int32_t levels)
{
	unsigned index = rows->chunks->len;

	for (; index > 0; index--) {
		struct open_chunk *chunk =
			&g_array_index(rows->chunks, struct open_chunk, index - 1);

		if (chunk->first < first)
			break;
		chunk->first += (int64_t)count;
		chunk->depth_base += levels;
	}
	for (size_t done = 0; done < count; done += CALL_CHUNK_ROWS) {
		size_t part = MIN(CALL_CHUNK_ROWS, count - done);

		add_chunk(rows, index++, first + (int64_t)done,
			  g_memdup2(calls + done, part * sizeof(*calls)), part);
	}
	rows->packed += (int64_t)count;
}

static void start_segment(struct rows *rows)
{
	g_array_set_size(rows->revealed, 0);
	rows->segment_start = rows_next(rows);
}

void rows_end_segment_under(struct rows *rows, size_t count, int64_t parent, int32_t depth)
{
	g_autofree struct call *calls = g_new(struct call, count);

	rows_flush(rows);
	copy_revealed(rows, calls, count, depth);
	if (count)
		calls->parent_distance = (uint64_t)(rows->segment_start - parent);
	insert_chunks(rows, rows->segment_start, calls, count, depth + (int32_t)count);
	start_segment(rows);
}

int64_t rows_end_segment(struct rows *rows)
{
	size_t count = rows->revealed->len;

	if (count && rows->segment_start >= rows->packed &&
	    rows->buffered + count <= CALL_CHUNK_ROWS)
		insert_revealed(rows, count);
	else if (count)
		rows_end_segment_under(rows, count, rows->segment_start - 1, 0);
	start_segment(rows);
	return (int64_t)count;
}

void rows_graft(struct rows *rows, int64_t first, int64_t end, int64_t old_parent,
		int64_t new_parent, int32_t rise)
{
	while (first < end) {
		const struct open_chunk *chunk = chunk_of(rows, first);
		const struct call_graft graft = {
			.row = (uint32_t)(first - chunk->first),
			.count = (uint32_t)(MIN(end, chunk->first + chunk->count) - first),
			.rise = rise,
			.old_parent = (uint64_t)(chunk->first - rows->segment_start - old_parent),
			.new_parent = (uint64_t)(chunk->first - new_parent),
		};

		call_graft_append(chunk->endings, &graft);
		first += graft.count;
	}
}

void rows_prepend(struct rows *rows, int64_t first, const struct call *callers, size_t count)
{
	g_autofree struct call *calls = g_memdup2(callers, count * sizeof(*calls));

	for (size_t i = 0; i < count; i++) {
		calls[i].depth = (int32_t)i;
		calls[i].parent_distance = 1;
	}
	insert_chunks(rows, first, calls, count, (int32_t)count);
	start_segment(rows);
}

bool rows_write(const struct rows *rows, int64_t thread_id, int64_t first_id, GError **error)
{
	for (unsigned i = 0; i < rows->chunks->len; i++) {
		const struct open_chunk *chunk = &g_array_index(rows->chunks, struct open_chunk, i);

		if (!sql_add_row(rows->writer->db, "call_chunks", error,
				 column_int("first_id", first_id + chunk->first),
				 column_int("calls", chunk->count),
				 column_int("thread_id", thread_id),
				 column_time("from_ns", chunk->from_ns),
				 column_time("until_ns", chunk->until_ns),
				 column_unsigned("from_instruction", chunk->from_instruction),
				 column_unsigned("until_instruction", chunk->until_instruction),
				 column_int("depth_base", chunk->depth_base),
				 column_int("data_id", chunk->data_id),
				 column_blob("endings", chunk->endings->data, chunk->endings->len)))
			return false;
	}
	return true;
}
