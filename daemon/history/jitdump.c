#include "daemon/history/jitdump.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/history/code_pack.h"
#include "daemon/history/space.h"

#define JITDUMP_MAGIC 0x4a695444
#define JITDUMP_DATED_BY_COUNTER 1
#define JITDUMP_MAX_SIZE (1024 * MIB)
#define MAX_RECORD_SIZE (64 * MIB)
#define MAX_CODE_SIZE (256 * MIB)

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

struct placement {
	int64_t at_ns;
	uint64_t address, size, offset;
	bool replaces;
};

struct dump {
	const struct jitdump_source *source;
	const struct raw_clock *counter; /* if it is dated by that */
	int64_t offset_ns, margin_ns;
	struct code_pack *code;
	GArray *placements;
	struct image_handle image;
	struct space *placed; /* by offset in `code` */
};

static void dump_clear(struct dump *dump)
{
	code_pack_free(dump->code);
	g_array_unref(dump->placements);
	space_free(dump->placed);
}

static int64_t add_times(int64_t a, int64_t b)
{
	int64_t sum;

	if (__builtin_add_overflow(a, b, &sum))
		return a > 0 ? TIME_MAX - 1 : TIME_MIN;
	return CLAMP(sum, TIME_MIN, TIME_MAX - 1);
}

static int64_t history_time(const struct dump *dump, uint64_t stamp)
{
	const struct raw_clock *clock = dump->counter;

	if (clock)
		return (int64_t)(clock->zero + (uint64_t)((__uint128_t)stamp * clock->mult >>
							  (clock->shift & 63)));
	return add_times((int64_t)(stamp & INT64_MAX), dump->offset_ns);
}

static void choose_clock(struct dump *dump, const struct file_header *header)
{
	const struct jitdump_source *source = dump->source;
	bool by_counter = header->flags & JITDUMP_DATED_BY_COUNTER;

	if (by_counter && source->counter) {
		dump->counter = source->counter;
	} else if (!by_counter && source->monotonic_offset_ns != NO_TIME) {
		dump->offset_ns = source->monotonic_offset_ns;
	} else if (!by_counter && source->mapped_ns > 0) {
		dump->offset_ns = source->mapped_ns - (int64_t)(header->timestamp & INT64_MAX);
		dump->margin_ns = ESTIMATE_MARGIN_NS;
	} else {
		dump->margin_ns = UNDATED_MARGIN_NS;
	}
}

static void place(struct dump *dump, uint64_t stamp, uint64_t address, uint64_t size,
		  uint64_t offset)
{
	struct mapping mapping = { address, address + size, offset, &dump->image, 0 };
	const struct mapping *next = space_next(dump->placed, address);
	struct placement placement = { history_time(dump, stamp), address, size, offset,
				       next && next->start < mapping.end };

	if (mapping.end <= mapping.start)
		return;
	space_map(&dump->placed, &mapping);
	g_array_append_val(dump->placements, placement);
}

static void read_load(struct dump *dump, uint64_t stamp, uint8_t *body, size_t size)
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

static void read_move(struct dump *dump, uint64_t stamp, const uint8_t *body, size_t size)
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

static bool read_records(struct dump *dump, FILE *file, GError **error)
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
		if (dump->code->bytes->len > MAX_CODE_SIZE ||
		    ftello(file) > (off_t)JITDUMP_MAX_SIZE) {
			set_error(error, EBADMSG,
				  "%s is too large: the limits are %zu MiB, with %zu MiB of code",
				  dump->source->path, JITDUMP_MAX_SIZE / MIB, MAX_CODE_SIZE / MIB);
			return false;
		}
	}
	return true;
}

static bool read_dump(struct dump *dump, GError **error)
{
	g_autoptr(FILE) file = fdopen(dup(dump->source->fd), "r");
	struct file_header header;

	if (!file)
		return fail_errno(error, "cannot read %s", dump->source->path);
	rewind(file);
	if (fread(&header, sizeof(header), 1, file) != 1 || header.magic != JITDUMP_MAGIC ||
	    header.size < sizeof(header) || fseeko(file, header.size, SEEK_SET) < 0) {
		set_error(error, EBADMSG, "%s is not a jitdump", dump->source->path);
		return false;
	}
	choose_clock(dump, &header);
	return read_records(dump, file, error);
}

static bool add_code(struct history_writer *writer, const struct dump *dump,
		     const struct placement *placement, int64_t shift_ns, int64_t image,
		     GError **error)
{
	struct change change = { .kind = CHANGE_CODE,
				 .at_ns = MAX(add_times(placement->at_ns, shift_ns),
					      dump->source->mapped_ns),
				 .pid = dump->source->pid,
				 .start = placement->address,
				 .end = placement->address + placement->size,
				 .offset = placement->offset,
				 .image = image };

	return history_add(writer, &change, error);
}

/* With a margin, code at a fresh address counts from its earliest possible time. Code that replaces
 * other code counts from its latest, and in between neither does.
 */
static bool add_placements(struct history_writer *writer, const struct dump *dump, int64_t code,
			   GError **error)
{
	struct history_image unknown = { .kind = "jit",
					 .path = dump->source->path,
					 .missing = "the code was replaced, and the jitdump's "
						    "clock is not known well enough to say when" };
	int64_t margin = dump->margin_ns;
	int64_t doubt = margin ? history_add_image(writer, &unknown, error) : -1;

	for (unsigned i = 0; doubt && i < dump->placements->len; i++) {
		const struct placement *each =
			&g_array_index(dump->placements, struct placement, i);
		bool unsure = margin && each->replaces;

		if (!add_code(writer, dump, each, -margin, unsure ? doubt : code, error) ||
		    (unsure && !add_code(writer, dump, each, margin, code, error)))
			return false;
	}
	return doubt;
}

static bool store_dump(struct history_writer *writer, const struct stage *stage,
		       const struct dump *dump, GError **error)
{
	struct history_image model = { .kind = "jit", .path = dump->source->path };
	int64_t id = code_pack_write(dump->code, writer, stage, model, error);

	return id && add_placements(writer, dump, id, error);
}

bool jitdump_add(struct history_writer *writer, const struct stage *stage,
		 const struct jitdump_source *source, GError **error)
{
	__attribute__((cleanup(dump_clear))) struct dump dump = {
		.source = source,
		.code = code_pack_new(),
		.placements = g_array_new(false, false, sizeof(struct placement)),
	};

	return read_dump(&dump, error) &&
	       (!dump.placements->len || store_dump(writer, stage, &dump, error));
}
