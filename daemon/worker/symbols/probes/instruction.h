/* What placing a probe needs to know of an A64 or x86-64 instruction. */
#pragma once

#include "daemon/worker/symbols/elf_file.h"
#include "daemon/worker/symbols/register_move.h"

enum instruction_flow {
	FLOW_ON,
	FLOW_CALL,
	FLOW_RETURN,
	FLOW_JUMP,
	FLOW_CONDITIONAL_JUMP,
	FLOW_INDIRECT_JUMP,
	FLOW_STOP, /* a trap */
};

/* What the kernel does with it under a uprobe. */
enum probing {
	PROBING_STEPPED,
	PROBING_EMULATED,
	PROBING_UNSAFE,	 /* refuses it or gets it wrong, but the next one will do as well */
	PROBING_BARRIER, /* the same, and the next one is no substitute */
};

#define POPS_UNKNOWN (-1)

struct instruction {
	uint64_t address;
	unsigned size; /* 0 if the bytes are no instruction */
	enum instruction_flow flow;
	enum probing probing;
	uint64_t target; /* of a direct jump or call */
	uint64_t data;	 /* an address that it loads from or takes, relative to its own; or 0 */
	bool adds;	 /* two registers, as for a jump through a table of offsets */
	bool is_switch;	 /* an indirect jump that is marked as one */
	/* A64 only. A trap between an exclusive load and its store fails the store, for ever. */
	bool opens_exclusive, closes_exclusive;
	int pops;		   /* what it adds to the stack pointer */
	struct register_move move; /* rax is register 0 */
};

struct instruction instruction_at(const struct elf_file *file, uint64_t address);

static inline bool instruction_takes_probe(const struct instruction *instruction)
{
	return instruction->size && instruction->probing <= PROBING_EMULATED;
}

static inline bool instruction_falls_through(const struct instruction *instruction)
{
	return instruction->flow == FLOW_ON || instruction->flow == FLOW_CALL ||
	       instruction->flow == FLOW_CONDITIONAL_JUMP;
}

/* Does anything in @file look like a direct call of @address, or a jump to it? */
bool code_refers_to(const struct elf_file *file, uint64_t address);
