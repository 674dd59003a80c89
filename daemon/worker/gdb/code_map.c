#include "daemon/worker/gdb/code_map.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/gdb/symbol_file.h"
#include "daemon/worker/symbols/elf_file.h"

#define MAX_NAME 100
/* backtrail_gdb.py looks for these files. */
#define NAMES_SUFFIX ".names"
#define SAFE_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "+-._"

struct image_segment {
	uint64_t address, size, offset, file_size;
	bool is_code, is_writable;
};

struct placed_image {
	const struct replay_image *image;
	GArray *segments; /* at the process's addresses, ascending; never empty */
	bool is_elf;
	bool is_dated; /* by the mappings */
	int64_t from_ns, until_ns;
	char *debug_link;
	char *file; /* gdb's, once it is made */
};

struct code_map {
	struct session *session;
	struct replay *replay;
	char *directory;
	GPtrArray *placed;
	unsigned files;

	/* Most ranges lie where the one before did. */
	const struct replay_image *last_image;
	struct image_segment last_segment;
	struct placed_image *last_placed;
};

static const struct image_segment *segment_at(const struct placed_image *placed, unsigned index)
{
	return &g_array_index(placed->segments, struct image_segment, index);
}

static uint64_t placed_end(const struct placed_image *placed)
{
	const struct image_segment *last = segment_at(placed, placed->segments->len - 1);

	return last->address + last->size;
}

static void placed_image_free(void *data)
{
	struct placed_image *placed = data;

	g_array_unref(placed->segments);
	g_free(placed->debug_link);
	g_free(placed->file);
	g_free(placed);
}

static bool segment_holds(const struct image_segment *segment, uint64_t address, uint64_t offset)
{
	return address - segment->address < segment->size &&
	       address - segment->address == offset - segment->offset;
}

static const struct image_segment *find_segment(const struct placed_image *placed, uint64_t address,
						uint64_t offset)
{
	for (unsigned i = 0; i < placed->segments->len; i++)
		if (segment_holds(segment_at(placed, i), address, offset))
			return segment_at(placed, i);
	return NULL;
}

/* gdb prints a symbol as it is, so it must not see a file whose symbols would steer a terminal. */
static bool has_control_in_symbols(const char *path)
{
	AUTO(elf_file) struct elf_file *file = path ? elf_file_open(path) : NULL;
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; file && (section = elf_nextscn(file->elf, section));) {
		const Elf_Data *data =
			gelf_getshdr(section, &header) && header.sh_type == SHT_STRTAB
				? elf_getdata(section, NULL)
				: NULL;
		const char *text = data ? data->d_buf : NULL;

		/* Assemblers put bytes 1 and 2 in the names of local labels. */
		for (size_t i = 0; text && i < data->d_size; i++)
			if (text[i] > 2 && g_ascii_iscntrl(text[i]))
				return true;
	}
	return false;
}

static bool is_fit_for_gdb(const struct replay_image *image)
{
	return !has_control_in_symbols(image->file) &&
	       !(image->symbols && has_control_in_symbols(symbols_debug_file(image->symbols)));
}

/* A mapping begins at a page, which may be before its segment. Returns false unless the code at or
 * after @offset is in a segment.
 */
static bool read_segments(struct placed_image *placed, uint64_t address, uint64_t offset)
{
	AUTO(elf_file) struct elf_file *file = elf_file_open(placed->image->file);
	bool has_bias = false;
	uint64_t bias = 0;
	GElf_Phdr header;

	for (int i = 0; file && gelf_getphdr(file->elf, i, &header); i++) {
		const struct image_segment segment = {
			header.p_vaddr,	 header.p_memsz,	header.p_offset,
			header.p_filesz, header.p_flags & PF_X, header.p_flags & PF_W
		};

		if (header.p_type != PT_LOAD)
			continue;
		g_array_append_val(placed->segments, segment);
		if (!has_bias && segment.is_code && offset < segment.offset + segment.file_size) {
			bias = address - offset + segment.offset - segment.address;
			has_bias = true;
		}
	}
	if (!has_bias)
		return false;
	for (unsigned i = 0; i < placed->segments->len; i++)
		g_array_index(placed->segments, struct image_segment, i).address += bias;
	placed->debug_link = g_strdup(dwelf_elf_gnu_debuglink(file->elf, &(GElf_Word){ 0 }));
	return true;
}

