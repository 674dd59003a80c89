/* The instructions that a call of a function may run before it returns, but for the calls it makes:
 * its own, those of its cold parts, and those of the functions that it ends by jumping to.
 */
#pragma once

#include "common/cli/function_reply.h"
#include "daemon/worker/symbols/probes/instruction.h"

struct code_part {
	struct code_range range;
	bool is_followed; /* another function, which the call jumps to */
};

struct function_code {
	const struct elf_file *file;
	GArray *parts;	      /* of struct code_part */
	GArray *instructions; /* of struct instruction, by address */
	bool is_incomplete;   /* some could not be decoded */
};

/* @own has the struct code_range of the function and its pieces, whose size is 0 if unknown. */
struct function_code *function_code_read(const struct elf_file *file, const GArray *own,
					 bool follows);
void function_code_free(struct function_code *code);
DEFINE_AUTO(function_code)

/* The part that holds @address, or NULL. */
const struct code_part *function_code_part(const struct function_code *code, uint64_t address);

/* Do the unwind tables show a frame at @address? A jump from there is no tail call. */
bool function_code_has_frame(const struct function_code *code, uint64_t address);
