/* The code through which a kernel with page-table isolation is entered and left. It runs at a fixed
 * alias that neither /proc/kallsyms nor /proc/kcore knows.
 */
#pragma once

#include "daemon/images/kallsyms.h"

/* Add its struct kernel_region to those of kallsyms_read(), if it is in use and can be found. */
void trampoline_add(GPtrArray *regions);
