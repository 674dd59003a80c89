/* A line has several statements, and the compiler may copy each: by inlining, unrolling or
 * instantiating a template. A line's count is that of its most frequent statement, and a
 * statement's is the sum over its copies, called instances here. Each row of the line table that
 * starts a statement counts as often as the instruction at its address.
 *
 * When GCC optimises, it marks where each copy of each statement starts, so every group of rows is
 * an instance. Other tables start a "statement" wherever the line changes, several times for one
 * copy; there an instance is a function together with the calls that were inlined to get there.
 */
#include "daemon/worker/export/line_counts.h"

#include <dwarf.h>
#include <string.h>

#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/symbols/elf_file.h"

struct line_reader {
	struct line_counts *counts;
	const struct profile_binary *binary;
	const struct elf_file *file;
	Dwarf_Addr shift; /* an address in the file less the same in its DWARF */
	const char *directory;
	const char *last_name, *last_path;
	GArray *frames;
};

struct line_counts *line_counts_new(void)
{
	struct line_counts *counts = g_new(struct line_counts, 1);

	counts->names = g_string_chunk_new(64 * KIB);
	counts->counts = g_array_new(false, false, sizeof(struct line_count));
	return counts;
}

void line_counts_free(struct line_counts *counts)
{
	if (!counts)
		return;
	g_string_chunk_free(counts->names);
	g_array_unref(counts->counts);
	g_free(counts);
}

static const char *keep_path(struct line_reader *reader, const char *name)
{
	g_autofree char *full = NULL;

	if (name == reader->last_name)
		return reader->last_path;
	if (g_path_is_absolute(name) ||
	    (reader->directory && g_path_is_absolute(reader->directory)))
		full = g_canonicalize_filename(name,
					       g_path_is_absolute(name) ? NULL : reader->directory);
	reader->last_name = name;
	while (g_str_has_prefix(name, "./"))
		name += 2;
	return reader->last_path = g_string_chunk_insert_const(reader->counts->names, full ?: name);
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
	return (hash ^ hash >> 29 ^ value) * UINT64_C(0x9e3779b97f4a7c15);
}

static uint64_t inlined_instance(const struct line_reader *reader, uint64_t offset)
{
	struct symbols *symbols = reader->binary->image->symbols;
	struct symbol symbol = { 0 };
	uint64_t instance;

	symbols_find(symbols, offset, &symbol);
	symbols_source(symbols, offset, reader->frames);
	instance = mix(mix(0, (uint64_t)reader->binary->image->id), symbol.entry);
	for (unsigned i = 1; i < reader->frames->len; i++)
		instance =
			mix(instance,
			    (uint64_t)g_array_index(reader->frames, struct source_frame, i).line);
	return instance;
}

/* A row that GCC adds for a statement is followed by one for the instruction, at the same place. */
static bool marks_statements(Dwarf_Lines *rows, size_t count)
{
	Dwarf_Addr address, last = 0;
	bool starts, ends, last_starts = false;

	for (size_t i = 0; i < count; i++) {
		Dwarf_Line *row = dwarf_onesrcline(rows, i);

		dwarf_lineaddr(row, &address);
		dwarf_linebeginstatement(row, &starts);
		dwarf_lineendsequence(row, &ends);
		if (address == last && last_starts && !starts && !ends)
			return true;
		last = address;
		last_starts = starts && !ends;
	}
	return false;
}

/* A row of the line table, with the code up to the next. */
struct line_row {
	struct line_count count;
	uint64_t start, end;
	bool starts_statement;
};

static bool read_row(struct line_reader *reader, Dwarf_Line *line, Dwarf_Line *next,
		     struct line_row *ret_row)
{
	const char *name = dwarf_linesrc(line, NULL, NULL);
	Dwarf_Addr address = 0, next_address = 0;
	unsigned discriminator = 0;
	bool ends = true;
	int column = 0;

	*ret_row = (struct line_row){ 0 };
	dwarf_linebeginstatement(line, &ret_row->starts_statement);
	dwarf_lineendsequence(line, &ends);
	dwarf_lineaddr(line, &address);
	dwarf_lineaddr(next, &next_address);
	dwarf_lineno(line, &ret_row->count.line);
	if (ends || !name || ret_row->count.line <= 0 ||
	    !elf_file_offset(reader->file, address + reader->shift, &ret_row->start))
		return false;
	dwarf_linecol(line, &column);
	dwarf_linediscriminator(line, &discriminator);
	ret_row->end =
		ret_row->start + MIN(next_address - address, reader->file->size - ret_row->start);
	ret_row->count.file = keep_path(reader, name);
	ret_row->count.statement = (uint64_t)column << 32 | discriminator;
	ret_row->count.count = profile_count(reader->binary, ret_row->start);
	return true;
}

/* Code may be moved ahead of its condition, but not a call. So a call shows that its line ran, also
 * where the compiler has lost the mark of the statement.
 */
static void add_call(const struct line_reader *reader, struct line_row row)
{
	for (uint64_t at = row.start; at < row.end; at += A64_SIZE) {
		enum ending ending =
			a64_classify(elf_file_instruction(reader->file, at), false).ending;

		if (ending == ENDING_CALL || ending == ENDING_INDIRECT_CALL) {
			row.count.statement = UINT64_MAX;
			row.count.count = profile_count(reader->binary, at);
			g_array_append_val(reader->counts->counts, row.count);
			return;
		}
	}
}

static bool continues_group(const struct line_count *last, const struct line_count *count)
{
	return count->line == last->line && count->file == last->file &&
	       (count->statement != last->statement || count->count == last->count);
}

