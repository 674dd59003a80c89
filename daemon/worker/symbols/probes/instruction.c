/* What can be probed follows arch/arm64/kernel/probes/decode-insn.c and arch/x86/kernel/uprobes.c,
 * by the strictest of the kernels since 5.15. A refusal is silent if the program starts later.
 */
#include "daemon/worker/symbols/probes/instruction.h"

#include <capstone/capstone.h>
#include <string.h>

#define A64_SP 31
#define X86_MAX_SIZE 15

static int64_t signed_field(uint32_t word, unsigned low, unsigned bits)
{
	return (int32_t)(word << (32 - low - bits)) >> (32 - bits);
}

static uint64_t a64_target(uint64_t address, uint32_t word, unsigned low, unsigned bits)
{
	return address + (uint64_t)(signed_field(word, low, bits) * 4);
}

static bool decode_a64_branch(struct instruction *it, uint32_t word)
{
	it->probing = PROBING_EMULATED;
	if ((word & 0x7c000000) == 0x14000000) {
		it->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
		it->target = a64_target(it->address, word, 0, 26);
	} else if ((word & 0xff000000) == 0x54000000 || (word & 0x7c000000) == 0x34000000) {
		it->flow = FLOW_CONDITIONAL_JUMP;
		it->target = a64_target(it->address, word, 5,
					(word & 0x7e000000) == 0x36000000 ? 14 : 19);
		if ((word & 0xff000010) == 0x54000010) /* bc.cond */
			it->probing = PROBING_BARRIER;
	} else if ((word & 0xfe000000) == 0xd6000000) {
		static const enum instruction_flow flows[] = { FLOW_INDIRECT_JUMP, FLOW_CALL,
							       FLOW_RETURN, FLOW_STOP };

		it->flow = flows[word >> 21 & 3];
		if (word & 0x0180fc1f) /* it authenticates a pointer */
			it->probing = PROBING_BARRIER;
	} else if ((word & 0xffc0001f) == 0x5500001f) { /* retaasppc, retabsppc */
		it->flow = FLOW_RETURN;
		it->probing = PROBING_BARRIER;
	} else {
		return false;
	}
	return true;
}

static enum probing probing_of_a64_system(uint32_t word)
{
	const bool is_nop = word == 0xd503201f, is_bti = (word & 0xffffff3f) == 0xd503241f,
		   signs = (word & 0xffffff9f) == 0xd503231f,
		   reads_thread_pointer = (word & 0xffffffe0) == 0xd53bd040;

	if (is_nop || is_bti || signs || reads_thread_pointer)
		return PROBING_STEPPED;
	return (word & 0xff000000) == 0xd4000000 ? PROBING_BARRIER : PROBING_UNSAFE;
}

static int a64_pops(uint32_t word)
{
	const bool to_sp = (word & 31) == A64_SP, from_sp = (word >> 5 & 31) == A64_SP;

	if ((word & 0xff800000) == 0x91000000 && to_sp && from_sp) /* add sp, sp, #n */
		return (int)((word >> 10 & 0xfff) << (word >> 22 & 1 ? 12 : 0));
	if (to_sp && ((word & 0x3f000000) == 0x11000000 || (word & 0x3fe00000) == 0x0b200000 ||
		      (word & 0x1f800000) == 0x12000000 || (word & 0xff000000) == 0x04000000))
		return POPS_UNKNOWN;
	if (from_sp && (word & 0x3a800000) == 0x28800000) { /* a pair, with write-back */
		int64_t scale = word >> 26 & 1 ? 4 << (word >> 30) : 4 << (word >> 31);

		return (int)MAX(signed_field(word, 15, 7) * scale, POPS_UNKNOWN);
	}
	if (from_sp && (word & 0x3b200400) == 0x38000400) /* one register, with write-back */
		return (int)MAX(signed_field(word, 12, 9), POPS_UNKNOWN);
	return 0;
}

/* By hand, since Debian's Capstone knows no pointer authentication. */
static void decode_a64(struct instruction *it, const uint8_t *code, size_t size)
{
	uint32_t word;

	if (size < sizeof(word) || it->address % sizeof(word))
		return;
	memcpy(&word, code, sizeof(word));
	it->size = sizeof(word);
	if (decode_a64_branch(it, word))
		return;
	it->probing = PROBING_STEPPED;
	if (word >> 16 == 0 || (word & 0xffe0001f) == 0xd4200000) { /* udf, brk */
		it->flow = FLOW_STOP;
		it->probing = PROBING_BARRIER;
	} else if ((word & 0xfe000000) == 0xd4000000) {
		it->probing = probing_of_a64_system(word);
	} else if ((word & 0x1f000000) == 0x10000000) { /* adr, adrp */
		it->probing = PROBING_EMULATED;
		it->data = word >> 31 ? 0 : a64_target(it->address, word, 5, 19);
	} else if ((word & 0x3b000000) == 0x18000000) { /* a load of a literal */
		it->probing = PROBING_UNSAFE;
		it->data = a64_target(it->address, word, 5, 19);
	} else if ((word & 0x3f000000) == 0x08000000) { /* exclusive, ordered, or cas */
		const bool is_exclusive = !(word >> 23 & 1) && (word >> 31 || !(word >> 21 & 1));

		it->opens_exclusive = is_exclusive && word >> 22 & 1;
		it->closes_exclusive = is_exclusive && !it->opens_exclusive;
		it->probing = is_exclusive ? PROBING_BARRIER : PROBING_UNSAFE;
	} else if ((word & 0x3b200c00) == 0x19000400) { /* a part of a copy or a fill */
		it->probing = PROBING_BARRIER;
	} else {
		it->adds = (word & 0xff000000) == 0x8b000000;
		it->pops = a64_pops(word);
	}
}

