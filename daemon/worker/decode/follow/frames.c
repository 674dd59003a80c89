#include "daemon/worker/decode/follow/frames.h"

#include <string.h>

#define NO_SOURCE 0
#define DSTREAM_BLOCK 512
#define DSTREAM_TRACE 504

static const uint8_t full_sync[] = { 0xff, 0xff, 0xff, 0x7f };
static const uint8_t half_sync[] = { 0xff, 0x7f };

static void deliver(const struct deframer *deframer, const uint8_t *bytes, size_t size)
{
	if (size && deframer->id != NO_SOURCE && deframer->out[deframer->id])
		g_byte_array_append(deframer->out[deframer->id], bytes, (unsigned)size);
}

/* An even byte is an id if its low bit is set. The last byte has a bit for each even one: the low
 * bit of data, or, for an id, that the next byte still belongs to the old source.
 */
static void unpack_frame(struct deframer *deframer, const uint8_t frame[FRAME_SIZE])
{
	uint8_t data[FRAME_SIZE];
	size_t size = 0;

	for (int i = 0; i < FRAME_SIZE; i += 2) {
		bool extra = frame[FRAME_SIZE - 1] >> (i / 2) & 1, has_odd = i < FRAME_SIZE - 2;

		if (!(frame[i] & 1)) {
			data[size++] = frame[i] | extra;
		} else {
			if (extra && has_odd)
				data[size++] = frame[i + 1];
			deliver(deframer, data, size);
			size = 0;
			deframer->id = frame[i] >> 1;
			has_odd = has_odd && !extra;
		}
		if (has_odd)
			data[size++] = frame[i + 1];
	}
	deliver(deframer, data, size);
}

/* The ETR driver marks lost trace with a frame of four FSYNCs. */
static void feed_memory(struct deframer *deframer, const uint8_t *bytes, size_t size)
{
	for (size_t at = 0; at + FRAME_SIZE <= size; at += FRAME_SIZE) {
		if (memcmp(bytes + at, full_sync, sizeof(full_sync)) == 0) {
			deframer->id = NO_SOURCE;
			deframer->on_barrier(deframer->context);
		} else {
			unpack_frame(deframer, bytes + at);
		}
	}
}

/* 0xff is never an even byte of a frame, so syncs stand out: FSYNC is ff ff, then an HSYNC. */
static void feed_port(struct deframer *deframer, const uint8_t *bytes, size_t size)
{
	for (size_t at = 0; at + 2 <= size; at += 2) {
		if (memcmp(bytes + at, full_sync, 2) == 0) {
			deframer->aligned = true;
			deframer->filled = 0;
		} else if (deframer->aligned && memcmp(bytes + at, half_sync, 2) != 0) {
			memcpy(deframer->frame + deframer->filled, bytes + at, 2);
			deframer->filled = (deframer->filled + 2) % FRAME_SIZE;
			if (!deframer->filled)
				unpack_frame(deframer, deframer->frame);
		}
	}
}

void deframer_feed(struct deframer *deframer, const uint8_t *bytes, size_t size)
{
	if (deframer->framing == RAW_PORT)
		feed_port(deframer, bytes, size);
	else if (deframer->framing == RAW_DSTREAM)
		for (size_t at = 0; at < size; at += DSTREAM_BLOCK)
			feed_port(deframer, bytes + at, MIN(DSTREAM_TRACE, size - at));
	else
		feed_memory(deframer, bytes, size);
}
