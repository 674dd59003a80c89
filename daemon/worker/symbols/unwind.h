#pragma once

#include "daemon/worker/symbols/elf_file.h"

/* The functions that .eh_frame describes, as flat spans without names. */
GArray *unwind_bounds(const struct elf_file *file);
