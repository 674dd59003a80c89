/* Writes the packets that ETE and ETMv4 share, for A64 code without speculation. Addresses and
 * timestamps are compressed only against what it has written itself.
 */
#pragma once

#include "daemon/worker/decode/follow/packets.h"

struct trace_encoder {
	const struct stream *stream;
	GByteArray *bytes;
	size_t since_sync; /* bytes */
	bool has_address, has_time;
	uint64_t address, ticks;
};

/* @packet is of any type but PACKET_CONTEXT. A loss must be followed by a PACKET_SYNC. */
void trace_encode(struct trace_encoder *encoder, const struct packet *packet);
/* @tid is -1 for none. */
void trace_encode_context(struct trace_encoder *encoder, unsigned level, int tid);
/* At the start of a run: a byte that cannot be decoded. */
void trace_encode_unsynced(struct trace_encoder *encoder);