static csh x86_decoder(void)
{
	static csh handle;

	if (!handle && (cs_open(CS_ARCH_X86, CS_MODE_64, &handle) != CS_ERR_OK ||
			cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON) != CS_ERR_OK))
		out_of_memory();
	return handle;
}

static bool is_one_of(uint8_t byte, const char *bytes)
{
	return byte && strchr(bytes, byte);
}

static enum probing probing_of_x86(const struct instruction *it, const cs_insn *decoded)
{
	const uint8_t *byte = decoded->bytes, *last = byte + decoded->size - 1;
	const enum probing refused = it->flow == FLOW_ON ? PROBING_UNSAFE : PROBING_BARRIER;
	bool repeats = false;

	/* Of the prefixes, lock and the segments without a base are refused. */
	for (; byte < last && is_one_of(*byte, "\x26\x2e\x36\x3e\xf0\x64\x65\x66\x67\xf2\xf3");
	     byte++) {
		if (is_one_of(*byte, "\x26\x2e\x36\x3e\xf0") || (*byte == 0x66 && it->target))
			return refused;
		repeats |= *byte >= 0xf2;
	}
	byte += byte < last && (*byte & 0xf0) == 0x40;
	/* The kernel takes the opcode of some vector instructions for that of a jump. */
	if (is_one_of(*byte, "\xc4\xc5\x62") || (repeats && *byte >= 0xa4 && *byte <= 0xaf))
		return PROBING_UNSAFE;
	/* pushf would show the trap flag; a system call could sleep out of line. */
	if (it->flow == FLOW_STOP || is_one_of(*byte, "\x9c\x9d\x8e\x8f") ||
	    cs_insn_group(x86_decoder(), decoded, CS_GRP_INT) ||
	    cs_insn_group(x86_decoder(), decoded, CS_GRP_PRIVILEGE) ||
	    decoded->id == X86_INS_XBEGIN)
		return PROBING_BARRIER;
	return (it->target && (*byte & 0xfc) != 0xe0) || (*byte & 0xf8) == 0x50 || *byte == 0x90
		       ? PROBING_EMULATED
		       : PROBING_STEPPED;
}

static enum instruction_flow flow_of_x86(const cs_insn *decoded, bool is_direct)
{
	if (cs_insn_group(x86_decoder(), decoded, CS_GRP_RET))
		return FLOW_RETURN;
	if (cs_insn_group(x86_decoder(), decoded, CS_GRP_CALL))
		return FLOW_CALL;
	if (decoded->id == X86_INS_JMP)
		return is_direct ? FLOW_JUMP : FLOW_INDIRECT_JUMP;
	if (is_direct && (cs_insn_group(x86_decoder(), decoded, CS_GRP_JUMP) ||
			  cs_insn_group(x86_decoder(), decoded, CS_GRP_BRANCH_RELATIVE)))
		return FLOW_CONDITIONAL_JUMP;
	return decoded->id == X86_INS_UD2 || decoded->id == X86_INS_HLT ||
			       decoded->id == X86_INS_INT3
		       ? FLOW_STOP
		       : FLOW_ON;
}

/* A register's number, by any of the names of its parts; -1 if it is of another kind. */
static int x86_register_number(unsigned name)
{
	static const x86_reg oldest[][5] = {
		{ X86_REG_RAX, X86_REG_EAX, X86_REG_AX, X86_REG_AL, X86_REG_AH },
		{ X86_REG_RCX, X86_REG_ECX, X86_REG_CX, X86_REG_CL, X86_REG_CH },
		{ X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL, X86_REG_DH },
		{ X86_REG_RBX, X86_REG_EBX, X86_REG_BX, X86_REG_BL, X86_REG_BH },
		{ X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL, X86_REG_SIL },
		{ X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL, X86_REG_DIL },
	};
	static const x86_reg eighth[] = { X86_REG_R8, X86_REG_R8D, X86_REG_R8W, X86_REG_R8B };

	for (unsigned i = 0; i < G_N_ELEMENTS(oldest); i++)
		for (unsigned part = 0; part < G_N_ELEMENTS(oldest[i]); part++)
			if (oldest[i][part] == name)
				return (int)i;
	for (unsigned part = 0; part < G_N_ELEMENTS(eighth); part++)
		if (name - eighth[part] < 8)
			return (int)(8 + name - eighth[part]);
	return -1;
}

