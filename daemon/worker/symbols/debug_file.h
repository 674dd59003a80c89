/* Finding separate debug information. A file is taken only if its build id, or else the checksum in
 * the debug link, shows that it belongs to the image.
 */
#pragma once

#include "daemon/worker/symbols/elf_file.h"
#include "daemon/worker/symbols/symbols.h"

/* NULL if there is none, or if @file has its own. */
char *debug_file_find(const struct elf_file *file, const struct debug_search *search);

/* The file that @dwarf shares with those of other binaries, or NULL. */
char *debug_file_find_shared(const struct elf_file *file, Dwarf *dwarf);
