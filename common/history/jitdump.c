#include "common/history/jitdump.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/history/code_pack.h"
#include "common/history/space.h"

#define JITDUMP_MAGIC 0x4a695444
#define JITDUMP_DATED_BY_COUNTER 1
#define MAX_RECORD_SIZE (64 * MIB)
/* About what it takes to hold one, beside its code and name. */
#define PLACEMENT_COST 128

/* A runtime writes the header and maps the file within about this long of each other. */
#define ESTIMATE_MARGIN_NS (2 * NS_PER_MS)
#define UNDATED_MARGIN_NS (TIME_MAX / 2)

enum { JIT_CODE_LOAD, JIT_CODE_MOVE };

struct file_header {
	uint32_t magic, version, size, machine, pad, pid;
	uint64_t timestamp, flags;
};

struct record_header {
	uint32_t type, size;
	uint64_t timestamp;
};

/* The name and the code follow. */
struct code_load {
	uint32_t pid, tid;
	uint64_t vma, address, size, index;
};

struct code_move {
	uint32_t pid, tid;
	uint64_t vma, old_address, address, size, index;
};

struct code_placement {
	int64_t at_ns;
	uint64_t address, size, offset;
	bool replaces;
};

struct jitdump {
	struct jitdump_source source; /* owns its path */
	struct raw_clock counter;
	bool by_counter;
	int64_t offset_ns, margin_ns;
	struct code_pack *code;
	GArray *placements;
	struct image_handle image;
	struct space *placed; /* by offset in `code` */
};

void jitdump_free(struct jitdump *dump)
{
	if (!dump)
		return;
	g_free((char *)dump->source.path);
	code_pack_free(dump->code);
	g_array_unref(dump->placements);
	space_free(dump->placed);
	g_free(dump);
}

static int64_t add_times(int64_t a, int64_t b)
{
	int64_t sum;

	if (__builtin_add_overflow(a, b, &sum))
		return a > 0 ? TIME_MAX - 1 : TIME_MIN;
	return CLAMP(sum, TIME_MIN, TIME_MAX - 1);
}

static int64_t history_time(const struct jitdump *dump, uint64_t stamp)
{
	const struct raw_clock *clock = &dump->counter;

	if (dump->by_counter)
		return (int64_t)(clock->zero + (uint64_t)((__uint128_t)stamp * clock->mult >>
							  (clock->shift & 63)));
	return add_times((int64_t)(stamp & INT64_MAX), dump->offset_ns);
}

static void choose_clock(struct jitdump *dump, const struct file_header *header)
{
	const struct jitdump_source *source = &dump->source;
	bool by_counter = header->flags & JITDUMP_DATED_BY_COUNTER;

	if (by_counter && source->counter) {
		dump->counter = *source->counter;
		dump->by_counter = true;
	} else if (!by_counter && source->monotonic_offset_ns != NO_TIME) {
		dump->offset_ns = source->monotonic_offset_ns;
	} else if (!by_counter && source->mapped_ns > 0) {
		dump->offset_ns = source->mapped_ns - (int64_t)(header->timestamp & INT64_MAX);
		dump->margin_ns = ESTIMATE_MARGIN_NS;
	} else {
		dump->margin_ns = UNDATED_MARGIN_NS;
	}
}

static void place(struct jitdump *dump, uint64_t stamp, uint64_t address, uint64_t size,
		  uint64_t offset)
{
	struct mapping mapping = { address, address + size, offset, &dump->image, 0 };
	const struct mapping *next = space_next(dump->placed, address);
	struct code_placement placement = { history_time(dump, stamp), address, size, offset,
					    next && next->start < mapping.end };

	if (mapping.end <= mapping.start)
		return;
	space_map(&dump->placed, &mapping);
	g_array_append_val(dump->placements, placement);
}

static void read_load(struct jitdump *dump, uint64_t stamp, uint8_t *body, size_t size)
{
	char *name = (char *)body + sizeof(struct code_load);
	const uint8_t *name_end;
	struct code_load load;

	if (size <= sizeof(load))
		return;
	memcpy(&load, body, sizeof(load));
	name_end = memchr(name, 0, size - sizeof(load));
	if (!name_end || load.size > (size_t)(body + size - name_end - 1))
		return;
	place(dump, stamp, load.address, load.size,
	      code_pack_add(dump->code, name, name_end + 1, load.size));
}

static void read_move(struct jitdump *dump, uint64_t stamp, const uint8_t *body, size_t size)
{
	const struct mapping *old;
	struct code_move move;

	if (size < sizeof(move))
		return;
	memcpy(&move, body, sizeof(move));
	old = space_next(dump->placed, move.old_address);
	if (old && old->start == move.old_address)
		place(dump, stamp, move.address, MIN(move.size, old->end - old->start),
		      old->offset);
}

