/* libdw finds a unit only through .debug_aranges, which clang leaves out, and a function only by
 * reading its whole unit. So both are indexed here, a unit's functions when it is first needed.
 */
#include "daemon/worker/symbols/source_lines.h"

#include <dwarf.h>

#include "daemon/worker/symbols/elf_file.h"
#include "daemon/worker/symbols/table.h"

#define MAX_NESTING 256

/* In the spans of this file, symbol.entry is an index: of a unit, or of one of its functions. */
struct compile_unit {
	Dwarf_Die lines, contents; /* they differ where the contents are in a .dwo file */
	GArray *functions, *spans;
};

struct source_index {
	struct elf_file *file;
	Dwarf_Addr shift; /* an address in the file less the same in its DWARF */
	GArray *units, *spans;
	bool has_read_dwarf;
};

/* Code that the linker dropped is still described, at an address where there is none. */
static void add_ranges(const struct source_index *index, GArray *spans, Dwarf_Die *die,
		       unsigned number)
{
	Dwarf_Addr base, start, end;
	uint64_t offset;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
		struct symbol_extent span = { start, end, { .entry = number } };

		if (start < end && elf_file_offset(index->file, start + index->shift, &offset))
			g_array_append_val(spans, span);
	}
}

static void index_units(struct source_index *index, Dwarf *dwarf)
{
	struct compile_unit unit = { 0 };
	Dwarf_CU *at = NULL;
	uint8_t type;

	while (dwarf_get_units(dwarf, at, &at, NULL, &type, &unit.lines, NULL) == 0) {
		if (type != DW_UT_compile && type != DW_UT_skeleton)
			continue;
		add_ranges(index, index->spans, &unit.lines, index->units->len);
		g_array_append_val(index->units, unit);
	}
	spans_flatten(index->spans);
}

static struct source_index *source_index_new(const struct symbols *symbols)
{
	struct source_index *index = g_new0(struct source_index, 1);

	index->units = g_array_new(false, false, sizeof(struct compile_unit));
	index->spans = spans_new();
	index->file = symbols->path ? elf_file_open(symbols->path) : NULL;
	if (!index->file)
		return index;
	index->file->debug_file = symbols->debug_file;
	index->file->symfs = symbols->symfs;
	return index;
}

static void read_dwarf(struct source_index *index)
{
	Dwarf_Addr bias;
	Dwarf *dwarf = dwfl_module_getdwarf(index->file->module, &bias);

	index->has_read_dwarf = true;
	if (dwarf) {
		index->shift = bias - index->file->bias;
		index_units(index, dwarf);
	}
}

void source_index_free(struct source_index *index)
{
	if (!index)
		return;
	for (unsigned i = 0; i < index->units->len; i++) {
		struct compile_unit *unit = &g_array_index(index->units, struct compile_unit, i);

		g_clear_pointer(&unit->functions, g_array_unref);
		g_clear_pointer(&unit->spans, g_array_unref);
	}
	g_array_unref(index->units);
	g_array_unref(index->spans);
	elf_file_free(index->file);
	g_free(index);
}

static void index_functions(const struct source_index *index, struct compile_unit *unit,
			    Dwarf_Die *parent, int nesting)
{
	Dwarf_Die die;

	if (nesting > MAX_NESTING || dwarf_child(parent, &die) != 0)
		return;
	do {
		if (dwarf_tag(&die) == DW_TAG_subprogram &&
		    (dwarf_hasattr(&die, DW_AT_low_pc) || dwarf_hasattr(&die, DW_AT_ranges))) {
			add_ranges(index, unit->spans, &die, unit->functions->len);
			g_array_append_val(unit->functions, die);
		}
		index_functions(index, unit, &die, nesting + 1);
	} while (dwarf_siblingof(&die, &die) == 0);
}

static void open_unit(const struct source_index *index, struct compile_unit *unit)
{
	if (dwarf_cu_info(unit->lines.cu, NULL, NULL, NULL, &unit->contents, NULL, NULL, NULL) !=
		    0 ||
	    !unit->contents.addr)
		unit->contents = unit->lines;
	unit->functions = g_array_new(false, false, sizeof(Dwarf_Die));
	unit->spans = spans_new();
	index_functions(index, unit, &unit->contents, 0);
	spans_flatten(unit->spans);
}

