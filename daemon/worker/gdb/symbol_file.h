/* ELF files that hold nothing but the names of functions, for code that has no file for gdb. */
#pragma once

#include "common/base/util.h"

struct named_code {
	uint64_t address, size;
	const char *name;
};

struct symbol_text {
	uint64_t address, size;
	uint64_t
		entry; /* as a separate debug file, it must have that of the file which it is for */
};

/* Write @functions, which are struct named_code within @text. */
bool symbol_file_write(const char *path, struct symbol_text text, const GArray *functions,
		       GError **error);
