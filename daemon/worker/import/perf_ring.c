#include "daemon/worker/import/perf_ring.h"

#include <string.h>

#include "daemon/worker/formats/scratch.h"

#define ETE_IGNORE 0x70
#define PEEK_SIZE 256

static const struct aux_piece *piece_at(const GArray *pieces, unsigned index)
{
	return &g_array_index(pieces, struct aux_piece, index);
}

static uint64_t end_of(const struct aux_piece *piece)
{
	return piece->start + piece->size;
}

static int compare_pieces(const void *a, const void *b)
{
	const struct aux_piece *x = a, *y = b;

	return (x->start > y->start) - (x->start < y->start);
}

/* Where two overlap the later one wins, since the earlier may end in the file's own padding. */
void perf_ring_tidy(GArray *pieces)
{
	struct aux_piece *piece = (struct aux_piece *)pieces->data;
	unsigned kept = 0;

	g_array_sort(pieces, compare_pieces);
	for (unsigned i = 0; i < pieces->len; i++) {
		struct aux_piece *last = kept ? &piece[kept - 1] : NULL;

		if (!piece[i].size || (last && end_of(&piece[i]) < end_of(last)))
			continue;
		if (last && piece[i].start == last->start)
			kept--;
		else if (last)
			last->size = MIN(last->size, piece[i].start - last->start);
		piece[kept++] = piece[i];
	}
	g_array_set_size(pieces, kept);
}

/* The index of the first piece that ends after @position. */
static unsigned search(const GArray *pieces, uint64_t position)
{
	unsigned low = 0, high = pieces->len;

	while (low < high) {
		unsigned middle = low + (high - low) / 2;

		if (end_of(piece_at(pieces, middle)) <= position)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

bool perf_ring_find(const GArray *pieces, struct stretch within, struct stretch *ret_held)
{
	unsigned i = search(pieces, within.start);
	uint64_t end;

	if (i == pieces->len)
		return false;
	ret_held->start = MAX(within.start, piece_at(pieces, i)->start);
	end = end_of(piece_at(pieces, i));
	while (end < within.end && ++i < pieces->len && piece_at(pieces, i)->start == end)
		end = end_of(piece_at(pieces, i));
	ret_held->end = MIN(end, within.end);
	return ret_held->start < ret_held->end;
}

/* Take from the front of @held what lies in one piece, up to @limit bytes. */
static struct aux_piece take_front(const GArray *pieces, struct stretch *held, uint64_t limit)
{
	struct aux_piece part = *piece_at(pieces, search(pieces, held->start));

	part.file_offset += held->start - part.start;
	part.size = MIN(MIN(end_of(&part), held->end) - held->start, limit);
	held->start += part.size;
	return part;
}

bool perf_ring_starts_with(const GArray *pieces, struct stretch held, const uint8_t *bytes,
			   size_t size)
{
	struct aux_piece part = take_front(pieces, &held, MIN(size, PEEK_SIZE));
	uint8_t front[PEEK_SIZE];

	return part.size == size && read_at(part.fd, front, size, part.file_offset, NULL) &&
	       memcmp(front, bytes, size) == 0;
}

bool perf_ring_is_padding(const GArray *pieces, struct stretch held)
{
	while (held.start < held.end) {
		struct aux_piece part = take_front(pieces, &held, PEEK_SIZE);
		uint8_t bytes[PEEK_SIZE];

		if (!read_at(part.fd, bytes, part.size, part.file_offset, NULL))
			return false;
		for (size_t i = 0; i < part.size; i++)
			if (bytes[i] != 0 && bytes[i] != ETE_IGNORE)
				return false;
	}
	return true;
}

bool perf_ring_copy(const GArray *pieces, struct stretch held, struct run_writer *writer,
		    GError **error)
{
	while (held.start < held.end) {
		struct aux_piece part = take_front(pieces, &held, UINT64_MAX);

		if (!run_writer_copy(writer, part.fd, part.file_offset, part.size, error))
			return false;
	}
	return true;
}
