/* The A64 instructions at which trace ends a range. */
#pragma once

#include "daemon/worker/model/range.h"

#define A64_SIZE 4

struct a64_branch {
	enum ending ending; /* ENDING_NONE if it is no branch */
	bool conditional;
	bool traps; /* no branch, but it always raises an exception: SVC, BRK, UDF */
	int64_t distance;
};

struct a64_branch a64_classify(uint32_t instruction, bool waits_are_traced);

/* An instruction that branches as @instruction does and that every OpenCSD knows. */
uint32_t a64_for_opencsd(uint32_t instruction);

static inline bool a64_is_undefined(uint32_t instruction)
{
	return instruction >> 16 == 0;
}

/* NOP, BTI, PACIASP and their kin. */
static inline bool a64_is_hint(uint32_t instruction)
{
	return (instruction & 0xfffff01f) == 0xd503201f;
}
