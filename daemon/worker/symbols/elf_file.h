/* An ELF file opened through libdwfl, which joins it with its debug file and MiniDebugInfo. */
#pragma once

#include <elfutils/libdwfl.h>

#include "daemon/worker/symbols/go_table.h"

/* An executable section, or a segment in a file without sections. */
struct code_region {
	uint64_t address, offset, size;
};

struct elf_file {
	Dwfl *dwfl;
	Dwfl_Module *module;
	Elf *elf;
	GElf_Addr bias; /* libdwfl's addresses less the file's own */
	GElf_Half machine;
	const uint8_t *bytes;
	size_t size;
	GArray *regions;     /* by address */
	struct go_table *go; /* or NULL */
	/* Set these before asking libdwfl for symbols or DWARF. It looks nowhere by itself. */
	const char *debug_file, *symfs;
};

/* Returns NULL unless @path is a regular file in ELF format. */
struct elf_file *elf_file_open(const char *path);
void elf_file_free(struct elf_file *file);
DEFINE_AUTO(elf_file)

/* Returns -1 unless @path is a regular file. Never blocks on a FIFO. */
int open_regular(const char *path);
/* To that function, a file on standard input, which this user may not be allowed to open. */
#define LENT_FILE "[standard input]"

/* Hexadecimal, or NULL. */
char *elf_file_build_id(const struct elf_file *file);
/* NULL if it is absent or has no bytes in this file. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *ret_header);

/* Between the file's own addresses and its offsets. These fail outside code. */
const struct code_region *elf_file_region(const struct elf_file *file, uint64_t offset);
bool elf_file_offset(const struct elf_file *file, uint64_t address, uint64_t *ret_offset);
bool elf_file_address(const struct elf_file *file, uint64_t offset, uint64_t *ret_address);

/* The A64 instruction at @offset; 0, which is undefined, past the end or in another machine's. */
uint32_t elf_file_instruction(const struct elf_file *file, uint64_t offset);
