/* What an instruction does to the general registers, as far as it takes to follow a constant. */
#pragma once

#include "common/base/util.h"

#define GENERAL_REGISTERS 32
#define ZERO_OR_SP 31
#define ALL_REGISTERS UINT32_MAX

enum move_kind {
	MOVE_NOTHING,
	MOVE_CONSTANT, /* `to` gets `value` */
	MOVE_SUM,      /* `from` plus `value` */
	MOVE_LOW_HALF, /* the low 32 bits of `from`, extended in some way */
	MOVE_EITHER,   /* `from` or `other` */
};

struct register_move {
	enum move_kind kind;
	unsigned to, from, other;
	uint64_t value;
	uint32_t spoils; /* a bit for each register that it may change in any other way */
};

/* A call's own effect, without that of the function that it calls. */
struct register_move move_of_a64(uint32_t word, uint64_t address);
