/* Undoes the CoreSight formatter, which packs the bytes of several trace units into frames.
 * OpenCSD can too, but only on the way into a decoder, where a run can no longer be split.
 */
#pragma once

#include "common/store/raw.h"

#define FRAME_SIZE 16
#define N_TRACE_IDS 128

struct deframer {
	enum raw_framing framing;
	GByteArray *out[N_TRACE_IDS]; /* where each id's bytes go; NULL drops them */
	void (*on_barrier)(void *context);
	void *context;

	uint8_t id;
	uint8_t frame[FRAME_SIZE];
	size_t filled;
	bool aligned;
};

/* Feed a run in order. Only its last part may be other than a multiple of 512 bytes. */
void deframer_feed(struct deframer *deframer, const uint8_t *bytes, size_t size);
