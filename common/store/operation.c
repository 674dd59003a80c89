/* A chunk is one zstd frame: each of an operation's six words as a column, with times as steps. */
#include "common/store/operation.h"

#include <string.h>
#include <zstd.h>

#define WORDS 6
#define COMPRESSION_LEVEL (-1)
#define CHUNK_BYTES (OPERATIONS_PER_CHUNK * sizeof(struct operation))

G_STATIC_ASSERT(sizeof(struct operation) == WORDS * sizeof(uint64_t));

#define N_SOURCES 19
#define PEER(name)         \
	{                  \
		name, true \
	}

static const struct data_origin neoverse[N_SOURCES] = {
	[0] = { "L1" },
	[8] = { "L2" },
	[9] = PEER("peer core"),
	[10] = PEER("own cluster"),
	[11] = { "system cache" },
	[12] = PEER("peer cluster"),
	[13] = PEER("other chip"),
	[14] = { "DRAM" },
};

static const struct data_origin ampere_one[N_SOURCES] = {
	[0] = PEER("peer core"), [3] = { "system cache" }, [5] = PEER("other chip"),
	[7] = { "DRAM" },	 [8] = { "L1" },	   [9] = { "L2" },
};

static const struct data_origin *origins_of(int64_t midr)
{
	switch (midr & 0xff00fff0) {
	case 0x4100d0c0: /* N1 */
	case 0x4100d400: /* V1 */
	case 0x4100d490: /* N2 */
	case 0x4100d4f0: /* V2 */
	case 0x4100d840: /* V3 */
		return neoverse;
	case 0xc000ac40:
		return ampere_one;
	default:
		return NULL;
	}
}

bool cpu_tells_peers(int64_t midr)
{
	return origins_of(midr);
}

static struct data_origin origin_by_events(uint64_t events)
{
	if (events & EVENT_SNOOPED)
		return (struct data_origin)PEER("peer core");
	return (struct data_origin){ events & EVENT_REMOTE		? "other socket"
				     : events & EVENT_LAST_LEVEL_MISS	? "beyond the last level"
				     : events & EVENT_LAST_LEVEL_ACCESS ? "last level"
				     : events & EVENT_L1_REFILL		? "beyond L1"
				     : events & EVENT_L1_ACCESS		? "L1"
									: NULL,
				     false };
}

struct data_origin operation_origin(const struct operation *operation, int64_t midr)
{
	const struct data_origin *origins = origins_of(midr);
	struct data_origin origin = origin_by_events(operation->events);
	char text[64];

	if (!(operation->flags & OPERATION_HAS_SOURCE))
		return origin;
	if (origins && operation->source < N_SOURCES && origins[operation->source].name)
		return origins[operation->source];
	snprintf(text, sizeof(text), "%s (source %u)", origin.name ?: "unknown", operation->source);
	origin.name = g_intern_string(text);
	return origin;
}

const char *operation_kind_name(unsigned kind)
{
	static const char *const names[] = { "other", "load", "store", "branch" };

	return names[kind < G_N_ELEMENTS(names) ? kind : OPERATION_OTHER];
}

GBytes *operations_pack(const struct operation *operations, size_t count)
{
	const size_t size = count * sizeof(*operations), room = ZSTD_compressBound(size);
	g_autofree uint64_t *columns = g_malloc(size);
	ZSTD_CCtx *zstd = allocated(ZSTD_createCCtx());
	void *packed = g_malloc(room);
	uint64_t words[WORDS], before = 0;
	size_t used;

	for (size_t row = 0; row < count; row++) {
		memcpy(words, &operations[row], sizeof(words));
		for (size_t word = 0; word < WORDS; word++)
			columns[word * count + row] = words[word];
		columns[row] -= before;
		before = words[0];
	}
	ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
	ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
	used = ZSTD_compress2(zstd, packed, room, columns, size);
	ZSTD_freeCCtx(zstd);
	if (ZSTD_isError(used))
		out_of_memory();
	return g_bytes_new_take(packed, used);
}

size_t operations_unpack(const void *bytes, size_t size,
			 struct operation ret_operations[OPERATIONS_PER_CHUNK], GError **error)
{
	g_autofree uint64_t *columns = g_malloc(CHUNK_BYTES);
	const size_t unpacked = ZSTD_decompress(columns, CHUNK_BYTES, bytes, size);
	const size_t count = unpacked / sizeof(struct operation);
	uint64_t words[WORDS], before = 0;

	if (ZSTD_isError(unpacked) || !count || unpacked % sizeof(struct operation))
		return fail(error, "a chunk of operations is damaged");
	for (size_t row = 0; row < count; row++) {
		for (size_t word = 0; word < WORDS; word++)
			words[word] = columns[word * count + row];
		before = words[0] += before;
		memcpy(&ret_operations[row], words, sizeof(words));
	}
	return count;
}
