/* A64 instructions as text. */
#pragma once

#include "common/base/util.h"

struct disassembler;

struct disassembler *disassembler_new(GError **error);
void disassembler_free(struct disassembler *disassembler);

/* An instruction that is not known becomes ".inst 0x...". */
char *disassemble(struct disassembler *disassembler, uint32_t instruction, uint64_t address);
