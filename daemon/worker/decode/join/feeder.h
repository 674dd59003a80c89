/* The first pass: turns all pieces into events, on the pool's threads, a little ahead of the join.
 */
#pragma once

#include "common/base/pool.h"
#include "daemon/worker/decode/join/events.h"
#include "daemon/worker/decode/raw_input.h"

struct feeder;

struct fed_piece {
	const struct piece *piece;
	struct events events;
};

struct feeder *feeder_new(const struct raw_input *source, enum engine engine, struct pool *pool);
void feeder_free(struct feeder *feeder);

/* The piece that starts next, or NULL after the last. */
const struct piece *feeder_peek(const struct feeder *feeder);
/* Its events, to be given back with feeder_release(). */
struct fed_piece *feeder_take(struct feeder *feeder, GError **error);
/* A piece that was taken and released, once more. */
struct fed_piece *feeder_take_again(struct feeder *feeder, const struct piece *piece,
				    GError **error);
void feeder_release(struct fed_piece *fed);

/* The share of the trace that has been taken, in percent. */
unsigned feeder_progress(const struct feeder *feeder);

/* The order of pieces, and of slices that start at one time. */
int piece_compare_place(const struct piece *a, const struct piece *b);
