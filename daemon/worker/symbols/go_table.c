/* The table is found through the runtime's `moduledata`, which also says where the code starts.
 * Places within the table are offsets in the file, and whatever lies outside that reads as 0.
 */
#include "daemon/worker/symbols/go_table.h"

#include <string.h>

#include "daemon/worker/symbols/elf_file.h"
#include "daemon/worker/symbols/symbols.h"

#define WORD sizeof(uint64_t)
#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1
#define MAX_HEADER_SIZE 256
#define MAX_INLINING 256
#define TREES_TO_CHECK 64
#define NO_DATA UINT32_MAX

/* Words of the table's header, and of the moduledata. */
enum { HEADER_COUNT = 1, HEADER_NAMES = 4, HEADER_UNITS, HEADER_FILES, HEADER_VALUES, HEADER_LIST };
enum { MODULE_LEAST_PC = 20, MODULE_TEXT = 22, MODULE_LATE_FIELDS = 36, MODULE_WORDS = 48 };

/* Bytes of a function's record. Its tables of values, and then its data, follow. */
enum {
	RECORD_NAME = 4,
	RECORD_FRAME_SIZES = 16,
	RECORD_FILES = 20,
	RECORD_LINES = 24,
	RECORD_TABLE_COUNT = 28,
	RECORD_UNIT = 32,
};
enum { FLAG_MOVES_SP = 2, FLAG_ASSEMBLY = 4 };
enum { TABLE_OF_INLINING = 2, DATA_OF_INLINING = 3 };

struct go_table {
	const struct elf_file *file;
	uint64_t text;
	size_t count;
	unsigned quantum; /* of the steps between addresses */
	uint64_t names, units, files, values, list;
	uint64_t data; /* 0 if it was not found */
	struct {
		unsigned record_size, call_size, call_name, call_site;
	} layout;
};

static uint64_t read_number(const struct elf_file *file, uint64_t offset, size_t size)
{
	uint64_t number = 0;

	if (offset < file->size && file->size - offset >= size)
		memcpy(&number, file->bytes + offset, size);
	return GUINT64_FROM_LE(number);
}

static uint32_t read_32(const struct go_table *table, uint64_t offset)
{
	return (uint32_t)read_number(table->file, offset, sizeof(uint32_t));
}

static uint64_t read_word(const struct elf_file *file, uint64_t offset, unsigned index)
{
	return read_number(file, offset + index * WORD, WORD);
}

static const char *read_text(const struct go_table *table, uint64_t offset)
{
	const struct elf_file *file = table->file;

	if (offset >= file->size || !file->bytes[offset] ||
	    !memchr(file->bytes + offset, 0, MIN(file->size - offset, 64 * KIB)))
		return NULL;
	return (const char *)file->bytes + offset;
}

static uint32_t read_varint(const struct go_table *table, uint64_t *offset)
{
	uint32_t value = 0, byte = 0x80;

	for (unsigned shift = 0; byte & 0x80 && shift < 32; shift += 7) {
		byte = (uint32_t)read_number(table->file, (*offset)++, 1);
		value |= (byte & 0x7f) << shift;
	}
	return value;
}

/* A table of values is a row of pairs: a signed change, and for how much code it holds. */
struct value_cursor {
	uint64_t offset, until;
	int32_t value;
};

static struct value_cursor values_of(const struct go_table *table,
				     const struct go_function *function, uint32_t start)
{
	return (struct value_cursor){ table->values + start,
				      start ? function->entry : function->end, -1 };
}

static bool next_value(const struct go_table *table, const struct go_function *function,
		       struct value_cursor *cursor)
{
	const uint32_t change = read_varint(table, &cursor->offset);
	const uint64_t size = (uint64_t)read_varint(table, &cursor->offset) * table->quantum;

	if (cursor->until >= function->end || !size ||
	    (!change && cursor->until != function->entry))
		return false;
	cursor->value = (int32_t)((uint32_t)cursor->value + (-(change & 1) ^ change >> 1));
	cursor->until += size;
	return true;
}

static int32_t value_at(const struct go_table *table, const struct go_function *function,
			uint32_t start, uint64_t address)
{
	struct value_cursor cursor = values_of(table, function, start);

	while (next_value(table, function, &cursor))
		if (address < cursor.until)
			return cursor.value;
	return -1;
}

