/* Where the kernel's code is, and its symbols. */
#pragma once

#include "common/base/util.h"

enum region_kind { REGION_KERNEL, REGION_MODULE, REGION_BPF };

struct kernel_region {
	enum region_kind kind;
	char *name;
	uint64_t start, end; /* the end of a module or a BPF program is an upper bound */
	GString *symbols;    /* lines of kallsyms; empty for a BPF program */
	uint64_t alias_of;   /* where its code can be read, if not at its start */
	uint64_t return_path, init_text; /* the kernel's ret_to_user and _sinittext */
};

struct kernel_region *kernel_region_add(GPtrArray *regions, enum region_kind kind, const char *name,
					uint64_t address);

/* The struct kernel_region of the kernel, first, and of each module and BPF program. This is slow:
 * the kernel formats every symbol.
 */
GPtrArray *kallsyms_read(GError **error);

/* Text that changes when a module comes or goes, and only then. */
char *modules_signature(void);
