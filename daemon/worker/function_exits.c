/* At a return, and at a jump that ends the function, the stack pointer is what it was at the entry.
 * So it does no harm to probe a jump that turns out to be a `switch`, or the return of a function
 * that is also called: the daemon ignores an exit that is deeper in the stack than the call.
 */
#include "daemon/worker/function_exits.h"

#include <capstone/capstone.h>
#include <string.h>

#define MAX_FUNCTIONS 64

enum flow { FLOW_ON, FLOW_RETURN, FLOW_JUMP, FLOW_CONDITIONAL_JUMP, FLOW_INDIRECT_JUMP };

struct step {
	enum flow flow;
	size_t size; /* 0 if the bytes are no instruction */
	GElf_Addr target;
};

struct walk {
	Dwfl_Module *module;
	GArray *functions;
	struct function_reply *reply;
	csh x86;
};

bool code_file_offset(Dwfl_Module *module, GElf_Addr address, uint64_t *ret_offset)
{
	GElf_Addr bias;
	Elf *elf = dwfl_module_getelf(module, &bias);
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
		    address - bias - segment.p_vaddr < segment.p_filesz) {
			*ret_offset = address - bias - segment.p_vaddr + segment.p_offset;
			return true;
		}
	return false;
}

static GElf_Addr branch_target(GElf_Addr address, uint32_t word, unsigned low, unsigned bits)
{
	return address + (GElf_Addr)(((int32_t)(word << (32 - low - bits)) >> (32 - bits)) * 4);
}

/* By hand, since Debian's Capstone knows no pointer authentication. */
static struct step step_a64(const uint8_t *code, size_t size, GElf_Addr address)
{
	uint32_t word;

	if (size < sizeof(word))
		return (struct step){ 0 };
	memcpy(&word, code, sizeof(word));
	if ((word & 0xffff0000) == 0xd65f0000)
		return (struct step){ FLOW_RETURN, 4, 0 };
	if ((word & 0xfeff0000) == 0xd61f0000)
		return (struct step){ FLOW_INDIRECT_JUMP, 4, 0 };
	if ((word & 0xfc000000) == 0x14000000)
		return (struct step){ FLOW_JUMP, 4, branch_target(address, word, 0, 26) };
	if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000)
		return (struct step){ FLOW_CONDITIONAL_JUMP, 4,
				      branch_target(address, word, 5, 19) };
	if ((word & 0x7e000000) == 0x36000000)
		return (struct step){ FLOW_CONDITIONAL_JUMP, 4,
				      branch_target(address, word, 5, 14) };
	return (struct step){ FLOW_ON, 4, 0 };
}

static struct step step_x86(csh x86, const uint8_t *code, size_t size, GElf_Addr address)
{
	struct step step = { 0 };
	cs_insn *instruction;

	if (cs_disasm(x86, code, size, address, 1, &instruction) != 1)
		return step;
	step.size = instruction->size;
	if (cs_insn_group(x86, instruction, CS_GRP_RET)) {
		step.flow = FLOW_RETURN;
	} else if (cs_insn_group(x86, instruction, CS_GRP_JUMP)) {
		const cs_x86_op *operand = instruction->detail->x86.operands;

		step.flow = instruction->id == X86_INS_JMP ? FLOW_JUMP : FLOW_CONDITIONAL_JUMP;
		if (operand->type == X86_OP_IMM)
			step.target = (GElf_Addr)operand->imm;
		else
			step.flow = FLOW_INDIRECT_JUMP;
	}
	cs_free(instruction, 1);
	return step;
}

/* Returns false if @target is in no function that can be searched. */
static bool follow(struct walk *walk, GElf_Addr target)
{
	GElf_Off within;
	GElf_Sym symbol;

	for (unsigned i = 0; i < walk->functions->len; i++) {
		const struct code_range *known =
			&g_array_index(walk->functions, struct code_range, i);

		if (target - known->start < known->size)
			return true;
	}
	if (walk->functions->len == MAX_FUNCTIONS ||
	    !dwfl_module_addrinfo(walk->module, target, &within, &symbol, NULL, NULL, NULL) ||
	    GELF_ST_TYPE(symbol.st_info) != STT_FUNC || within >= symbol.st_size)
		return false;
	g_array_append_vals(walk->functions,
			    &(struct code_range){ target - within, symbol.st_size }, 1);
	return true;
}

/* An entry that is also an exit would give two samples at once, in no known order. */
static bool add_exit(struct function_reply *reply, uint64_t offset)
{
	for (uint32_t i = 0; i < reply->n_entries; i++)
		if (reply->entries[i] == offset)
			return false;
	if (reply->n_exits == MAX_FUNCTION_EXITS)
		return false;
	reply->exits[reply->n_exits++] = offset;
	return true;
}

static bool take_step(struct walk *walk, struct step step, uint64_t offset)
{
	bool is_direct = step.flow == FLOW_JUMP || step.flow == FLOW_CONDITIONAL_JUMP;

	if (step.flow == FLOW_ON || (is_direct && follow(walk, step.target)))
		return true;
	if (step.flow != FLOW_RETURN)
		walk->reply->ending = ENDING_BY_EXITS_EARLY;
	return add_exit(walk->reply, offset);
}

static bool search_function(struct walk *walk, struct code_range function)
{
	GElf_Addr bias;
	size_t file_size;
	const uint8_t *file =
		(const uint8_t *)elf_rawfile(dwfl_module_getelf(walk->module, &bias), &file_size);
	uint64_t offset;

	if (!file || !function.size || !code_file_offset(walk->module, function.start, &offset) ||
	    offset > file_size || function.size > file_size - offset)
		return false;
	for (uint64_t at = 0; at < function.size;) {
		const uint8_t *code = file + offset + at;
		struct step step =
			walk->x86
				? step_x86(walk->x86, code, function.size - at, function.start + at)
				: step_a64(code, function.size - at, function.start + at);

		if (!step.size || !take_step(walk, step, offset + at))
			return false;
		at += step.size;
	}
	return true;
}

void function_exits_find(Dwfl_Module *module, GArray *functions, struct function_reply *reply)
{
	struct walk walk = { module, functions, reply, 0 };
	GElf_Ehdr header;
	GElf_Addr bias;

	reply->ending = ENDING_BY_EXITS;
	if (gelf_getehdr(dwfl_module_getelf(module, &bias), &header) &&
	    header.e_machine == EM_X86_64 &&
	    (cs_open(CS_ARCH_X86, CS_MODE_64, &walk.x86) != CS_ERR_OK ||
	     cs_option(walk.x86, CS_OPT_DETAIL, CS_OPT_ON) != CS_ERR_OK))
		reply->ending = ENDING_UNKNOWN;
	for (unsigned i = 0; i < functions->len && reply->ending != ENDING_UNKNOWN; i++)
		if (!search_function(&walk, g_array_index(functions, struct code_range, i)))
			reply->ending = ENDING_UNKNOWN;
	if (walk.x86)
		cs_close(&walk.x86);
}
