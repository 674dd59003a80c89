#include "daemon/worker/symbols/register_move.h"

/* Calls write x30, and pointer authentication that or x17. */
#define BRANCH_REGISTERS (1U << 17 | 1U << 30)

static unsigned field(uint32_t word, unsigned low_bit)
{
	return word >> low_bit & 31;
}

static uint32_t a64_spoils(uint32_t word)
{
	const uint32_t first = 1U << field(word, 0), base = 1U << field(word, 5);

	if ((word & 0x1c000000) == 0x10000000 || (word & 0x0a000000) == 0x0a000000)
		return first; /* arithmetic */
	if ((word & 0xff000000) == 0xd4000000)
		return ALL_REGISTERS; /* an exception */
	if ((word & 0xffe00000) == 0xd5200000)
		return first; /* MRS */
	if ((word & 0x1c000000) == 0x14000000)
		return BRANCH_REGISTERS;
	if ((word & 0x3b000000) == 0x39000000) /* a load or a store at an offset */
		return word >> 22 & 3 ? first : 0;
	if ((word & 0x3a000000) == 0x28000000) /* of a pair */
		return base | (word >> 22 & 1 ? first | 1U << field(word, 10) : 0);
	if ((word & 0x3b200000) == 0x38000000 || (word & 0x3b200c00) == 0x38200800)
		return base | first; /* indexed */
	return ALL_REGISTERS;
}

static uint64_t a64_relative_address(uint32_t word, uint64_t address)
{
	uint64_t distance = (word >> 5 & 0x7ffff) << 2 | (word >> 29 & 3);

	distance -= (distance & 1 << 20) << 1;
	return word >> 31 ? ((address >> 12) + distance) << 12 : address + distance;
}

/* The run of ones, rotated, that a 64-bit ORR encodes. */
static uint64_t a64_bit_run(uint32_t word)
{
	const uint64_t ones = UINT64_MAX >> (63 - (word >> 10 & 63));
	const unsigned rotation = word >> 16 & 63;

	return ones >> rotation | ones << (-rotation & 63);
}

struct register_move move_of_a64(uint32_t word, uint64_t address)
{
	struct register_move move = { MOVE_CONSTANT, .to = field(word, 0), .from = field(word, 5) };

	if (move.to == ZERO_OR_SP)
		return (struct register_move){ .spoils = a64_spoils(word) };
	if ((word & 0x7f800000) == 0x52800000) { /* MOVZ */
		move.value = (uint64_t)(word >> 5 & 0xffff) << 16 * (word >> 21 & 3);
	} else if ((word & 0xffc003e0) == 0xb24003e0) { /* ORR with zero */
		move.value = a64_bit_run(word);
	} else if ((word & 0x1f000000) == 0x10000000) { /* ADR, ADRP */
		move.value = a64_relative_address(word, address);
	} else if ((word & 0xff800000) == 0x91000000) { /* ADD */
		move.kind = MOVE_SUM;
		move.value = (uint64_t)(word >> 10 & 0xfff) << 12 * (word >> 22 & 1);
	} else if ((word & 0x7fe0ffe0) == 0x2a0003e0) { /* MOV */
		move.kind = word >> 31 ? MOVE_SUM : MOVE_LOW_HALF;
		move.from = field(word, 16);
	} else if ((word & 0xfffffc00) == 0x93407c00) { /* SXTW */
		move.kind = MOVE_LOW_HALF;
	} else if ((word & 0xffe00c00) == 0x9a800000) { /* CSEL */
		move.kind = MOVE_EITHER;
		move.other = field(word, 16);
	} else {
		return (struct register_move){ .spoils = a64_spoils(word) };
	}
	return move;
}
