/* The process's samples and waits. */
#include <string.h>
#include <zstd.h>

#include "common/base/sql_row.h"
#include "common/perf/wait_format.h"
#include "daemon/worker/decode/unwind/stack_rows.h"
#include "daemon/worker/export/excerpt/excerpt.h"

#define COMPRESSION_LEVEL 3
#define WORD sizeof(uint64_t)

struct chunk_output {
	const struct excerpt *excerpt;
	const char *table;
	size_t prefix_size;
	struct unwinder *unwinder;
	GArray *frames;
	GByteArray *bytes;
	int cpu; /* -1 for waits */
};

static bool flush(struct chunk_output *output, GError **error)
{
	const size_t room = ZSTD_compressBound(output->bytes->len);
	g_autofree void *packed = g_malloc(room);
	const struct sql_value data =
		column_blob("data", packed,
			    ZSTD_compress(packed, room, output->bytes->data, output->bytes->len,
					  COMPRESSION_LEVEL));
	sqlite3 *bundle = output->excerpt->bundle;

	if (!output->bytes->len)
		return true;
	if (ZSTD_isError(data.size))
		out_of_memory();
	g_byte_array_set_size(output->bytes, 0);
	return output->prefix_size ? sql_add_row(bundle, output->table, error, data)
				   : sql_add_row(bundle, output->table, error, data,
						 column_id("cpu", output->cpu));
}

/* Only the kernel's frames tell when the user's must not be used, as within an exec. */
static bool has_usable_frames(struct chunk_output *output, const struct stored_sample *sample)
{
	const struct history_thread *thread = history_find_thread(
		output->excerpt->input->history, sample->tid, sample->at_ns, sample->at_ns);

	unwind(output->unwinder, sample, thread, output->frames);
	return output->frames->len &&
	       !g_array_index(output->frames, struct unwound_frame, output->frames->len - 1).kernel;
}

/* One frame stands for the kernel's, or its time would count as the caller's own. A wait's system
 * call does that where it is known.
 */
static void append_without_kernel(struct chunk_output *output, const struct stored_sample *sample,
				  bool names_call)
{
	static const uint64_t stand_in = EXCERPT_KERNEL_ADDRESS;
	const uint64_t *user = (const uint64_t *)(sample + 1) + sample->kernel_frames;
	struct stored_sample head = *sample;

	head.kernel_frames = !names_call;
	if (!has_usable_frames(output, sample))
		head.user_frames = head.stack_words = 0;
	g_byte_array_append(output->bytes, (const void *)&head, sizeof(head));
	g_byte_array_append(output->bytes, (const void *)&stand_in, head.kernel_frames * WORD);
	g_byte_array_append(output->bytes, (const void *)user,
			    ((unsigned)head.user_frames + head.stack_words) * WORD);
}

static bool take_record(void *context, void *record, sqlite3_stmt *row, GError **error)
{
	struct chunk_output *output = context;
	struct stored_wait *wait = output->prefix_size ? record : NULL;
	const struct stored_sample *sample = (void *)((char *)record + output->prefix_size);
	const size_t size = stored_sample_size(sample);
	const int cpu = sql_int(row, 1, -1);

	if (!history_excerpt_has_pid(output->excerpt->history, sample->pid, sample->at_ns))
		return true;
	if ((cpu != output->cpu ||
	     output->bytes->len + output->prefix_size + size > RAW_CHUNK_SIZE) &&
	    !flush(output, error))
		return false;
	output->cpu = cpu;
	if (wait)
		wait->waker_tid =
			excerpt_tid(output->excerpt, wait->waker_tid, sample->at_ns, sample->at_ns);
	g_byte_array_append(output->bytes, record, (unsigned)output->prefix_size);
	if (output->excerpt->has_kernel || !sample->kernel_frames)
		g_byte_array_append(output->bytes, (const void *)sample, (unsigned)size);
	else
		append_without_kernel(output, sample, wait && *wait->system_call);
	return true;
}

static bool write_chunks(struct chunk_output *output, const char *what, const char *query,
			 GError **error)
{
	return stack_chunks_read(output->excerpt->input->raw,
				 (struct stack_chunks){ what, query, output->prefix_size,
							take_record, output },
				 error) &&
	       flush(output, error);
}

bool excerpt_write_samples(const struct excerpt *excerpt, GError **error)
{
	g_autoptr(sqlite3_stmt) machine = sql_query(excerpt->input->raw, error,
						    "SELECT machine = 'aarch64' FROM sampling", "");
	AUTO(unwinder)
	struct unwinder *unwinder = unwinder_new(excerpt->input, machine && sql_next(machine) &&
									 sql_int(machine, 0, 0));
	g_autoptr(GArray) frames = g_array_new(false, false, sizeof(struct unwound_frame));
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	struct chunk_output samples = { excerpt, "sample_chunks", 0, unwinder, frames, bytes, -1 };
	struct chunk_output waits = { excerpt,	"wait_chunks", WAIT_PREFIX_SIZE,
				      unwinder, frames,	       bytes,
				      -1 };

	return machine &&
	       write_chunks(&samples, "samples", "SELECT data, cpu FROM sample_chunks", error) &&
	       write_chunks(&waits, "waits", "SELECT data, NULL FROM wait_chunks", error);
}
