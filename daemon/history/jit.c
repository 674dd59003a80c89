#include "daemon/history/jit.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/history/image.h"
#include "daemon/history/jitdump.h"
#include "daemon/history/maps.h"
#include "daemon/history/proc.h"

#define MAX_PERF_MAP_SIZE (64 * MIB)
#define MAX_PIECES 1024

/* Runtimes reserve far more than they use. Unused pages part two pieces only if this many. */
#define LONGEST_HOLE 64
#define PAGEMAP_BATCH 4096
#define PAGE_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)

struct piece {
	const struct process *process;
	const char *path;
	uint64_t address;
	GBytes *bytes, *perf_map;
};

struct open_dump {
	const struct process *process;
	const struct mapping *mapping;
	int fd;
};

struct jit_code {
	GArray *pieces, *dumps;
	uint64_t budget;
	bool over_budget;
};

/* One process that is being read. */
struct reading {
	struct jit_code *code;
	const struct process *process;
	const char *path;
	int memory, pagemap;
	GBytes *perf_map;
};

static void piece_clear(void *data)
{
	struct piece *piece = data;

	g_bytes_unref(piece->bytes);
	g_bytes_unref(piece->perf_map);
}

static void open_dump_clear(void *dump)
{
	close_fd(&((struct open_dump *)dump)->fd);
}

void jit_code_free(struct jit_code *code)
{
	if (!code)
		return;
	g_array_unref(code->pieces);
	g_array_unref(code->dumps);
	g_free(code);
}

static GBytes *read_bytes(int fd, uint64_t offset, size_t size)
{
	g_autofree void *bytes = g_malloc(size);
	ssize_t n = pread(fd, bytes, size, (off_t)offset);

	return n > 0 ? g_bytes_new_take(g_steal_pointer(&bytes), (size_t)n) : NULL;
}

/* /tmp is open to all, so the file must be that of the process's user, or root's. */
static GBytes *read_perf_map(int tid)
{
	g_autofree char *path =
		g_strdup_printf("/tmp/perf-%d.map", proc_status_number(tid, "NStgid"));
	AUTO_FD int root = proc_open(tid, "root", O_PATH);
	AUTO_FD int found = root < 0 ? -1 : open_in_root(root, path);
	AUTO_FD int fd = reopen_regular(found);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0 || status.st_nlink > 1 ||
	    (status.st_uid && status.st_uid != (uid_t)proc_status_number(tid, "Uid")))
		return NULL;
	return read_bytes(fd, 0, MIN((size_t)status.st_size, MAX_PERF_MAP_SIZE));
}

static void read_piece(struct reading *reading, uint64_t start, uint64_t end)
{
	struct jit_code *code = reading->code;
	uint64_t size = code->pieces->len < MAX_PIECES ? MIN(end - start, code->budget) : 0;
	struct piece piece = { reading->process, reading->path, start,
			       size ? read_bytes(reading->memory, start, size) : NULL, NULL };

	code->over_budget |= size < end - start;
	if (!piece.bytes)
		return;
	piece.perf_map = reading->perf_map ? g_bytes_ref(reading->perf_map) : NULL;
	code->budget -= g_bytes_get_size(piece.bytes);
	g_array_append_val(code->pieces, piece);
}

static void read_used_pages(struct reading *reading, uint64_t start, uint64_t end)
{
	const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	g_autofree uint64_t *entries = g_new(uint64_t, PAGEMAP_BATCH);
	uint64_t from = 0, until = 0;

	while (start < end && reading->code->budget) {
		size_t wanted = MIN((end - start) / page, PAGEMAP_BATCH) * sizeof(*entries);
		ssize_t n = pread(reading->pagemap, entries, wanted,
				  (off_t)(start / page * sizeof(*entries)));

		if (n <= 0)
			break;
		for (size_t i = 0; i < (size_t)n / sizeof(*entries); i++, start += page) {
			if (!(entries[i] & PAGE_PRESENT_OR_SWAPPED))
				continue;
			if (!until || start - until > LONGEST_HOLE * page) {
				read_piece(reading, from, until);
				from = start;
			}
			until = start + page;
		}
	}
	read_piece(reading, from, until);
}

/* A stack holds secrets, and hardly ever code. */
static bool is_jit(const struct mapping *mapping)
{
	return image_of(mapping)->kind == KIND_ANONYMOUS &&
	       !g_str_has_prefix(image_of(mapping)->file.path, "[stack");
}

/* What of @entry was ever executable. It need not be now: runtimes flip that to write. */
static void read_entry(struct reading *reading, const struct maps_entry *entry)
{
	uint64_t from = 0, until = 0;

	if (!sideband_is_anonymous(&entry->file))
		return;
	SPACE_FOR_EACH_IN(mapping, reading->process->now.maps, entry->start, entry->end) {
		if (!is_jit(mapping))
			continue;
		if (mapping->start != until) {
			read_used_pages(reading, from, until);
			from = MAX(mapping->start, entry->start);
		}
		until = MIN(mapping->end, entry->end);
		reading->path = image_of(mapping)->file.path;
	}
	read_used_pages(reading, from, until);
}

static int running_tid(const struct process *process)
{
	const struct life *life = process->running.head ? process->running.head->data : NULL;

	return life ? life->thread.tid : process->pid;
}

