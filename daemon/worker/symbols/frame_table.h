/* All that an image's unwind tables say at one instruction: how to get the caller's registers from
 * the function's own. It takes more of the stack and more registers than a sample has.
 */
#pragma once

#include "common/perf/stack_format.h"
#include "daemon/worker/symbols/elf_file.h"

/* By DWARF's numbers. 0 is unknown. */
struct register_file {
	uint64_t pc, words[STACK_REGISTERS];
};

/* The numbers of an architecture's registers. */
struct register_roles {
	unsigned sp, fp, return_address;
	uint32_t preserved; /* a bit for each that a call leaves as it was */
};

struct register_roles register_roles_of(bool has_link_register);

/* From .eh_frame, or else .debug_frame. Returns NULL if neither covers @offset; free() it. */
Dwarf_Frame *frame_table_at(const struct elf_file *file, uint64_t offset);

struct stack_reader {
	bool (*read)(void *context, uint64_t address, uint64_t *ret_word);
	void *context;
};

enum table_outcome { TABLE_STEPPED, TABLE_OUTERMOST, TABLE_FAILED };

/* Turn @registers into the caller's. They are unchanged unless it has stepped. */
enum table_outcome frame_table_step(Dwarf_Frame *table, struct register_roles roles,
				    struct stack_reader stack, struct register_file *registers);
