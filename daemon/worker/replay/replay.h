/* Decoding a session again, for views and exports that need single ranges or packets. ID.db keeps
 * none. A replay gives exactly the ranges that the session was made from.
 */
#pragma once

#include "common/store/store.h"
#include "daemon/worker/model/range.h"

struct raw_input;
struct replay;

struct replay_packet {
	int64_t stream;
	uint64_t offset; /* among the stream's own bytes, without frames */
	const uint8_t *bytes;
	size_t size;
	const void *packet; /* OpenCSD's ocsd_etmv4_i_pkt */
};

/* Callbacks return false to stop, which is no failure. */
typedef bool replay_range_fn(void *context, const struct replay_range *range);
typedef bool replay_packet_fn(void *context, const struct replay_packet *packet);

struct replay *replay_open(const struct store *store, int64_t id, GError **error);
void replay_free(struct replay *replay);
DEFINE_AUTO(replay)

/* ID.raw, as the decode saw it. */
struct raw_input *replay_input(const struct replay *replay);

/* The row @id of `images`; NULL if its bytes are not available. */
const struct replay_image *replay_image(struct replay *replay, int64_t id);

/* One stream's ranges or packets in order; with @stream 0, each stream's in turn. */
bool replay_stream(struct replay *replay, int64_t stream, replay_range_fn *take, void *context,
		   GError **error);
bool replay_packets(struct replay *replay, int64_t stream, replay_packet_fn *take, void *context,
		    GError **error);

/* The ranges of a row of `threads` that hold its instructions [@from, @until), in order. Only the
 * trace around them is decoded.
 */
bool replay_thread(struct replay *replay, int64_t thread_id, uint64_t from, uint64_t until,
		   replay_range_fn *take, void *context, GError **error);