static const char *name_at(const struct replay_image *image, uint64_t offset)
{
	struct symbol symbol;

	return image->symbols && symbols_find(image->symbols, offset, &symbol) ? symbol.name : NULL;
}

/* The image of a JIT packs functions that lay apart, so only the one at @offset is placed. */
static struct image_segment plain_segment(const struct replay_image *image, uint64_t address,
					  uint64_t offset, uint64_t size)
{
	const char *name = name_at(image, offset);
	uint64_t from = 0, until = image->size;

	if (g_strcmp0(image->kind, "jit") == 0) {
		from = offset;
		until = offset + size;
		while (name && from >= A64_SIZE && name_at(image, from - A64_SIZE) == name)
			from -= A64_SIZE;
		while (name && until < image->size && name_at(image, until) == name)
			until += A64_SIZE;
	}
	return (struct image_segment){ address - offset + from, until - from, from, until - from,
				       .is_code = true };
}

/* @size is that of the code that ran there, or 0 for a mapping. Such code is held afterwards. */
static void place(struct code_map *map, const struct replay_image *image, uint64_t address,
		  uint64_t offset, uint64_t size)
{
	struct placed_image *placed = g_new0(struct placed_image, 1);

	placed->image = image;
	placed->segments = g_array_new(false, false, sizeof(struct image_segment));
	placed->is_elf = read_segments(placed, address, offset) &&
			 (!size || find_segment(placed, address, offset)) && is_fit_for_gdb(image);
	if (!placed->is_elf) {
		const struct image_segment segment = plain_segment(image, address, offset, size);

		g_array_set_size(placed->segments, 0);
		g_array_append_val(placed->segments, segment);
	}
	for (unsigned i = map->placed->len; i-- > 0;) {
		const struct placed_image *other = map->placed->pdata[i];

		if (segment_at(other, 0)->address < placed_end(placed) &&
		    segment_at(placed, 0)->address < placed_end(other))
			g_ptr_array_remove_index(map->placed, i);
	}
	g_ptr_array_add(map->placed, placed);
	map->last_image = NULL;
}

static void date_placed(struct placed_image *placed, int64_t from_ns, int64_t until_ns)
{
	placed->from_ns = placed->is_dated ? MIN(placed->from_ns, from_ns) : from_ns;
	placed->until_ns = placed->is_dated ? MAX(placed->until_ns, until_ns) : until_ns;
	placed->is_dated = true;
}

static bool was_mapped(const struct placed_image *placed, const struct replay_range *then)
{
	return !then || !placed->is_dated || then->time_ns == NO_TIME ||
	       then->image == placed->image ||
	       (placed->from_ns <= then->time_ns && then->time_ns <= placed->until_ns);
}

void code_map_add_process(struct code_map *map, int pid, int64_t ns)
{
	g_autoptr(sqlite3_stmt) rows = session_query(
		map->session,
		"SELECT min(images.id), start_address, file_offset, from_ns, until_ns"
		" FROM mappings JOIN images"
		" ON images.path = mappings.path AND images.build_id IS mappings.build_id"
		" WHERE pid = ?1 AND state = 'ok' AND kind != 'jit'"
		" GROUP BY mappings.rowid HAVING count(*) = 1"
		" ORDER BY coalesce(from_ns <= ?2, 1), from_ns, mappings.rowid",
		"il", pid, ns);

	while (session_next(map->session, rows)) {
		const struct replay_range range = {
			.image = replay_image(map->replay, sql_int64(rows, 0, 0)),
			.start = (uint64_t)sql_int64(rows, 1, 0),
			.offset = (uint64_t)sql_int64(rows, 2, 0),
		};

		if (!range.image)
			continue;
		date_placed(code_map_take(map, &range) ? map->placed->pdata[map->placed->len - 1]
						       : map->last_placed,
			    sql_int64(rows, 3, TIME_MIN), sql_int64(rows, 4, TIME_MAX));
	}
}

