/* Code that a program has copied to other memory at the same address, as for huge pages. */
#pragma once

#include "daemon/tracker/maps.h"

/* How far from such a copy the rest of its file may be mapped. */
#define MOVED_TEXT_REACH (4 * MIB)

/* Is it memory of a kind that programs move their text to? */
bool may_hold_moved_text(const struct sideband_file *file);

/* The struct maps_entry of each such copy in @tid's process, as the mapping of its file that it
 * stands for. NULL if a filesystem did not answer. It blocks.
 */
GArray *moved_text_find(int tid);
