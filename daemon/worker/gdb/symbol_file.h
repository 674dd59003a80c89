/* ELF files that hold nothing but the names of functions, for code that has no file for gdb. */
#pragma once

#include "common/base/util.h"

struct named_code {
	uint64_t address, size;
	const char *name;
};

/* Write @functions, which are struct named_code within @size bytes at @address. The file's entry
 * point is that address.
 */
bool symbol_file_write(const char *path, uint64_t address, uint64_t size, const GArray *functions,
		       GError **error);
