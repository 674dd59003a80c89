/* libdw splits .eh_frame into entries, but leaves their pointers encoded. */
#include "daemon/worker/symbols/unwind_table.h"

#include <dwarf.h>
#include <string.h>

#include "daemon/worker/symbols/table.h"

#define FORMAT_MASK 0x0f
#define BASE_MASK 0x70

struct frames {
	const struct elf_file *file;
	Elf_Data data;
	uint64_t address; /* of the data */
};

/* How the functions that share a common entry give their addresses and their exception tables. */
struct encodings {
	uint8_t address, table;
};

typedef void entry_fn(GArray *spans, const struct frames *frames, const Dwarf_FDE *entry,
		      struct encodings encodings);

static bool read_uleb(const uint8_t **at, const uint8_t *end, uint64_t *ret_value)
{
	*ret_value = 0;
	for (unsigned shift = 0; *at < end && shift < 64; shift += 7) {
		*ret_value |= (uint64_t)(**at & 0x7f) << shift;
		if (!(*(*at)++ & 0x80))
			return true;
	}
	return false;
}

/* Only the encodings that Arm toolchains use here. */
static bool read_pointer(const struct frames *frames, const uint8_t **at, const uint8_t *end,
			 uint8_t encoding, uint64_t *ret_value)
{
	uint8_t format = encoding & FORMAT_MASK & (uint8_t)~DW_EH_PE_signed;
	size_t size = format == DW_EH_PE_absptr
			      ? gelf_fsize(frames->file->elf, ELF_T_ADDR, 1, EV_CURRENT)
			      : (size_t)1 << (format - 1);
	uint64_t value = 0;

	if (encoding == DW_EH_PE_uleb128)
		return read_uleb(at, end, ret_value);
	if (size < 2 || size > sizeof(value) || *at > end || (size_t)(end - *at) < size)
		return false;
	memcpy(&value, *at, size);
	value = GUINT64_FROM_LE(value);
	if (encoding & DW_EH_PE_signed && size < sizeof(value) && value >> (8 * size - 1))
		value |= UINT64_MAX << 8 * size;
	if ((encoding & BASE_MASK) == DW_EH_PE_pcrel)
		value += frames->address + (uint64_t)(*at - (const uint8_t *)frames->data.d_buf);
	else if (encoding & BASE_MASK)
		return false;
	*at += size;
	*ret_value = value;
	return true;
}

static int next_entry(struct frames *frames, Dwarf_Off offset, Dwarf_Off *ret_next,
		      Dwarf_CFI_Entry *ret_entry)
{
	return dwarf_next_cfi(frames->file->bytes, &frames->data, true, offset, ret_next,
			      ret_entry);
}

static struct encodings read_encodings(struct frames *frames, Dwarf_Off offset)
{
	const struct encodings unknown = { DW_EH_PE_omit, DW_EH_PE_omit };
	struct encodings encodings = { DW_EH_PE_absptr, DW_EH_PE_omit };
	Dwarf_CFI_Entry entry;
	const uint8_t *at, *end;
	uint64_t personality;

	if (next_entry(frames, offset, &offset, &entry) != 0 || !dwarf_cfi_cie_p(&entry))
		return unknown;
	if (entry.cie.augmentation[0] != 'z')
		return encodings;
	at = entry.cie.augmentation_data;
	end = at + entry.cie.augmentation_data_size;
	for (const char *letter = entry.cie.augmentation; *letter && at < end; letter++) {
		if (*letter == 'R') {
			encodings.address = *at++;
		} else if (*letter == 'L') {
			encodings.table = *at++;
		} else if (*letter == 'P') {
			uint8_t encoding = *at++;

			if (!read_pointer(frames, &at, end, encoding, &personality))
				return unknown;
		}
	}
	return encodings;
}

static void view(struct frames *frames, uint64_t address, uint64_t offset, uint64_t size)
{
	const struct elf_file *file = frames->file;

	offset = MIN(offset, file->size);
	frames->address = address;
	frames->data.d_buf = (void *)(file->bytes + offset);
	frames->data.d_size = MIN(size, file->size - offset);
}

/* From @address to the end of its segment. */
static bool view_from(struct frames *frames, uint64_t address)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(frames->file->elf, i, &segment); i++) {
		uint64_t skipped = address - segment.p_vaddr;

		if (segment.p_type == PT_LOAD && skipped < segment.p_filesz) {
			view(frames, address, segment.p_offset + skipped,
			     segment.p_filesz - skipped);
			return true;
		}
	}
	return false;
}

