#pragma once

#include "daemon/worker/symbols/elf_file.h"

/* The functions that .eh_frame describes, as flat spans without names. */
GArray *unwind_bounds(const struct elf_file *file);

/* The code from which an exception goes to a landing pad, as flat spans whose entry is that pad. */
GArray *unwind_call_sites(const struct elf_file *file);
