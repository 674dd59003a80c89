/* A chunk of calls. The input has the columns before compression, or no mutation would pass the
 * checksum: options, count, depth, the sizes of endings and summary, those two, and the data.
 */
#include "common/store/call_chunk.h"

#include <zstd.h>

#include "common/session/calls.h"
#include "tests/fuzz/target.h"

enum option { ALREADY_COMPRESSED = 1 };

static struct blob blob_of(GBytes *bytes)
{
	return (struct blob){ g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes) };
}

static GBytes *compress(struct input input, uint64_t options)
{
	size_t size = ZSTD_compressBound(input.size);
	g_autofree void *packed = g_malloc(size);

	if (options & ALREADY_COMPRESSED)
		return g_bytes_new(input.bytes, input.size);
	return g_bytes_new(packed, ZSTD_compress(packed, size, input.bytes, input.size, 1));
}

/* Whatever was accepted is packed again, and must come back the same. */
static void check_round_trip(const struct call *calls, size_t count)
{
	g_autofree struct call *back = g_new(struct call, count);
	g_autoptr(GBytes) data = NULL, summary = NULL;
	g_autoptr(GArray) summaries = NULL;
	const struct blob none = { 0 };

	call_chunk_pack(calls, count, &data, &summary);
	summaries = call_chunk_summary(blob_of(summary), none, NULL);
	g_assert_true(summaries && call_chunk_unpack(blob_of(data), none, 0, back, count, NULL));
	for (size_t i = 0; i < count; i++) {
		g_assert_cmpint(call_parent((int64_t)i + 1, &calls[i]), <=, (int64_t)i);
		g_assert_cmpint(call_end(&back[i]), ==, call_end(&calls[i]));
		g_assert_cmpint(back[i].on_cpu_ns, ==, calls[i].on_cpu_ns);
		g_assert_cmpuint(back[i].instructions, ==, calls[i].instructions);
		g_assert_cmpint(back[i].depth, ==, calls[i].depth);
	}
}

void fuzz_call_chunk(struct input input)
{
	uint64_t options = input_number(&input, 1);
	size_t count = input_number(&input, 2) % CALL_CHUNK_ROWS + 1;
	int32_t depth_base = (int32_t)input_number(&input, 4);
	size_t endings_size = input_number(&input, 1), summary_size = input_number(&input, 1);
	struct input late = input_take(&input, endings_size);
	g_autoptr(GBytes) endings = g_bytes_new(late.bytes, late.size);
	g_autoptr(GBytes) summary = compress(input_take(&input, summary_size), options);
	g_autoptr(GBytes) data = compress(input, options);
	UNUSED g_autoptr(GArray) summaries =
		call_chunk_summary(blob_of(summary), blob_of(endings), NULL);
	g_autofree struct call *calls = g_new(struct call, count);

	if (call_chunk_unpack(blob_of(data), blob_of(endings), depth_base, calls, count, NULL))
		check_round_trip(calls, count);
}
