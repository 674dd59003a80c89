#include "daemon/worker/export/excerpt/run_output.h"

#include <string.h>

#include "daemon/worker/decode/follow/frames.h"

/* Each frame starts with the source's id, and ends with the low bits of its even bytes. */
#define FRAME_DATA (FRAME_SIZE - 2)
#define LOW_BITS (FRAME_SIZE - 1)
#define ID_CHANGE(id) ((uint8_t)((id) << 1 | 1))

void run_output_clear(struct run_output *output)
{
	g_clear_pointer(&output->bytes, g_byte_array_unref);
	g_clear_pointer(&output->ready, g_byte_array_unref);
}

bool run_output_begin(struct run_output *output, const struct raw_run *run, GError **error)
{
	run_output_clear(output);
	output->bytes = g_byte_array_new();
	output->ready = g_byte_array_new();
	output->id = raw_add_run(output->bundle, run, NULL, 0, 1, error);
	return output->id;
}

/* The rest of a short frame goes to the id 0. An id can only stand in an even byte; where that is
 * taken, it goes before the last byte of data, with a bit that delays it.
 */
static void add_frame(struct run_output *output, const uint8_t *data, unsigned size)
{
	uint8_t frame[FRAME_SIZE] = { ID_CHANGE(output->trace_id) };
	const unsigned change = size == FRAME_DATA ? LOW_BITS : (size + 1) & ~1U;

	memcpy(frame + 1, data, size);
	for (unsigned at = 2; at < change; at += 2) {
		frame[LOW_BITS] |= (uint8_t)((frame[at] & 1) << at / 2);
		frame[at] &= 0xfe;
	}
	if (change == size) {
		frame[change + 1] = frame[change];
		frame[LOW_BITS] |= (uint8_t)(1 << change / 2);
	}
	if (change != LOW_BITS)
		frame[change] = ID_CHANGE(0);
	g_byte_array_append(output->ready, frame, FRAME_SIZE);
}

bool run_output_drain(struct run_output *output, bool ends_run, GError **error)
{
	GByteArray *bytes = output->bytes, *ready = output->ready;
	unsigned size = bytes->len;

	if (output->trace_id < 0) {
		g_byte_array_append(ready, bytes->data, size);
	} else {
		size -= ends_run ? 0 : size % FRAME_DATA;
		for (unsigned at = 0; at < size; at += FRAME_DATA)
			add_frame(output, bytes->data + at, MIN(size - at, FRAME_DATA));
	}
	if (size)
		g_byte_array_remove_range(bytes, 0, size);
	size = ready->len - (ends_run ? 0 : ready->len % (unsigned)RAW_CHUNK_SIZE);
	if (!size)
		return true;
	if (!raw_extend_run(output->bundle, output->id, ready->data, size, 1, error))
		return false;
	g_byte_array_remove_range(ready, 0, size);
	return true;
}
