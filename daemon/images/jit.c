#include "daemon/images/jit.h"

#include "common/history/jitdump.h"
#include "daemon/images/image.h"
#include "daemon/images/jit_memory.h"
#include "daemon/runtime/guarded_call.h"

#define MAX_PERF_MAP_SIZE (64 * MIB)
#define MAX_PERF_MAPS_SIZE (256 * MIB)
#define MAX_PIECES 1024
#define PATIENCE_US (30 * G_USEC_PER_SEC)

/* What was read from one process. */
struct process_code {
	const struct process *process;
	GArray *pieces;
	GBytes *perf_map;
};

struct jit_code {
	GArray *processes;
	GPtrArray *dumps, *notes;
	struct jit_clocks clocks;
	int64_t deadline_us;

	/* What is left. */
	uint64_t budget, perf_map_budget;
	unsigned pieces_left;
	struct jitdump_budget dump_budget;
	bool over_budget;
};

/* A guarded call. */
struct dump_reading {
	struct sideband_file file; /* owns its path */
	struct sighting sighting;
	struct jitdump_source source;
	struct raw_clock counter;
	struct jitdump_budget budget;
	struct jitdump *dump;
	GError *error;
};

static void process_code_clear(void *data)
{
	struct process_code *read = data;

	g_array_unref(read->pieces);
	g_bytes_unref(read->perf_map);
}

void jit_code_free(struct jit_code *code)
{
	if (!code)
		return;
	g_array_unref(code->processes);
	g_ptr_array_unref(code->dumps);
	g_ptr_array_unref(code->notes);
	g_free(code);
}

struct jit_note {
	int pid; /* or -1 */
	char text[];
};

/* Takes @text. */
static void add_note(struct jit_code *code, int pid, char *text)
{
	struct jit_note *note = g_malloc(sizeof(*note) + strlen(text) + 1);

	note->pid = pid;
	g_stpcpy(note->text, text);
	g_ptr_array_add(code->notes, note);
	g_free(text);
}

static bool try_reading(struct jit_code *code, const char *what, const struct process *process,
			struct guarded_call call)
{
	g_autofree char *subject = g_strdup_printf("%s of process %d", what, process->pid);

	call.subject = subject;
	call.deadline_us = code->deadline_us;
	if (guarded_call_run(call))
		return true;
	add_note(code, process->pid,
		 g_strdup_printf(
			 "The %s could not be read in time; a filesystem may not be answering.",
			 subject));
	return false;
}

static int running_tid(const struct process *process)
{
	const struct life *life = process->running.head ? process->running.head->data : NULL;

	return life ? life->thread.tid : process->pid;
}

static GBytes *read_perf_map(struct jit_code *code, const struct process *process)
{
	struct perf_map *map = g_new0(struct perf_map, 1);
	GBytes *bytes;

	map->tid = running_tid(process);
	map->max_size = MIN(code->perf_map_budget, MAX_PERF_MAP_SIZE);
	if (!try_reading(code, "perf map", process,
			 (struct guarded_call){ perf_map_read, perf_map_free, .context = map }))
		return NULL;
	if (map->cut)
		add_note(
			code, process->pid,
			g_strdup_printf(
				"The perf map of process %d was not read to its end: the limits are %zu MiB for one, and %zu MiB for all.",
				process->pid, MAX_PERF_MAP_SIZE / MIB, MAX_PERF_MAPS_SIZE / MIB));
	bytes = g_steal_pointer(&map->bytes);
	code->perf_map_budget -= bytes ? g_bytes_get_size(bytes) : 0;
	perf_map_free(map);
	return bytes;
}

static void read_memory(struct jit_code *code, const struct process *process)
{
	struct jit_memory *memory = jit_memory_new(running_tid(process), process->now.maps,
						   code->budget, code->pieces_left);

	if (!memory || !try_reading(code, "JIT code", process,
				    (struct guarded_call){ jit_memory_read, jit_memory_free,
							   .context = memory }))
		return;
	code->budget = memory->budget;
	code->pieces_left -= memory->pieces->len;
	code->over_budget |= memory->over_budget;
	if (memory->pieces->len) {
		struct process_code read = { process, g_array_ref(memory->pieces),
					     read_perf_map(code, process) };

		g_array_append_val(code->processes, read);
	}
	jit_memory_free(memory);
}

static void dump_reading_run(void *context)
{
	struct dump_reading *reading = context;

	descriptors_detach(-1);
	reading->source.fd = mapped_file_open(&reading->file, &reading->sighting);
	if (reading->source.fd >= 0)
		reading->dump = jitdump_read(&reading->source, &reading->budget, &reading->error);
	close_fd(&reading->source.fd);
}

static void dump_reading_free(void *context)
{
	struct dump_reading *reading = context;

	g_free((char *)reading->file.path);
	jitdump_free(reading->dump);
	g_clear_error(&reading->error);
	g_free(reading);
}

static struct dump_reading *dump_reading_new(const struct jit_code *code,
					     const struct process *process,
					     const struct mapping *mapping)
{
	const struct jit_clocks *clocks = &code->clocks;
	struct dump_reading *reading = g_new0(struct dump_reading, 1);

	reading->file = image_of(mapping)->file;
	reading->file.path = g_strdup(reading->file.path);
	reading->sighting = image_of(mapping)->sighting;
	reading->sighting.tid = running_tid(process);
	reading->sighting.start = mapping->start;
	reading->sighting.end = mapping->end;
	reading->budget = code->dump_budget;
	if (clocks->counter)
		reading->counter = *clocks->counter;
	reading->source = (struct jitdump_source){
		.path = reading->file.path,
		.pid = process->pid,
		.mapped_ns = MAX(process->began_ns, clocks->log_start_ns),
		.monotonic_offset_ns = clocks->monotonic_offset_ns,
		.counter = clocks->counter ? &reading->counter : NULL,
	};
	return reading;
}

