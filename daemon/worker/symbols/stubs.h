/* The code that linkers make: PLT entries, and veneers that extend a branch's reach. */
#pragma once

#include "daemon/worker/symbols/elf_file.h"
#include "daemon/worker/symbols/table.h"

bool name_is_veneer(const char *name);

/* Add the stubs that lie between the flat spans of @symbols, knowing them by their instructions. */
void stubs_add(struct symbols *symbols, const struct elf_file *file);