static const char *text_attribute(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static Dwarf_Word number_attribute(Dwarf_Die *die, unsigned name, Dwarf_Word if_absent)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value;

	return dwarf_formudata(dwarf_attr(die, name, &attribute), &value) == 0 ? value : if_absent;
}

static const char *function_name(Dwarf_Die *die)
{
	const char *name = text_attribute(die, DW_AT_linkage_name);

	name = name ?: text_attribute(die, DW_AT_MIPS_linkage_name);
	return name ?: text_attribute(die, DW_AT_name);
}

static const char *full_path(struct symbols *symbols, struct compile_unit *unit, const char *path)
{
	const char *directory = text_attribute(&unit->lines, DW_AT_comp_dir);
	g_autofree char *full = NULL;

	if (!path || g_path_is_absolute(path) || !directory || !g_path_is_absolute(directory))
		return path;
	full = g_canonicalize_filename(path, directory);
	return g_string_chunk_insert_const(symbols->names, full);
}

/* Replace @scope by the block or inlined call within it that holds @address. */
static bool enter_scope(Dwarf_Die *scope, Dwarf_Addr address)
{
	Dwarf_Die child;

	if (dwarf_child(scope, &child) != 0)
		return false;
	do {
		if (dwarf_tag(&child) != DW_TAG_subprogram && dwarf_haspc(&child, address) > 0) {
			*scope = child;
			return true;
		}
	} while (dwarf_siblingof(&child, &child) == 0);
	return false;
}

/* Add the frames of the functions that something is inlined into. Returns the innermost's name. */
static const char *add_callers(struct symbols *symbols, struct compile_unit *unit, Dwarf_Die scope,
			       Dwarf_Addr address, GArray *frames)
{
	struct source_frame frame = { .function = function_name(&scope) };
	Dwarf_Files *files = NULL;

	dwarf_getsrcfiles(&unit->lines, &files, NULL);
	for (int nesting = 0; nesting < MAX_NESTING && enter_scope(&scope, address); nesting++) {
		Dwarf_Word file = number_attribute(&scope, DW_AT_call_file, UINT64_MAX);

		if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
			continue;
		frame.file = full_path(symbols, unit, dwarf_filesrc(files, file, NULL, NULL));
		frame.line = (int)number_attribute(&scope, DW_AT_call_line, 0);
		g_array_prepend_val(frames, frame);
		frame.function = function_name(&scope);
	}
	return frame.function;
}

static void find_frames(struct symbols *symbols, uint64_t offset, GArray *frames)
{
	struct source_index *index = symbols->source;
	struct go_function go_function;
	struct source_frame frame = { 0 };
	const struct symbol_extent *span;
	struct compile_unit *unit;
	Dwarf_Line *line;
	uint64_t address;

	if (!index->file || !elf_file_address(index->file, offset, &address))
		return;
	if (go_table_find(index->file->go, address, &go_function)) {
		go_source(index->file->go, &go_function, address, frames);
		return;
	}
	if (!index->has_read_dwarf)
		read_dwarf(index);
	address -= index->shift;
	if (!(span = spans_at(index->spans, address)))
		return;
	unit = &g_array_index(index->units, struct compile_unit, span->symbol.entry);
	if (!unit->spans)
		open_unit(index, unit);
	if ((span = spans_at(unit->spans, address)))
		frame.function =
			add_callers(symbols, unit,
				    g_array_index(unit->functions, Dwarf_Die, span->symbol.entry),
				    address, frames);
	if ((line = dwarf_getsrc_die(&unit->lines, address))) {
		frame.file = full_path(symbols, unit, dwarf_linesrc(line, NULL, NULL));
		dwarf_lineno(line, &frame.line);
	}
	if (frame.function || frame.file)
		g_array_prepend_val(frames, frame);
}

void symbols_source(struct symbols *symbols, uint64_t offset, GArray *frames)
{
	g_array_set_size(frames, 0);
	g_mutex_lock(&symbols->lock);
	if (!symbols->source)
		symbols->source = source_index_new(symbols);
	find_frames(symbols, offset, frames);
	g_mutex_unlock(&symbols->lock);
}