static void read_memory(struct jit_code *code, const struct process *process)
{
	int tid = running_tid(process);
	AUTO_FD int memory = proc_open(tid, "mem", O_RDONLY);
	AUTO_FD int pagemap = proc_open(tid, "pagemap", O_RDONLY);
	g_autoptr(GBytes) perf_map = read_perf_map(tid);
	g_autoptr(GArray) entries = maps_read(tid, false);
	struct reading reading = { code, process, NULL, memory, pagemap, perf_map };

	for (unsigned i = 0; i < entries->len; i++)
		read_entry(&reading, &g_array_index(entries, struct maps_entry, i));
}

static void open_dump(struct jit_code *code, const struct process *process,
		      const struct mapping *mapping)
{
	const struct image *image = image_of(mapping);
	struct sighting sighting = image->sighting;
	struct open_dump dump = { process, mapping, -1 };

	sighting.tid = running_tid(process);
	sighting.start = mapping->start;
	sighting.end = mapping->end;
	dump.fd = mapped_file_open(&image->file, &sighting);
	if (dump.fd >= 0)
		g_array_append_val(code->dumps, dump);
}

static void read_process(struct jit_code *code, const struct process *process)
{
	bool has_jit = false;

	SPACE_FOR_EACH(mapping, process->now.maps) {
		has_jit |= is_jit(mapping);
		/* A dump that came with a fork is the parent's. */
		if (image_of(mapping)->kind == KIND_JITDUMP &&
		    mapping->since_ns >= process->began_ns)
			open_dump(code, process, mapping);
	}
	if (has_jit && process->running.length && code->budget)
		read_memory(code, process);
}

struct jit_code *jit_read(const GPtrArray *processes, uint64_t budget)
{
	struct jit_code *code = g_new0(struct jit_code, 1);

	code->pieces = g_array_new(false, false, sizeof(struct piece));
	code->dumps = g_array_new(false, false, sizeof(struct open_dump));
	code->budget = budget;
	g_array_set_clear_func(code->pieces, piece_clear);
	g_array_set_clear_func(code->dumps, open_dump_clear);
	for (unsigned i = 0; i < processes->len; i++)
		read_process(code, processes->pdata[i]);
	return code;
}

static char *store_bytes(const struct stage *stage, GBytes *bytes, GError **error)
{
	return stage_add_image(stage, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes),
			       error);
}

/* The bytes stand for the whole life of the address space; decode flags what runs through them. */
static bool write_piece(const struct piece *piece, const char *symbols,
			const struct slice_output *output, GError **error)
{
	g_autofree char *content = store_bytes(output->stage, piece->bytes, error);
	struct history_image image = { .kind = "jit",
				       .path = piece->path,
				       .content = content,
				       .late = true,
				       .symbols = symbols,
				       .symbols_format = symbols ? "perfmap" : NULL,
				       .address = piece->address };
	struct change change = { .at_ns = piece->process->began_ns,
				 .since_ns = TIME_MIN,
				 .kind = CHANGE_CODE,
				 .pid = piece->process->pid,
				 .start = piece->address,
				 .end = piece->address + g_bytes_get_size(piece->bytes) };

	change.image = content ? history_add_image(output->writer, &image, error) : 0;
	return change.image && history_add(output->writer, &change, error);
}

static bool write_pieces(const GArray *pieces, const struct slice_output *output, GError **error)
{
	g_autofree char *symbols = NULL;
	const GBytes *stored = NULL;

	for (unsigned i = 0; i < pieces->len; i++) {
		const struct piece *piece = &g_array_index(pieces, struct piece, i);

		if (piece->perf_map && piece->perf_map != stored) {
			g_free(symbols);
			stored = piece->perf_map;
			symbols = store_bytes(output->stage, piece->perf_map, error);
			if (!symbols)
				return false;
		}
		if (!write_piece(piece, piece->perf_map ? symbols : NULL, output, error))
			return false;
	}
	return true;
}

static bool write_dump(const struct open_dump *dump, const struct slice_output *output,
		       const struct jit_clocks *clocks, GError **error)
{
	struct jitdump_source source = { .fd = dump->fd,
					 .path = image_of(dump->mapping)->file.path,
					 .pid = dump->process->pid,
					 .mapped_ns =
						 MAX(dump->process->began_ns, clocks->log_start_ns),
					 .monotonic_offset_ns = clocks->monotonic_offset_ns,
					 .counter = clocks->counter };
	g_autoptr(GError) cause = NULL;

	if (jitdump_add(output->writer, output->stage, &source, &cause))
		return true;
	if (cause->code == EBADMSG)
		return raw_add_note(output->raw, cause->message, error);
	g_propagate_error(error, g_steal_pointer(&cause));
	return false;
}

bool jit_write(const struct jit_code *code, const struct slice_output *output,
	       const struct jit_clocks *clocks, GError **error)
{
	if (!write_pieces(code->pieces, output, error))
		return false;
	for (unsigned i = 0; i < code->dumps->len; i++)
		if (!write_dump(&g_array_index(code->dumps, struct open_dump, i), output, clocks,
				error))
			return false;
	return !code->over_budget ||
	       raw_add_note(output->raw,
			    "Some JIT code was not read: there is more than history.max_jit_size.",
			    error);
}
