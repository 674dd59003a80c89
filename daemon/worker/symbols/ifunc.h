/* The variants of an indirect function, among which its resolver chooses when a program starts. */
#pragma once

#include "daemon/worker/symbols/elf_file.h"

/* The uint64_t offsets of the code that the resolver at @offset is seen to return. One that it
 * loads from memory, or gets from another function, is not among them.
 */
GArray *ifunc_variants(const struct elf_file *file, uint64_t offset);
