/* The functions and source lines of one image, by offset in its file. */
#pragma once

#include "common/base/util.h"

struct symbols;

enum symbol_kind {
	SYMBOL_FUNCTION,
	SYMBOL_STUB,	  /* a PLT entry or a linker's veneer: it only passes a branch on */
	SYMBOL_LAZY_STUB, /* the head of a PLT, which jumps to the dynamic linker's resolver */
};

struct symbol {
	uint64_t entry;	  /* where the function starts; for a .cold part, where its owner does */
	const char *name; /* mangled; NULL if only its bounds are known, from unwind tables */
	enum symbol_kind kind;
};

struct symbol_alias {
	uint64_t entry;
	const char *name; /* mangled */
	bool is_folded;	  /* it is another function with the same code, not another spelling */
};

struct source_frame {
	const char *function; /* mangled, or NULL */
	const char *file;
	int line;
};

struct debug_search {
	const char *image_path; /* as it was on the traced machine */
	const char *known_file; /* a debug file to try first, or NULL; it need not exist */
	const char *symfs;	/* stands for the traced machine's root, or NULL */
	const char *cache;	/* what backtrail-fetch fills, or NULL */
	bool debuginfod;
};

/* Read the ELF file @path and its separate debug information. A file that is no ELF file, or is
 * damaged, has no symbols. DWARF is not read until lines are asked for.
 */
struct symbols *symbols_from_elf(const char *path, const struct debug_search *search);

/* Read a list in @format, "kallsyms" or "perfmap", for @size bytes that were at @address. */
struct symbols *symbols_from_list(const char *path, const char *format, uint64_t address,
				  uint64_t size);

void symbols_free(struct symbols *symbols);
DEFINE_AUTO(symbols)

/* Returns false unless a function is known to hold @offset. O(log n); safe from many threads. */
bool symbols_find(const struct symbols *symbols, uint64_t offset, struct symbol *ret_symbol);

/* The other names of the function at the offset @entry. */
const struct symbol_alias *symbols_aliases(const struct symbols *symbols, uint64_t entry,
					   size_t *ret_count);
/* Is it an ELF file whose own functions a debug file would name? */
bool symbols_are_stripped(const struct symbols *symbols);

/* Is the run-time @address a landing pad of the function at the offset @entry? With a
 * @return_address other than 0: is it the pad for exceptions from that call?
 */
bool symbols_lands(struct symbols *symbols, uint64_t entry, uint64_t address,
		   uint64_t return_address);

struct variable {
	uint64_t start, end;
	const char *name; /* mangled; NULL for a stretch between variables */
};

/* What the image has at the run-time @address, if its code from @code_offset on is mapped at
 * @code_address. Returns false if that address is outside the image.
 */
bool symbols_variable(struct symbols *symbols, uint64_t code_offset, uint64_t code_address,
		      uint64_t address, struct variable *ret_variable);

/* Is the image a Go program? @symbols may be NULL. */
bool symbols_are_of_go(const struct symbols *symbols);

/* The separate debug file that was used, or NULL. */
const char *symbols_debug_file(const struct symbols *symbols);

/* Fill @frames (struct source_frame) for @offset, innermost inlined function first. */
void symbols_source(struct symbols *symbols, uint64_t offset, GArray *frames);

/* A C++ or Rust name as people write it; any other name unchanged. */
char *symbol_demangle(const char *name);

/* Returns false unless @path is an ELF file for Arm. The id, which is set for any ELF file, is
 * hexadecimal, or NULL if absent.
 */
bool elf_identify(const char *path, char **ret_build_id);
/* Why elf_identify() fails for @path, as a clause such as "is empty". */
const char *elf_refusal(const char *path);
/* If @path is an ELF file that ends before its headers say, a clause that says so; else NULL. */
char *elf_shortfall(const char *path);
