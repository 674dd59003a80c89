#include "daemon/worker/decode/follow/a64.h"

#define IS(mask, bits) ((instruction & (mask)) == (bits))

#define RET 0xd65f03c0
#define ERET 0xd69f03e0
#define B_EQ 0x54000000

static int64_t distance(uint32_t instruction, int low, int bits)
{
	return (int64_t)((int32_t)(instruction << (32 - low - bits)) >> (32 - bits)) * A64_SIZE;
}

/* FEAT_CMPBR: CB<cc> with a register or an immediate, CBB<cc> and CBH<cc>. */
static bool is_compare_and_branch(uint32_t instruction)
{
	return IS(0x7f00c000, 0x74000000) || IS(0x7f004000, 0x75000000) ||
	       IS(0xff008000, 0x74008000);
}

/* FEAT_PAuth_LR: RETAASPPC, RETABSPPC and their register forms. */
static bool is_return_with_pc(uint32_t instruction)
{
	return IS(0xffc0001f, 0x5500001f) ||
	       (IS(0xfffffbe0, 0xd65f0be0) && (instruction & 31) != 31);
}

/* FEAT_S1POE2 */
static bool is_texit(uint32_t instruction)
{
	return IS(0xfffffbff, 0xd6ff03e0);
}

static enum ending register_branch_ending(uint32_t instruction)
{
	if (IS(0xffdffc1f, 0xd61f0000) || IS(0xfedff800, 0xd61f0800)) /* BR, BLR, with PAC too */
		return instruction & 1 << 21 ? ENDING_INDIRECT_CALL : ENDING_INDIRECT_JUMP;
	if (IS(0xfffffc1f, 0xd65f0000) || IS(0xfffffbff, 0xd65f0bff) ||
	    is_return_with_pc(instruction))
		return ENDING_RETURN;
	if (instruction == ERET || IS(0xfffffbff, 0xd69f0bff))
		return ENDING_EXCEPTION_RETURN;
	return is_texit(instruction) ? ENDING_INDIRECT_JUMP : ENDING_NONE;
}

static bool is_barrier(uint32_t instruction, bool waits_are_traced)
{
	if (IS(0xfffff0ff, 0xd50330df) || IS(0xffffffe0, 0xd5233060)) /* ISB, TSTART */
		return true;
	/* WFE, WFI, WFET, WFIT */
	return waits_are_traced && (IS(0xffffffdf, 0xd503205f) || IS(0xffffffc0, 0xd5031000));
}

static struct a64_branch conditional(int64_t how_far)
{
	return (struct a64_branch){ .ending = ENDING_JUMP,
				    .conditional = true,
				    .distance = how_far };
}

struct a64_branch a64_classify(uint32_t instruction, bool waits_are_traced)
{
	if (!IS(0x1c000000, 0x14000000)) /* not a branch, exception or system instruction */
		return (struct a64_branch){ .traps = a64_is_undefined(instruction) };
	if (IS(0x7c000000, 0x14000000)) /* B, BL */
		return (struct a64_branch){ .ending = instruction >> 31 ? ENDING_CALL : ENDING_JUMP,
					    .distance = distance(instruction, 0, 26) };
	if (IS(0x7e000000, 0x34000000) || IS(0xff000000, B_EQ)) /* CBZ, CBNZ, B.cond, BC.cond */
		return conditional(distance(instruction, 5, 19));
	if (IS(0x7e000000, 0x36000000)) /* TBZ, TBNZ */
		return conditional(distance(instruction, 5, 14));
	if (is_compare_and_branch(instruction))
		return conditional(distance(instruction, 5, 9));
	if (is_barrier(instruction, waits_are_traced))
		return (struct a64_branch){ .ending = ENDING_BARRIER, .distance = A64_SIZE };
	return (struct a64_branch){
		.ending = register_branch_ending(instruction),
		.traps = IS(0xffe0001f, 0xd4000001) || IS(0xffe0001f, 0xd4200000), /* SVC, BRK */
	};
}

uint32_t a64_for_opencsd(uint32_t instruction)
{
	if (!IS(0x1c000000, 0x14000000))
		return instruction;
	if (is_compare_and_branch(instruction))
		return B_EQ | ((uint32_t)(distance(instruction, 5, 9) / A64_SIZE) & 0x7ffff) << 5;
	return is_return_with_pc(instruction) || is_texit(instruction) ? RET : instruction;
}