static void read_lines(struct line_reader *reader, Dwarf_Die *unit)
{
	GArray *counts = reader->counts->counts;
	struct line_count last = { 0 };
	Dwarf_Lines *lines;
	size_t n_lines;
	bool marked;

	if (dwarf_getsrclines(unit, &lines, &n_lines) != 0)
		return;
	marked = marks_statements(lines, n_lines);
	for (size_t i = 0; i + 1 < n_lines; i++) {
		struct line_row row;

		if (!read_row(reader, dwarf_onesrcline(lines, i), dwarf_onesrcline(lines, i + 1),
			      &row))
			continue;
		if (!row.starts_statement) {
			add_call(reader, row);
			continue;
		}
		if (marked) {
			row.count.instance =
				continues_group(&last, &row.count) ? last.instance : counts->len;
		} else {
			row.count.statement = 0;
			row.count.instance =
				row.count.count ? inlined_instance(reader, row.start) : 0;
		}
		last = row.count;
		g_array_append_val(counts, last);
	}
}

static const char *text_attribute(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static int read_function(Dwarf_Die *die, void *context)
{
	struct line_reader *reader = context;
	const char *name =
		text_attribute(die, DW_AT_linkage_name) ?: text_attribute(die, DW_AT_name);
	const char *file = dwarf_decl_file(die);
	struct line_count count = { .instance = reader->counts->counts->len };
	Dwarf_Addr base, start, end;
	uint64_t offset;

	if (!name || !file || dwarf_decl_line(die, &count.line) != 0 ||
	    dwarf_ranges(die, 0, &base, &start, &end) <= 0 ||
	    !elf_file_offset(reader->file, start + reader->shift, &offset))
		return DWARF_CB_OK;
	count.file = keep_path(reader, file);
	count.function = g_string_chunk_insert_const(reader->counts->names, name);
	count.count = profile_entries(reader->binary, offset);
	g_array_append_val(reader->counts->counts, count);
	return DWARF_CB_OK;
}

bool line_counts_add(struct line_counts *counts, const struct profile_binary *binary)
{
	AUTO(elf_file) struct elf_file *file = elf_file_open(binary->image->file);
	g_autoptr(GArray) frames = g_array_new(false, false, sizeof(struct source_frame));
	struct line_reader reader = {
		.counts = counts, .binary = binary, .file = file, .frames = frames
	};
	unsigned before = counts->counts->len;
	Dwarf_CU *at = NULL;
	Dwarf_Addr bias = 0;
	Dwarf_Die unit;
	Dwarf *dwarf;
	uint8_t type;

	if (!file)
		return false;
	file->debug_file = symbols_debug_file(binary->image->symbols);
	dwarf = dwfl_module_getdwarf(file->module, &bias);
	reader.shift = bias - file->bias;
	while (dwarf && dwarf_get_units(dwarf, at, &at, NULL, &type, &unit, NULL) == 0) {
		if (type != DW_UT_compile && type != DW_UT_skeleton)
			continue;
		reader.directory = text_attribute(&unit, DW_AT_comp_dir);
		reader.last_name = NULL;
		read_lines(&reader, &unit);
		dwarf_getfuncs(&unit, read_function, &reader, 0);
	}
	return counts->counts->len > before;
}

static int compare_numbers(uint64_t x, uint64_t y)
{
	return (x > y) - (x < y);
}

/* A function is known by its name, wherever in the file it is declared. */
static int compare_places(const struct line_count *x, const struct line_count *y)
{
	if (x->file != y->file)
		return strcmp(x->file, y->file);
	if (x->function && y->function)
		return strcmp(x->function, y->function);
	return !x->function - !y->function ?: compare_numbers((uint64_t)x->line, (uint64_t)y->line);
}

static int compare_counts(const void *a, const void *b)
{
	const struct line_count *x = a, *y = b;

	return compare_places(x, y)
		       ?: compare_numbers(x->statement, y->statement)
				  ?: compare_numbers(x->instance, y->instance);
}

enum level { SAME_INSTANCE, SAME_STATEMENT, SAME_PLACE };

static void fold(GArray *counts, enum level level)
{
	struct line_count *all = (struct line_count *)counts->data;
	unsigned kept = 0;

	for (unsigned i = 0; i < counts->len; i++) {
		struct line_count *last = kept ? &all[kept - 1] : NULL;

		if (!last || compare_places(last, &all[i]) != 0 ||
		    (level < SAME_PLACE && last->statement != all[i].statement) ||
		    (level < SAME_STATEMENT && last->instance != all[i].instance))
			all[kept++] = all[i];
		else if (level == SAME_STATEMENT)
			last->count += all[i].count;
		else
			last->count = MAX(last->count, all[i].count);
	}
	g_array_set_size(counts, kept);
}

/* A function's first line ran whenever it was entered. genhtml 2 refuses one that is not listed. */
static void add_first_lines(GArray *counts)
{
	for (unsigned i = 0, length = counts->len; i < length; i++) {
		struct line_count line = g_array_index(counts, struct line_count, i);

		if (line.function) {
			line.function = NULL;
			g_array_append_val(counts, line);
		}
	}
	g_array_sort(counts, compare_counts);
}

void line_counts_fold(struct line_counts *counts)
{
	g_array_sort(counts->counts, compare_counts);
	fold(counts->counts, SAME_INSTANCE);
	fold(counts->counts, SAME_STATEMENT);
	fold(counts->counts, SAME_PLACE);
	add_first_lines(counts->counts);
	fold(counts->counts, SAME_PLACE);
}
