#include "daemon/capture/samples/packer.h"

#include <string.h>
#include <zstd.h>

#define COMPRESSION_LEVEL 1

static struct thread *packer;
static ZSTD_CCtx *compressor;

bool packer_start(GError **error)
{
	compressor = allocated(ZSTD_createCCtx());
	ZSTD_CCtx_setParameter(compressor, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
	ZSTD_CCtx_setParameter(compressor, ZSTD_c_checksumFlag, 1);
	packer = thread_new("packer", error);
	return packer;
}

void packer_stop(void)
{
	g_clear_pointer(&packer, thread_free);
	ZSTD_freeCCtx(g_steal_pointer(&compressor));
}

struct thread *packer_thread(void)
{
	return packer;
}

static void do_nothing(UNUSED void *context)
{
}

void packer_await(void)
{
	thread_call(packer, do_nothing, NULL);
}

static void unref_array(void *array)
{
	g_array_unref(array);
}

void packer_unref(GArray *array)
{
	thread_run(packer, unref_array, NULL, array);
}

static void drop_oldest(struct chunk_log *log)
{
	struct packed_chunk *chunk = g_queue_pop_head(&log->chunks);

	log->size -= sizeof(*chunk) + chunk->size;
	log->dropped_until_ns = MAX(log->dropped_until_ns, chunk->until_ns);
	g_atomic_rc_box_release(chunk);
}

void chunk_log_add(struct chunk_log *log, const struct packed_chunk *like, GByteArray *records)
{
	const size_t room = ZSTD_compressBound(records->len);
	g_autofree void *packed = g_malloc(room);
	struct packed_chunk chunk = *like, *added;

	chunk.size = records->len
			     ? ZSTD_compress2(compressor, packed, room, records->data, records->len)
			     : 0;
	if (ZSTD_isError(chunk.size))
		out_of_memory();
	g_byte_array_set_size(records, 0);
	added = g_atomic_rc_box_alloc(sizeof(chunk) + chunk.size);
	*added = chunk;
	memcpy(added->bytes, packed, chunk.size);
	g_queue_push_tail(&log->chunks, added);
	log->size += sizeof(chunk) + chunk.size;
	while (log->size > log->max_size)
		drop_oldest(log);
}

void chunk_log_expire(struct chunk_log *log, int64_t now_ns)
{
	while (log->chunks.head &&
	       ((struct packed_chunk *)log->chunks.head->data)->until_ns < now_ns - RECENT_NS)
		drop_oldest(log);
}

void chunk_log_clear(struct chunk_log *log)
{
	while (log->chunks.head)
		drop_oldest(log);
}

GPtrArray *chunk_log_share(const struct chunk_log *log)
{
	GPtrArray *chunks = g_ptr_array_new_full(log->chunks.length, g_atomic_rc_box_release);

	for (const GList *link = log->chunks.head; link; link = link->next)
		g_ptr_array_add(chunks, g_atomic_rc_box_acquire(link->data));
	return chunks;
}