size_t go_table_count(const struct go_table *table)
{
	return table ? table->count : 0;
}

static uint64_t entry_of(const struct go_table *table, size_t index)
{
	return table->text + read_32(table, table->list + index * WORD);
}

struct go_function go_table_function(const struct go_table *table, size_t index)
{
	const uint64_t record = table->list + read_32(table, table->list + index * WORD + 4);
	const uint64_t flags = read_number(table->file, record + table->layout.record_size - 3, 1);
	const uint64_t entry = entry_of(table, index);

	return (struct go_function){
		entry,
		MAX(entry_of(table, index + 1), entry),
		read_text(table, table->names + read_32(table, record + RECORD_NAME)),
		flags & FLAG_ASSEMBLY,
		flags & FLAG_MOVES_SP,
		record,
	};
}

/* The list also has markers, and C functions that Go's own linker took in. They have no frames. */
bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *ret_function)
{
	size_t low = 0, high = go_table_count(table);

	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (entry_of(table, middle + 1) <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == go_table_count(table))
		return false;
	*ret_function = go_table_function(table, low);
	return ret_function->name && address >= ret_function->entry &&
	       address < ret_function->end &&
	       read_32(table, ret_function->record + RECORD_FRAME_SIZES);
}

bool go_table_holds(const struct go_table *table, uint64_t address)
{
	struct go_function unused;

	return go_table_find(table, address, &unused);
}

int32_t go_frame_size(const struct go_table *table, const struct go_function *function,
		      uint64_t address)
{
	return value_at(table, function, read_32(table, function->record + RECORD_FRAME_SIZES),
			address);
}

/* Where the function's list of inlined calls lies from `data`, or NO_DATA. */
static uint32_t inlined_calls(const struct go_table *table, const struct go_function *function)
{
	const uint64_t tables = function->record + table->layout.record_size;
	const uint64_t n_tables = read_32(table, function->record + RECORD_TABLE_COUNT);

	if (n_tables <= TABLE_OF_INLINING ||
	    read_number(table->file, tables - 1, 1) <= DATA_OF_INLINING)
		return NO_DATA;
	return read_32(table, tables + 4 * (n_tables + DATA_OF_INLINING));
}

static const char *file_at(const struct go_table *table, const struct go_function *function,
			   uint64_t address)
{
	const int32_t number =
		value_at(table, function, read_32(table, function->record + RECORD_FILES), address);
	const uint64_t index =
		(uint64_t)read_32(table, function->record + RECORD_UNIT) + (uint32_t)number;

	return number < 0
		       ? NULL
		       : read_text(table, table->files + read_32(table, table->units + 4 * index));
}

bool go_function_is_generated(const struct go_table *table, const struct go_function *function)
{
	return g_strcmp0(file_at(table, function, function->entry), "<autogenerated>") == 0;
}

/* The table of values that numbers those calls, or 0. */
static uint32_t inlining_of(const struct go_table *table, const struct go_function *function)
{
	if (!table->data || inlined_calls(table, function) == NO_DATA)
		return 0;
	return read_32(table, function->record + table->layout.record_size +
				      sizeof(uint32_t) * TABLE_OF_INLINING);
}

static uint64_t inlined_call(const struct go_table *table, const struct go_function *function,
			     int32_t number)
{
	return table->data + inlined_calls(table, function) +
	       (uint64_t)number * table->layout.call_size;
}

static const char *callee_of(const struct go_table *table, uint64_t call)
{
	return read_text(table, table->names + read_32(table, call + table->layout.call_name));
}

const char *go_inliner_of(const struct go_table *table, const char *name)
{
	for (size_t i = 0; i < go_table_count(table); i++) {
		const struct go_function function = go_table_function(table, i);
		struct value_cursor cursor =
			values_of(table, &function, inlining_of(table, &function));

		while (next_value(table, &function, &cursor))
			if (cursor.value >= 0 &&
			    g_strcmp0(
				    callee_of(table, inlined_call(table, &function, cursor.value)),
				    name) == 0)
				return function.name;
	}
	return NULL;
}