/* Without section headers, the search table's header says where the entries start. */
static bool locate_by_segments(struct frames *frames)
{
	uint64_t address = 0;
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(frames->file->elf, i, &segment); i++) {
		const uint8_t *header, *at;

		view(frames, segment.p_vaddr, segment.p_offset, segment.p_filesz);
		if (segment.p_type != PT_GNU_EH_FRAME || frames->data.d_size < 4)
			continue;
		header = frames->data.d_buf;
		at = header + 4;
		read_pointer(frames, &at, header + frames->data.d_size, header[1], &address);
	}
	return address && view_from(frames, address);
}

static bool read_bounds(const struct frames *frames, const uint8_t **at, const uint8_t *end,
			uint8_t encoding, struct symbol_extent *ret_bounds)
{
	uint64_t address, size, offset;

	if (!read_pointer(frames, at, end, encoding, &address) ||
	    !read_pointer(frames, at, end, encoding & FORMAT_MASK, &size) ||
	    !elf_file_offset(frames->file, address, &offset) || size > frames->file->size - offset)
		return false;
	*ret_bounds = (struct symbol_extent){ .start = offset, .end = offset + size };
	return true;
}

static void add_function(GArray *bounds, const struct frames *frames, const Dwarf_FDE *entry,
			 struct encodings encodings)
{
	const uint8_t *at = entry->start;
	struct symbol_extent function;

	if (read_bounds(frames, &at, entry->end, encodings.address, &function))
		spans_add(bounds, function.start, function.end, NULL, SYMBOL_FUNCTION);
}

/* @table is in the layout of .gcc_except_table, which C++ and Rust compilers share. */
static void read_call_sites(GArray *sites, const struct frames *table,
			    const struct symbol_extent *function)
{
	const uint8_t *at = table->data.d_buf, *end = at + table->data.d_size;
	uint64_t size, start, pad, unused, done = 0, room = function->end - function->start;
	uint8_t encoding;

	if (end - at < 2 || *at++ != DW_EH_PE_omit ||
	    (*at++ != DW_EH_PE_omit && !read_uleb(&at, end, &unused)) || at == end)
		return;
	encoding = *at++;
	if (!read_uleb(&at, end, &size) || size > (size_t)(end - at))
		return;
	end = at + size;
	while (read_pointer(table, &at, end, encoding, &start) &&
	       read_pointer(table, &at, end, encoding, &size) &&
	       read_pointer(table, &at, end, encoding, &pad) && read_uleb(&at, end, &unused) &&
	       start >= done && start < room && size && size <= room - start) {
		const struct symbol_extent site = { function->start + start,
						    function->start + start + size,
						    { .entry = function->start + pad } };

		if (pad)
			g_array_append_val(sites, site);
		done = start + size;
	}
}

static void add_call_sites(GArray *sites, const struct frames *frames, const Dwarf_FDE *entry,
			   struct encodings encodings)
{
	struct frames table = { .file = frames->file };
	const uint8_t *at = entry->start;
	uint64_t size, address;
	struct symbol_extent function;

	if (encodings.table != DW_EH_PE_omit &&
	    read_bounds(frames, &at, entry->end, encodings.address, &function) &&
	    read_uleb(&at, entry->end, &size) && size &&
	    read_pointer(frames, &at, entry->end, encodings.table, &address) &&
	    view_from(&table, address))
		read_call_sites(sites, &table, &function);
}

static GArray *collect(const struct elf_file *file, entry_fn *add)
{
	struct encodings encodings = { DW_EH_PE_omit, DW_EH_PE_omit };
	struct frames frames = { .file = file };
	Dwarf_Off offset = 0, common = (Dwarf_Off)-1;
	GArray *spans = spans_new();
	Dwarf_CFI_Entry entry;
	GElf_Shdr header;

	if (elf_file_section(file, ".eh_frame", &header))
		view(&frames, header.sh_addr, header.sh_offset, header.sh_size);
	else if (!locate_by_segments(&frames))
		return spans;
	while (next_entry(&frames, offset, &offset, &entry) == 0) {
		if (dwarf_cfi_cie_p(&entry))
			continue;
		if (entry.fde.CIE_pointer != common) {
			common = entry.fde.CIE_pointer;
			encodings = read_encodings(&frames, common);
		}
		add(spans, &frames, &entry.fde, encodings);
	}
	spans_flatten(spans);
	return spans;
}

GArray *unwind_bounds(const struct elf_file *file)
{
	return collect(file, add_function);
}

GArray *unwind_call_sites(const struct elf_file *file)
{
	return collect(file, add_call_sites);
}