static int x86_whole_register(const cs_x86_op *operand)
{
	return operand->type == X86_OP_REG && operand->size == sizeof(uint64_t)
		       ? x86_register_number(operand->reg)
		       : -1;
}

static uint32_t x86_spoils(const cs_insn *decoded)
{
	uint8_t n_read, n_written;
	cs_regs read, written;
	uint32_t spoils = 0;

	if (cs_regs_access(x86_decoder(), decoded, read, &n_read, written, &n_written) != CS_ERR_OK)
		return ALL_REGISTERS;
	for (unsigned i = 0; i < n_written; i++)
		if (x86_register_number(written[i]) >= 0)
			spoils |= 1U << x86_register_number(written[i]);
	return spoils;
}

static struct register_move move_of_x86(const struct instruction *it, const cs_insn *decoded)
{
	const cs_x86 *x86 = &decoded->detail->x86;
	const int to = x86->op_count == 2 ? x86_whole_register(&x86->operands[0]) : -1;
	const int from = to >= 0 ? x86_whole_register(&x86->operands[1]) : -1;
	struct register_move move = { .to = (unsigned)to, (unsigned)from, (unsigned)to };

	if (to >= 0 && decoded->id == X86_INS_LEA && it->data)
		return (struct register_move){ MOVE_CONSTANT, move.to, .value = it->data };
	if (from >= 0 && decoded->id == X86_INS_MOV)
		move.kind = MOVE_SUM;
	else if (from >= 0 && cs_insn_group(x86_decoder(), decoded, X86_GRP_CMOV))
		move.kind = MOVE_EITHER;
	return move.kind ? move : (struct register_move){ .spoils = x86_spoils(decoded) };
}

static void decode_x86(struct instruction *it, const uint8_t *code, size_t size)
{
	const cs_x86 *x86;
	cs_insn *decoded;
	bool is_direct;

	if (cs_disasm(x86_decoder(), code, MIN(size, X86_MAX_SIZE), it->address, 1, &decoded) != 1)
		return;
	x86 = &decoded->detail->x86;
	is_direct = x86->op_count && x86->operands[0].type == X86_OP_IMM;
	it->size = decoded->size;
	it->flow = flow_of_x86(decoded, is_direct);
	if (is_direct && it->flow != FLOW_ON && it->flow != FLOW_RETURN)
		it->target = (uint64_t)x86->operands[0].imm;
	for (unsigned i = 0; i < x86->op_count; i++)
		if (x86->operands[i].type == X86_OP_MEM && x86->operands[i].mem.base == X86_REG_RIP)
			it->data = it->address + it->size + (uint64_t)x86->operands[i].mem.disp;
	it->adds = decoded->id == X86_INS_ADD && x86->operands[1].type == X86_OP_REG;
	it->is_switch = it->flow == FLOW_INDIRECT_JUMP && *code == 0x3e; /* notrack */
	it->probing = probing_of_x86(it, decoded);
	it->pops = POPS_UNKNOWN;
	it->move = move_of_x86(it, decoded);
	cs_free(decoded, 1);
}

struct instruction instruction_at(const struct elf_file *file, uint64_t address)
{
	struct instruction it = { .address = address, .flow = FLOW_STOP };
	static GMutex decoder_lock;
	uint64_t offset;
	HOLD(&decoder_lock);

	if (!elf_file_offset(file, address, &offset))
		return it;
	it.flow = FLOW_ON;
	(file->machine == EM_AARCH64 ? decode_a64 : decode_x86)(&it, file->bytes + offset,
								file->size - offset);
	if (!it.size)
		it.flow = FLOW_STOP;
	else if (file->machine == EM_AARCH64)
		it.move = move_of_a64(elf_file_instruction(file, offset), address);
	return it;
}

static bool bytes_refer_to(const struct elf_file *file, const uint8_t *code, uint64_t here,
			   uint64_t address)
{
	uint32_t word;

	memcpy(&word, code + (file->machine != EM_AARCH64), sizeof(word));
	if (file->machine == EM_AARCH64)
		return (word & 0x7c000000) == 0x14000000 &&
		       a64_target(here, word, 0, 26) == address;
	if (*code == 0xeb)
		return here + 2 + (uint64_t)(int64_t)(int8_t)code[1] == address;
	return (*code & 0xfe) == 0xe8 && here + 5 + (uint64_t)(int64_t)(int32_t)word == address;
}

bool code_refers_to(const struct elf_file *file, uint64_t address)
{
	const unsigned step = file->machine == EM_AARCH64 ? 4 : 1, length = step == 4 ? 4 : 5;

	for (unsigned i = 0; i < file->regions->len; i++) {
		const struct code_region *region =
			&g_array_index(file->regions, struct code_region, i);

		for (uint64_t at = 0; at + length <= region->size; at += step)
			if (bytes_refer_to(file, file->bytes + region->offset + at,
					   region->address + at, address))
				return true;
	}
	return false;
}
