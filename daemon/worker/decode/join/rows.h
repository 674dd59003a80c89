/* A thread's rows of `calls`, from their entry to the chunks of ID.db.
 *
 * The rows come in segments, each one tree with its root first. A return from the root reveals a
 * caller that was entered before the segment began. It has to be numbered before all the rest, and
 * makes them deeper, so such rows are kept aside until the segment ends. Full chunks are packed at
 * once; only their number and depth are settled later, and after a wrap the parents of their
 * outermost calls.
 */
#pragma once

#include "common/base/pool.h"
#include "common/base/sql.h"
#include "common/store/call_chunk.h"

/* Packs and stores the chunks of all threads. */
struct chunk_writer;

struct chunk_writer *chunk_writer_new(sqlite3 *db, struct pool *pool);
void chunk_writer_free(struct chunk_writer *writer);
/* Wait for all chunks. Fails if any could not be stored. */
bool chunk_writer_finish(struct chunk_writer *writer, GError **error);
/* Have threads, taken together, more unpacked rows than they should? */
bool chunk_writer_is_crowded(const struct chunk_writer *writer);

struct rows {
	struct chunk_writer *writer;
	struct call *buffer;
	size_t buffered, room, first_room;
	int64_t packed; /* the number of buffer[0] */
	int64_t segment_start;
	GArray *revealed; /* struct call, innermost first */
	GArray *chunks;
};

void rows_init(struct rows *rows, struct chunk_writer *writer);
void rows_clear(struct rows *rows);
void rows_make_room(struct rows *rows);

/* Rows are numbered from 0, leaving out those that the open segment has revealed. These have
 * negative numbers.
 */
static inline int64_t rows_next(const struct rows *rows)
{
	return rows->packed + (int64_t)rows->buffered;
}

/* The row numbered rows_next(), to be filled. */
static inline struct call *rows_add(struct rows *rows)
{
	if (G_UNLIKELY(rows->buffered == rows->room))
		rows_make_room(rows);
	return &rows->buffer[rows->buffered++];
}

/* The parent_distance of the next row. */
static inline uint64_t rows_distance(const struct rows *rows, int64_t parent)
{
	return (uint64_t)(rows_next(rows) - (parent < 0 ? rows->segment_start + parent : parent));
}

/* Add a caller of the whole segment so far, and return its number. */
int64_t rows_reveal(struct rows *rows, const struct call *call);

void rows_end_elsewhere(struct rows *rows, int64_t number, struct call_ending *ending,
			int64_t until_ns, uint64_t until_instruction);

/* Every row of the segment has ended. Returns how many callers it revealed. */
int64_t rows_end_segment(struct rows *rows);

/* The same, but its first @count revealed callers are all that it gets. They are called by the
 * earlier row @parent, and the outermost has @depth.
 */
void rows_end_segment_under(struct rows *rows, size_t count, int64_t parent, int32_t depth);

/* The open segment's rows from @first to before @end lie under its revealed caller @old_parent,
 * which is dropped. They go under row @new_parent, and @rise. All rows must have been flushed.
 */
void rows_graft(struct rows *rows, int64_t first, int64_t end, int64_t old_parent,
		int64_t new_parent, int32_t rise);

/* Put a chain of @count callers, outermost first, above all rows from @first on. That is where a
 * chunk starts, and all rows have ended and been flushed.
 */
void rows_prepend(struct rows *rows, int64_t first, const struct call *callers, size_t count);

/* Pack what is buffered, to free its memory. */
void rows_flush(struct rows *rows);

/* The thread's turn has ended: flush, if memory is getting short and enough is buffered. */
void rows_rest(struct rows *rows);

/* Write the thread's rows of call_chunks, once all are flushed. */
bool rows_write(const struct rows *rows, int64_t thread_id, int64_t first_id, GError **error);
