/* The table that Go's runtime keeps of its own functions (.gopclntab), from Go 1.18 on. Stripping
 * leaves it in. Addresses are the file's own, and texts last as long as the file is open.
 */
#pragma once

#include "common/base/util.h"

struct elf_file;
struct go_table;

struct go_function {
	uint64_t entry, end;
	const char *name;
	bool is_assembly;
	bool moves_sp; /* in a way that its frame's size does not tell */
	uint64_t record;
};

/* NULL unless @file is a Go program for a 64-bit machine, with a table that can be read. */
struct go_table *go_table_open(const struct elf_file *file);

/* All of these take a NULL @table, which has no functions. */
size_t go_table_count(const struct go_table *table);
struct go_function go_table_function(const struct go_table *table, size_t index);
bool go_table_find(const struct go_table *table, uint64_t address,
		   struct go_function *ret_function);
bool go_table_holds(const struct go_table *table, uint64_t address);

/* How far the stack pointer at @address is below its value at the entry, or -1. */
int32_t go_frame_size(const struct go_table *table, const struct go_function *function,
		      uint64_t address);

/* Is it a wrapper that the compiler made? */
bool go_function_is_generated(const struct go_table *table, const struct go_function *function);
/* The name of some function into which the one called @name was inlined, or NULL. */
const char *go_inliner_of(const struct go_table *table, const char *name);

/* As symbols_source(). */
void go_source(const struct go_table *table, const struct go_function *function, uint64_t address,
	       GArray *frames);