bool code_map_holds(struct code_map *map, const struct replay_range *range)
{
	if (!range->image || (range->image == map->last_image &&
			      segment_holds(&map->last_segment, range->start, range->offset)))
		return true;
	for (unsigned i = 0; i < map->placed->len; i++) {
		struct placed_image *placed = map->placed->pdata[i];
		const struct image_segment *segment =
			placed->image == range->image
				? find_segment(placed, range->start, range->offset)
				: NULL;

		if (segment) {
			map->last_image = range->image;
			map->last_placed = placed;
			map->last_segment = *segment;
			return true;
		}
	}
	return false;
}

bool code_map_take(struct code_map *map, const struct replay_range *range)
{
	if (code_map_holds(map, range))
		return false;
	place(map, range->image, range->start, range->offset,
	      (uint64_t)range->instructions * A64_SIZE);
	return true;
}

size_t code_map_read(const struct code_map *map, const struct replay_range *then, uint64_t address,
		     uint8_t *bytes, size_t size)
{
	for (unsigned i = 0; i < map->placed->len; i++) {
		const struct placed_image *placed = map->placed->pdata[i];

		for (unsigned k = 0; k < placed->segments->len; k++) {
			const struct image_segment *segment = segment_at(placed, k);
			const uint64_t skipped = address - segment->address;
			const uint64_t offset = segment->offset + skipped;

			if (segment->is_writable || skipped >= segment->file_size ||
			    offset >= placed->image->size || !was_mapped(placed, then))
				continue;
			size = MIN(size,
				   MIN(segment->file_size - skipped, placed->image->size - offset));
			memcpy(bytes, placed->image->bytes + offset, size);
			return size;
		}
	}
	return 0;
}

static bool make_parent(const char *path, GError **error)
{
	g_autofree char *parent = g_path_get_dirname(path);

	return g_mkdir_with_parents(parent, 0700) == 0 ||
	       fail_errno(error, "cannot create %s", parent);
}

static bool make_link(const char *target, const char *path, GError **error)
{
	g_autofree char *absolute = g_canonicalize_filename(target, NULL);

	return make_parent(path, error) && (symlink(absolute, path) == 0 || errno == EEXIST ||
					    fail_errno(error, "cannot create %s", path));
}

/* Where gdb looks for it: by build id, or else beside the file under the name that that gives. */
static bool link_debug_file(const struct code_map *map, const struct placed_image *placed,
			    GError **error)
{
	const struct replay_image *image = placed->image;
	const char *debug_file = image->symbols ? symbols_debug_file(image->symbols) : NULL;
	g_autofree char *build_id = NULL, *path = NULL;
	g_autofree char *beside = g_path_get_dirname(placed->file);

	if (!debug_file || !elf_identify(image->file, &build_id))
		return true;
	if (build_id)
		path = g_strdup_printf("%s/" DEBUG_SUBDIRECTORY "/.build-id/%.2s/%.200s.debug",
				       map->directory, build_id, build_id + 2);
	else if (placed->debug_link && !strchr(placed->debug_link, '/'))
		path = g_strdup_printf("%s/%.200s", beside, placed->debug_link);
	return !path || make_link(debug_file, path, error);
}

static struct symbol symbol_at(const struct replay_image *image, uint64_t offset)
{
	struct symbol symbol;

	return image->symbols && symbols_find(image->symbols, offset, &symbol)
		       ? symbol
		       : (struct symbol){ .entry = UINT64_MAX };
}