void go_source(const struct go_table *table, const struct go_function *function, uint64_t address,
	       GArray *frames)
{
	for (int32_t number = 0; number >= 0 && frames->len < MAX_INLINING;) {
		const int32_t line = value_at(
			table, function, read_32(table, function->record + RECORD_LINES), address);
		struct source_frame frame = { function->name, file_at(table, function, address),
					      MAX(line, 0) };

		number = value_at(table, function, inlining_of(table, function), address);
		if (number >= 0) {
			const uint64_t call = inlined_call(table, function, number);

			frame.function = callee_of(table, call);
			address = function->entry + read_32(table, call + table->layout.call_site);
		}
		g_array_append_val(frames, frame);
	}
}

static uint64_t offset_of(const struct elf_file *file, uint64_t address)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
			return segment.p_offset + (address - segment.p_vaddr);
	return 0;
}

/* Does the first inlined call of each of some functions have a name, and lie in that function? */
static bool data_fits(const struct go_table *table)
{
	unsigned checked = 0;

	for (size_t i = 0; i < table->count && checked < TREES_TO_CHECK; i++) {
		const struct go_function function = go_table_function(table, i);
		const uint32_t calls = inlined_calls(table, &function);
		const uint64_t call = table->data + calls;
		const uint64_t name = table->names + read_32(table, call + table->layout.call_name);

		if (calls == NO_DATA)
			continue;
		if (name <= table->names || name >= table->units ||
		    read_number(table->file, name - 1, 1) ||
		    read_32(table, call + table->layout.call_site) >= function.end - function.entry)
			return false;
		checked++;
	}
	return checked;
}

/* Its place in the moduledata differs between releases that have one format of table. */
static void find_data(struct go_table *table, uint64_t module)
{
	for (unsigned word = MODULE_LATE_FIELDS; word < MODULE_WORDS; word++) {
		table->data = offset_of(table->file, read_word(table->file, module, word));
		if (table->data && data_fits(table))
			return;
	}
	table->data = 0;
}

/* A moduledata starts with the header's address, and a slice of the names that follow that. */
static bool read_module(struct go_table *table, uint64_t module)
{
	const struct elf_file *file = table->file;
	const uint64_t address = read_word(file, module, 0);
	const uint64_t header_size = read_word(file, module, 1) - address;
	uint64_t header;
	uint32_t magic;

	if (!header_size || header_size > MAX_HEADER_SIZE || !(header = offset_of(file, address)))
		return false;
	magic = read_32(table, header);
	if ((magic != MAGIC_1_18 && magic != MAGIC_1_20) ||
	    read_number(file, header + 7, 1) != WORD ||
	    read_word(file, header, HEADER_NAMES) != header_size)
		return false;
	*table = (struct go_table){ file,
				    read_word(file, module, MODULE_TEXT),
				    read_word(file, header, HEADER_COUNT),
				    (unsigned)read_number(file, header + 6, 1),
				    header + header_size,
				    header + read_word(file, header, HEADER_UNITS),
				    header + read_word(file, header, HEADER_FILES),
				    header + read_word(file, header, HEADER_VALUES),
				    header + read_word(file, header, HEADER_LIST),
				    .layout = { 44, 16, 4, 8 } };
	if (magic == MAGIC_1_18)
		table->layout = (typeof(table->layout)){ 40, 20, 12, 16 };
	if (table->count > file->size / table->layout.record_size ||
	    entry_of(table, 0) != read_word(file, module, MODULE_LEAST_PC))
		return false;
	find_data(table, module);
	return true;
}

struct go_table *go_table_open(const struct elf_file *file)
{
	struct go_table table = { .file = file };
	GElf_Shdr section;
	GElf_Phdr segment;

	if (!elf_file_section(file, ".go.buildinfo", &section))
		return NULL;
	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		const uint64_t end = segment.p_type == PT_LOAD && segment.p_flags & PF_W
					     ? MIN(segment.p_offset + segment.p_filesz, file->size)
					     : 0;

		for (uint64_t at = segment.p_offset / WORD * WORD; at < end; at += WORD)
			if (read_module(&table, at))
				return g_memdup2(&table, sizeof(table));
	}
	return NULL;
}