static void read_dump(struct jit_code *code, const struct process *process,
		      const struct mapping *mapping)
{
	struct dump_reading *reading = dump_reading_new(code, process, mapping);

	if (!try_reading(code, "jitdump", process,
			 (struct guarded_call){ dump_reading_run, dump_reading_free,
						.context = reading }))
		return;
	code->dump_budget = reading->budget;
	if (reading->dump)
		g_ptr_array_add(code->dumps, g_steal_pointer(&reading->dump));
	if (reading->error)
		add_note(code, process->pid, g_strdup(reading->error->message));
	dump_reading_free(reading);
}

/* A dump that came with a fork is the parent's. */
static void read_dumps(struct jit_code *code, const struct process *process)
{
	SPACE_FOR_EACH(mapping, process->now.maps)
		if (image_of(mapping)->kind == KIND_JITDUMP &&
		    mapping->since_ns >= process->began_ns)
			read_dump(code, process, mapping);
}

/* Memory first, since it changes and a dump only grows. */
struct jit_code *jit_read(const GPtrArray *processes, uint64_t budget,
			  const struct jit_clocks *clocks)
{
	struct jit_code *code = g_new(struct jit_code, 1);

	*code = (struct jit_code){
		.processes = g_array_new(false, false, sizeof(struct process_code)),
		.dumps = g_ptr_array_new_with_free_func((GDestroyNotify)jitdump_free),
		.notes = g_ptr_array_new_with_free_func(g_free),
		.clocks = *clocks,
		.deadline_us = g_get_monotonic_time() + PATIENCE_US,
		.budget = budget,
		.perf_map_budget = MAX_PERF_MAPS_SIZE,
		.pieces_left = MAX_PIECES,
		.dump_budget = JITDUMP_BUDGET,
	};
	g_array_set_clear_func(code->processes, process_code_clear);
	for (unsigned i = 0; i < processes->len && code->budget; i++)
		if (((struct process *)processes->pdata[i])->running.length)
			read_memory(code, processes->pdata[i]);
	for (unsigned i = 0; i < processes->len; i++)
		read_dumps(code, processes->pdata[i]);
	if (code->over_budget)
		add_note(
			code, -1,
			g_strdup(
				"Some JIT code was not read: there is more than history.max_jit_size."));
	return code;
}

static char *store_bytes(const struct stage *stage, GBytes *bytes, GError **error)
{
	return stage_add_image(stage, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes),
			       error);
}

/* The bytes stand for the whole life of the address space; decode flags what runs through them. */
static bool write_piece(const struct process *process, const struct jit_piece *piece,
			const char *symbols, const struct slice_output *output, GError **error)
{
	g_autofree char *content = store_bytes(output->stage, piece->bytes, error);
	struct history_image image = { .kind = "jit",
				       .path = piece->path,
				       .content = content,
				       .late = true,
				       .symbols = symbols,
				       .symbols_format = symbols ? "perfmap" : NULL,
				       .address = piece->address };
	struct change change = { .at_ns = process->began_ns,
				 .since_ns = TIME_MIN,
				 .kind = CHANGE_CODE,
				 .pid = process->pid,
				 .start = piece->address,
				 .end = piece->address + g_bytes_get_size(piece->bytes) };

	change.image = content ? history_add_image(output->writer, &image, error) : 0;
	return change.image && history_add(output->writer, &change, error);
}

static bool write_process(const struct process_code *read, const struct slice_output *output,
			  GError **error)
{
	g_autofree char *symbols =
		read->perf_map ? store_bytes(output->stage, read->perf_map, error) : NULL;

	if (read->perf_map && !symbols)
		return false;
	for (unsigned i = 0; i < read->pieces->len; i++)
		if (!write_piece(read->process, &g_array_index(read->pieces, struct jit_piece, i),
				 symbols, output, error))
			return false;
	return true;
}

static bool note_unless(bool written, int pid, const struct slice_output *output, GError **cause,
			GError **error)
{
	g_autofree char *what = g_strdup_printf("JIT code of process %d", pid);

	return written || output_did_not_fit(output, what, cause, error);
}

bool jit_write(const struct jit_code *code, const struct needs *needs,
	       const struct slice_output *output, GError **error)
{
	for (unsigned i = 0; i < code->processes->len; i++) {
		const struct process_code *read =
			&g_array_index(code->processes, struct process_code, i);
		g_autoptr(GError) cause = NULL;

		if (needs_jit_of(needs, read->process->pid) &&
		    !note_unless(write_process(read, output, &cause), read->process->pid, output,
				 &cause, error))
			return false;
	}
	for (unsigned i = 0; i < code->dumps->len; i++) {
		const struct jitdump *dump = code->dumps->pdata[i];
		g_autoptr(GError) cause = NULL;

		if (needs_jit_of(needs, jitdump_pid(dump)) &&
		    !note_unless(jitdump_write(dump, output->writer, output->stage, &cause),
				 jitdump_pid(dump), output, &cause, error))
			return false;
	}
	for (unsigned i = 0; i < code->notes->len; i++) {
		const struct jit_note *note = code->notes->pdata[i];

		if (!raw_add_process_note(output->raw, note->pid, note->text, error))
			return false;
	}
	return true;
}
