/* The variables of an ELF file, which are read at the first question. */
#include "daemon/worker/symbols/elf_file.h"
#include "daemon/worker/symbols/table.h"

#define LARGEST_PAGE (64 * KIB)

static void read_segments(struct symbols *symbols, const struct elf_file *file)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD)
			g_array_append_val(symbols->segments, segment);
}

/* Of several names for one variable, the last counts, and global symbols come last. */
static void read_variables(struct symbols *symbols, const struct elf_file *file)
{
	const int count = dwfl_module_getsymtab(file->module);

	for (int i = 1; i < count; i++) {
		GElf_Addr address;
		GElf_Word section;
		GElf_Sym symbol;
		const char *name = dwfl_module_getsym_info(file->module, i, &symbol, &address,
							   &section, NULL, NULL);

		if (name && *name && section != SHN_UNDEF && section != SHN_ABS &&
		    section != (GElf_Word)-1 && GELF_ST_TYPE(symbol.st_info) == STT_OBJECT)
			spans_add(symbols->variables, address - file->bias,
				  address - file->bias + symbol.st_size,
				  g_string_chunk_insert_len(symbols->names, name,
							    (ssize_t)strcspn(name, "@")),
				  SYMBOL_FUNCTION);
	}
	spans_flatten(symbols->variables);
}

static void load_variables(struct symbols *symbols)
{
	AUTO(elf_file) struct elf_file *file = symbols->path ? elf_file_open(symbols->path) : NULL;

	symbols->segments = g_array_new(false, false, sizeof(GElf_Phdr));
	symbols->variables = spans_new();
	if (!file)
		return;
	file->debug_file = symbols->debug_file;
	read_segments(symbols, file);
	read_variables(symbols, file);
}

/* What was added to the file's own addresses. A mapping begins at a page, so before its segment. */
static bool find_bias(const struct symbols *symbols, uint64_t offset, uint64_t address,
		      uint64_t *ret_bias)
{
	for (unsigned i = 0; i < symbols->segments->len; i++) {
		const GElf_Phdr *segment = &g_array_index(symbols->segments, GElf_Phdr, i);

		if (segment->p_flags & PF_X && offset + LARGEST_PAGE > segment->p_offset &&
		    offset < segment->p_offset + segment->p_filesz) {
			*ret_bias = address - (offset - segment->p_offset + segment->p_vaddr);
			return true;
		}
	}
	return false;
}

static struct variable variable_in(const struct symbols *symbols, const GElf_Phdr *segment,
				   uint64_t address)
{
	const struct symbol_extent *next = spans_from(symbols->variables, address);
	const uint64_t end = segment->p_vaddr + segment->p_memsz;

	if (next && next->start <= address)
		return (struct variable){ next->start, next->end, next->symbol.name };
	return (struct variable){ address, next ? MIN(next->start, end) : end, NULL };
}

bool symbols_variable(struct symbols *symbols, uint64_t code_offset, uint64_t code_address,
		      uint64_t address, struct variable *ret_variable)
{
	uint64_t bias;
	HOLD(&symbols->lock);

	if (!symbols->variables)
		load_variables(symbols);
	if (!find_bias(symbols, code_offset, code_address, &bias))
		return false;
	for (unsigned i = 0; i < symbols->segments->len; i++) {
		const GElf_Phdr *segment = &g_array_index(symbols->segments, GElf_Phdr, i);

		if (address - bias - segment->p_vaddr >= segment->p_memsz)
			continue;
		*ret_variable = variable_in(symbols, segment, address - bias);
		ret_variable->start += bias;
		ret_variable->end += bias;
		return true;
	}
	return false;
}