static uint64_t memory_of(const struct jitdump *dump)
{
	return dump->code->bytes->len + dump->code->symbols->len +
	       (uint64_t)dump->placements->len * PLACEMENT_COST;
}

static bool fail_too_large(const struct jitdump *dump, GError **error)
{
	return fail(
		error,
		"%s is too large: a session's jitdumps may have %zu MiB in all, with %zu MiB of code and names",
		dump->source.path, JITDUMP_MAX_SIZE / MIB, JITDUMP_MAX_MEMORY / MIB);
}

static bool read_records(struct jitdump *dump, FILE *file, uint64_t max_size, uint64_t max_memory,
			 GError **error)
{
	g_autoptr(GByteArray) body = g_byte_array_new();
	struct record_header header;

	while (fread(&header, sizeof(header), 1, file) == 1 && header.size >= sizeof(header) &&
	       header.size <= MAX_RECORD_SIZE) {
		g_byte_array_set_size(body, header.size - (unsigned)sizeof(header));
		if (body->len && fread(body->data, body->len, 1, file) != 1)
			break;
		if (header.type == JIT_CODE_LOAD && body->len)
			read_load(dump, header.timestamp, body->data, body->len);
		else if (header.type == JIT_CODE_MOVE)
			read_move(dump, header.timestamp, body->data, body->len);
		if (memory_of(dump) > max_memory || (uint64_t)ftello(file) > max_size)
			return fail_too_large(dump, error);
	}
	return true;
}

static bool read_dump(struct jitdump *dump, struct jitdump_budget *budget, GError **error)
{
	g_autoptr(FILE) file = fdopen(dup(dump->source.fd), "r");
	struct file_header header;
	struct stat status;
	bool fits;

	if (!file || fstat(dump->source.fd, &status) < 0)
		return fail_errno(error, "cannot read %s", dump->source.path);
	rewind(file);
	if (fread(&header, sizeof(header), 1, file) != 1 || header.magic != JITDUMP_MAGIC ||
	    header.size < sizeof(header) || fseeko(file, header.size, SEEK_SET) < 0)
		return fail(error, "%s is not a jitdump", dump->source.path);
	if ((uint64_t)status.st_size > budget->size)
		return fail_too_large(dump, error);
	choose_clock(dump, &header);
	fits = read_records(dump, file, budget->size, budget->memory, error);
	budget->size -= MIN((uint64_t)ftello(file), budget->size);
	budget->memory -= fits ? memory_of(dump) : 0;
	return fits;
}

static bool add_code(struct history_writer *writer, const struct jitdump *dump,
		     const struct code_placement *placement, int64_t shift_ns, int64_t image,
		     GError **error)
{
	struct change change = { .kind = CHANGE_CODE,
				 .at_ns = MAX(add_times(placement->at_ns, shift_ns),
					      dump->source.mapped_ns),
				 .pid = dump->source.pid,
				 .start = placement->address,
				 .end = placement->address + placement->size,
				 .offset = placement->offset,
				 .image = image };

	return history_add(writer, &change, error);
}

/* With a margin, code at a fresh address counts from its earliest possible time. Code that replaces
 * other code counts from its latest, and in between neither does.
 */
static bool add_placements(struct history_writer *writer, const struct jitdump *dump, int64_t code,
			   GError **error)
{
	struct history_image unknown = {
		.kind = "jit",
		.path = dump->source.path,
		.missing =
			"the code was replaced, and the jitdump's clock is not known well enough to say when"
	};
	int64_t margin = dump->margin_ns;
	int64_t doubt = margin ? history_add_image(writer, &unknown, error) : -1;

	for (unsigned i = 0; doubt && i < dump->placements->len; i++) {
		const struct code_placement *each =
			&g_array_index(dump->placements, struct code_placement, i);
		bool unsure = margin && each->replaces;

		if (!add_code(writer, dump, each, -margin, unsure ? doubt : code, error) ||
		    (unsure && !add_code(writer, dump, each, margin, code, error)))
			return false;
	}
	return doubt;
}

struct jitdump *jitdump_read(const struct jitdump_source *source, struct jitdump_budget *budget,
			     GError **error)
{
	AUTO(jitdump) struct jitdump *dump = g_new0(struct jitdump, 1);

	dump->source = *source;
	dump->source.path = g_strdup(source->path);
	dump->code = code_pack_new();
	dump->placements = g_array_new(false, false, sizeof(struct code_placement));
	return read_dump(dump, budget, error) ? g_steal_pointer(&dump) : NULL;
}

int jitdump_pid(const struct jitdump *dump)
{
	return dump->source.pid;
}

bool jitdump_write(const struct jitdump *dump, struct history_writer *writer,
		   const struct stage *stage, GError **error)
{
	struct history_image model = { .kind = "jit", .path = dump->source.path };
	int64_t id;

	if (!dump->placements->len)
		return true;
	id = code_pack_write(dump->code, writer, stage, model, error);
	return id && add_placements(writer, dump, id, error);
}