/* A function of which only the bounds are known is called as the views call it. */
static bool write_names(const struct replay_image *image, uint64_t offset, struct symbol_text code,
			bool with_named, const char *path, GError **error)
{
	g_autoptr(GArray) functions = g_array_new(false, false, sizeof(struct named_code));
	g_autoptr(GPtrArray) made_up = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *base = g_path_get_basename(image->path ?: "");

	for (uint64_t at = 0; at < code.size;) {
		const struct symbol symbol = symbol_at(image, offset + at);
		struct named_code function = { code.address + at, 0, symbol.name };

		do
			at += A64_SIZE;
		while (at < code.size && symbol_at(image, offset + at).entry == symbol.entry);
		if (symbol.entry == UINT64_MAX || (symbol.name && !with_named))
			continue;
		if (!symbol.name) {
			g_ptr_array_add(made_up,
					g_strdup_printf("%s+0x%" PRIx64, base, symbol.entry));
			function.name = made_up->pdata[made_up->len - 1];
		}
		function.size = code.address + at - function.address;
		g_array_append_val(functions, function);
	}
	return make_parent(path, error) && symbol_file_write(path, code, functions, error);
}

/* gdb cannot step back over a call unless it knows where each function starts. */
static bool name_stripped_code(const struct placed_image *placed, GError **error)
{
	const struct replay_image *image = placed->image;
	const bool is_go = symbols_are_of_go(image->symbols);
	AUTO(elf_file) struct elf_file *file = elf_file_open(image->file);
	g_autofree char *path = g_strconcat(placed->file, NAMES_SUFFIX, NULL);
	GElf_Ehdr header;
	GElf_Shdr text;

	if (!file || !image->symbols || symbols_debug_file(image->symbols) ||
	    elf_file_section(file, ".debug_info", &text) || !gelf_getehdr(file->elf, &header) ||
	    !elf_file_section(file, ".text", &text) || text.sh_size > image->size)
		return true;
	return write_names(image, text.sh_offset,
			   (struct symbol_text){ text.sh_addr, text.sh_size, header.e_entry },
			   is_go, path, error);
}

/* gdb prints the name as it is, and tells libraries apart by it. */
static bool make_file(struct code_map *map, struct placed_image *placed, GError **error)
{
	g_autofree char *name = g_path_get_basename(placed->image->path ?: "");
	const struct image_segment *first = segment_at(placed, 0);

	g_strcanon(name, SAFE_CHARACTERS, '_');
	if (name[0] == '.')
		name[0] = '_';
	placed->file = g_strdup_printf("%s/%u/%.*s", map->directory, ++map->files, MAX_NAME, name);
	if (!placed->is_elf)
		return write_names(
			placed->image, first->offset,
			(struct symbol_text){ first->address, first->size, first->address }, true,
			placed->file, error);
	return make_link(placed->image->file, placed->file, error) &&
	       link_debug_file(map, placed, error) && name_stripped_code(placed, error);
}

bool code_map_list(struct code_map *map, GString *xml, GError **error)
{
	g_string_append(xml, "<library-list>");
	for (unsigned i = 0; i < map->placed->len; i++) {
		struct placed_image *placed = map->placed->pdata[i];
		g_autofree char *name = NULL;

		if (!placed->file && !make_file(map, placed, error))
			return false;
		name = g_markup_escape_text(placed->file, -1);
		g_string_append_printf(
			xml, "<library name=\"%s\"><segment address=\"0x%" PRIx64 "\"/></library>",
			name, segment_at(placed, 0)->address);
	}
	g_string_append(xml, "</library-list>");
	return true;
}

struct code_map *code_map_new(struct session *session, struct replay *replay, const char *directory)
{
	struct code_map *map = g_new(struct code_map, 1);

	*map = (struct code_map){ session, replay, g_strdup(directory),
				  .placed = g_ptr_array_new_with_free_func(placed_image_free) };
	return map;
}

void code_map_free(struct code_map *map)
{
	if (!map)
		return;
	g_ptr_array_unref(map->placed);
	g_free(map->directory);
	g_free(map);
}
