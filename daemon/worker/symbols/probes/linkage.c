#include "daemon/worker/symbols/probes/linkage.h"

#include <string.h>

#include "daemon/worker/symbols/probes/instruction.h"

#define A64_BTI_C 0xd503245f
#define X86_ENDBR64 "\xf3\x0f\x1e\xfa"

static struct linkage read_symbol(Elf *elf, size_t table, size_t index)
{
	Elf_Scn *section = elf_getscn(elf, table);
	GElf_Shdr header;
	GElf_Sym symbol;

	if (!index || !gelf_getshdr(section, &header) ||
	    !gelf_getsym(elf_getdata(section, NULL), (int)index, &symbol))
		return (struct linkage){ 0 };
	return (struct linkage){
		elf_strptr(elf, header.sh_link, symbol.st_name),
		symbol.st_shndx != SHN_UNDEF && GELF_ST_TYPE(symbol.st_info) == STT_FUNC
			? symbol.st_value
			: 0,
	};
}

struct linkage linkage_of_slot(const struct elf_file *file, uint64_t slot)
{
	GElf_Rela relocation;
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		Elf_Data *data = gelf_getshdr(section, &header) && header.sh_type == SHT_RELA
					 ? elf_getdata(section, NULL)
					 : NULL;

		for (int i = 0; data && gelf_getrela(data, i, &relocation); i++)
			if (relocation.r_offset == slot)
				return read_symbol(file->elf, header.sh_link,
						   GELF_R_SYM(relocation.r_info));
	}
	return (struct linkage){ 0 };
}

/* adrp x16, PAGE; ldr x17, [x16, #OFFSET] */
static uint64_t slot_of_a64_stub(const struct elf_file *file, uint64_t address, uint64_t offset)
{
	const unsigned skipped = elf_file_instruction(file, offset) == A64_BTI_C ? 4 : 0;
	const uint32_t adrp = elf_file_instruction(file, offset + skipped),
		       ldr = elf_file_instruction(file, offset + skipped + 4);
	const int64_t pages = (int64_t)((int32_t)(adrp << 8) >> 13) * 4 + (adrp >> 29 & 3);

	if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211)
		return 0;
	return ((address + skipped) & ~UINT64_C(0xfff)) + (uint64_t)(pages * 4096) +
	       (ldr >> 10 & 0xfff) * 8;
}

static uint64_t slot_of_x86_stub(const struct elf_file *file, uint64_t address, uint64_t offset)
{
	const bool has_pad =
		file->size - offset > 4 && memcmp(file->bytes + offset, X86_ENDBR64, 4) == 0;
	const struct instruction jump = instruction_at(file, address + (has_pad ? 4 : 0));

	return jump.flow == FLOW_INDIRECT_JUMP ? jump.data : 0;
}

bool linkage_of_stub(const struct elf_file *file, uint64_t address, struct linkage *ret_linkage)
{
	uint64_t offset, slot = 0;

	if (elf_file_offset(file, address, &offset))
		slot = (file->machine == EM_AARCH64 ? slot_of_a64_stub
						    : slot_of_x86_stub)(file, address, offset);
	if (slot)
		*ret_linkage = linkage_of_slot(file, slot);
	return slot;
}
