/* The registers and the memory in the core of an AArch64 process. */
#pragma once

#include "common/base/util.h"

#define CORE_PC 32

/* As the kernel's notes have them. */
struct core_thread {
	int tid;	      /* in the process's own namespace */
	uint64_t general[34]; /* x0 to x30, sp, pc and pstate */
	bool has_vectors;
	uint8_t vectors[32 * 16 + 2 * 4]; /* v0 to v31, fpsr and fpcr */
};

struct core_file {
	int fd;
	GArray *threads; /* the one that crashed is first; never empty */
	GArray *loads;
	bool signs_pointers;
	uint64_t signature_masks[2]; /* of data and of code */
};

/* One that zstd compressed is unpacked into a scratch file. */
struct core_file *core_file_open(const char *path, GError **error);
void core_file_free(struct core_file *core);
DEFINE_AUTO(core_file)

/* Returns how many bytes it holds from @address on, up to @size. */
size_t core_file_read(const struct core_file *core, uint64_t address, uint8_t *bytes, size_t size);
