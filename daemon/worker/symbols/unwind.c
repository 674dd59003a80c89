/* libdw splits .eh_frame into entries, but leaves their pointers encoded. */
#include "daemon/worker/symbols/unwind.h"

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

/* Only the fixed-size encodings, which are all that Arm toolchains use here. */
static bool read_pointer(const struct frames *frames, const uint8_t **at, const uint8_t *end,
			 uint8_t encoding, uint64_t *ret_value)
{
	uint8_t format = encoding & FORMAT_MASK & (uint8_t)~DW_EH_PE_signed;
	size_t size = format == DW_EH_PE_absptr
			      ? gelf_fsize(frames->file->elf, ELF_T_ADDR, 1, EV_CURRENT)
			      : (size_t)1 << (format - 1);
	uint64_t value = 0;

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

/* How the functions that share the entry at @offset give their addresses. */
static uint8_t address_encoding(struct frames *frames, Dwarf_Off offset)
{
	Dwarf_CFI_Entry entry;
	const uint8_t *at, *end;
	uint64_t personality;

	if (next_entry(frames, offset, &offset, &entry) != 0 || !dwarf_cfi_cie_p(&entry))
		return DW_EH_PE_omit;
	if (entry.cie.augmentation[0] != 'z')
		return DW_EH_PE_absptr;
	at = entry.cie.augmentation_data;
	end = at + entry.cie.augmentation_data_size;
	for (const char *letter = entry.cie.augmentation; *letter && at < end; letter++) {
		uint8_t encoding = *at;

		if (*letter == 'R')
			return encoding;
		at += *letter == 'L' || *letter == 'P';
		if (*letter == 'P' && !read_pointer(frames, &at, end, encoding, &personality))
			return DW_EH_PE_omit;
	}
	return DW_EH_PE_absptr;
}

static void view(struct frames *frames, uint64_t address, uint64_t offset, uint64_t size)
{
	const struct elf_file *file = frames->file;

	offset = MIN(offset, file->size);
	frames->address = address;
	frames->data.d_buf = (void *)(file->bytes + offset);
	frames->data.d_size = MIN(size, file->size - offset);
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
	for (int i = 0; address && gelf_getphdr(frames->file->elf, i, &segment); i++) {
		uint64_t skipped = address - segment.p_vaddr;

		if (segment.p_type == PT_LOAD && skipped < segment.p_filesz) {
			view(frames, address, segment.p_offset + skipped,
			     segment.p_filesz - skipped);
			return true;
		}
	}
	return false;
}

static void add_function(GArray *bounds, const struct frames *frames, const Dwarf_FDE *entry,
			 uint8_t encoding)
{
	const uint8_t *at = entry->start;
	uint64_t address, size, offset;

	if (read_pointer(frames, &at, entry->end, encoding, &address) &&
	    read_pointer(frames, &at, entry->end, encoding & FORMAT_MASK, &size) &&
	    elf_file_offset(frames->file, address, &offset) && size <= frames->file->size - offset)
		spans_add(bounds, offset, offset + size, NULL, SYMBOL_FUNCTION);
}

GArray *unwind_bounds(const struct elf_file *file)
{
	struct frames frames = { .file = file };
	Dwarf_Off offset = 0, common = (Dwarf_Off)-1;
	uint8_t encoding = DW_EH_PE_omit;
	GArray *bounds = spans_new();
	Dwarf_CFI_Entry entry;
	GElf_Shdr header;

	if (elf_file_section(file, ".eh_frame", &header))
		view(&frames, header.sh_addr, header.sh_offset, header.sh_size);
	else if (!locate_by_segments(&frames))
		return bounds;
	while (next_entry(&frames, offset, &offset, &entry) == 0) {
		if (dwarf_cfi_cie_p(&entry))
			continue;
		if (entry.fde.CIE_pointer != common) {
			common = entry.fde.CIE_pointer;
			encoding = address_encoding(&frames, common);
		}
		add_function(bounds, &frames, &entry.fde, encoding);
	}
	spans_flatten(bounds);
	return bounds;
}
