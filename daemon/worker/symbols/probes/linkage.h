/* Where a jump through the procedure linkage table or the global offset table leads. */
#pragma once

#include "daemon/worker/symbols/elf_file.h"

struct linkage {
	const char *name; /* of the symbol, or NULL */
	uint64_t address; /* if this file defines the function, though another may take its place */
};

/* Is the code at @address a stub that jumps by way of the global offset table? */
bool linkage_of_stub(const struct elf_file *file, uint64_t address, struct linkage *ret_linkage);
struct linkage linkage_of_slot(const struct elf_file *file, uint64_t slot);
