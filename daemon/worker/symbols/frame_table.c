#include "daemon/worker/symbols/frame_table.h"

#include <dwarf.h>

#define MAX_OPERANDS 16
#define X86_PC 16

struct register_roles register_roles_of(bool has_link_register)
{
	/* x19 to x30; rbx, rbp and r12 to r15. */
	return has_link_register ? (struct register_roles){ 31, 29, 30, 0x7ff80000 }
				 : (struct register_roles){ 7, 6, X86_PC, 0xf048 };
}

static Dwarf_Frame *find_in(Dwarf_CFI *table, Dwarf_Addr address)
{
	Dwarf_Frame *frame;

	return table && dwarf_cfi_addrframe(table, address, &frame) == 0 ? frame : NULL;
}

Dwarf_Frame *frame_table_at(const struct elf_file *file, uint64_t offset)
{
	Dwarf_Addr bias = 0;
	Dwarf_Frame *frame;
	Dwarf_CFI *table;
	uint64_t address;

	if (!elf_file_address(file, offset, &address))
		return NULL;
	if ((frame = find_in(dwfl_module_eh_cfi(file->module, &bias), address)))
		return frame;
	table = dwfl_module_dwarf_cfi(file->module, &bias);
	return find_in(table, address + file->bias - bias);
}

/* Of DWARF expressions, only what compilers and assembly code put into unwind tables. */
struct evaluation {
	const struct register_file *registers;
	struct register_roles roles;
	struct stack_reader stack;
	uint64_t frame_address;

	uint64_t operands[MAX_OPERANDS];
	size_t depth;
};

static bool push(struct evaluation *evaluation, uint64_t value)
{
	if (evaluation->depth == MAX_OPERANDS)
		return false;
	evaluation->operands[evaluation->depth++] = value;
	return true;
}

static bool push_register(struct evaluation *evaluation, uint64_t number, uint64_t addend)
{
	uint64_t value = number < STACK_REGISTERS ? evaluation->registers->words[number] : 0;

	if (number == X86_PC && evaluation->roles.return_address == X86_PC)
		value = evaluation->registers->pc;
	return value && push(evaluation, value + addend);
}

static bool combine(uint8_t operation, uint64_t *left, uint64_t right)
{
	switch (operation) {
	case DW_OP_plus:
		*left += right;
		return true;
	case DW_OP_minus:
		*left -= right;
		return true;
	case DW_OP_mul:
		*left *= right;
		return true;
	case DW_OP_and:
		*left &= right;
		return true;
	case DW_OP_shl:
		*left = right < 64 ? *left << right : 0;
		return true;
	case DW_OP_ge:
		*left = (int64_t)*left >= (int64_t)right;
		return true;
	default:
		return false;
	}
}

static bool apply(struct evaluation *evaluation, const Dwarf_Op *op)
{
	uint64_t *top = evaluation->depth ? &evaluation->operands[evaluation->depth - 1] : NULL;

	if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31)
		return push(evaluation, op->atom - (unsigned)DW_OP_lit0);
	if (op->atom >= DW_OP_const1u && op->atom <= DW_OP_consts)
		return push(evaluation, op->number);
	if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
		return push_register(evaluation, op->atom - (unsigned)DW_OP_breg0, op->number);
	switch (op->atom) {
	case DW_OP_bregx:
		return push_register(evaluation, op->number, op->number2);
	case DW_OP_regx:
		return push_register(evaluation, op->number, 0);
	case DW_OP_call_frame_cfa:
		return push(evaluation, evaluation->frame_address);
	case DW_OP_stack_value:
		return true;
	case DW_OP_plus_uconst:
		return top && combine(DW_OP_plus, top, op->number);
	case DW_OP_deref:
		return top && evaluation->stack.read(evaluation->stack.context, *top, top) && *top;
	case DW_OP_drop:
		return top && evaluation->depth--;
	default:
		return evaluation->depth >= 2 && evaluation->depth-- &&
		       combine(op->atom, top - 1, *top);
	}
}

/* Returns 0 if the value is unknown. */
static uint64_t evaluate(struct evaluation *evaluation, const Dwarf_Op *ops, size_t count)
{
	evaluation->depth = 0;
	for (size_t i = 0; i < count; i++)
		if (!apply(evaluation, &ops[i]))
			return 0;
	return evaluation->depth ? evaluation->operands[evaluation->depth - 1] : 0;
}

/* libdw's defaults for the registers that a table leaves out are not to be relied on. In an
 * epilogue a table may still name a slot that has been popped.
 */
static uint64_t restore(struct evaluation *evaluation, Dwarf_Frame *table, unsigned number)
{
	const uint64_t *words = evaluation->registers->words;
	const uint64_t kept = evaluation->roles.preserved >> number & 1 ? words[number] : 0;
	Dwarf_Op room[3], *ops;
	uint64_t place, word;
	size_t count;

	if (dwarf_frame_register(table, (int)number, room, &ops, &count) < 0)
		return 0;
	if (!count)
		return kept;
	place = evaluate(evaluation, ops, count);
	if (!place || ops[count - 1].atom == DW_OP_stack_value || ops[count - 1].atom == DW_OP_regx)
		return place;
	if (place < words[evaluation->roles.sp] &&
	    evaluation->frame_address >= words[evaluation->roles.sp])
		return kept;
	return evaluation->stack.read(evaluation->stack.context, place, &word) ? word : 0;
}

static bool is_undefined(Dwarf_Frame *table, int number)
{
	Dwarf_Op room[3], *ops;
	size_t count;

	return dwarf_frame_register(table, number, room, &ops, &count) == 0 && !count && ops;
}

enum table_outcome frame_table_step(Dwarf_Frame *table, struct register_roles roles,
				    struct stack_reader stack, struct register_file *registers)
{
	struct evaluation evaluation = { registers, roles, .stack = stack };
	const int return_address = dwarf_frame_info(table, NULL, NULL, NULL);
	struct register_file caller = { 0 };
	Dwarf_Op *ops;
	size_t count;

	if (return_address < 0 || return_address >= STACK_REGISTERS)
		return TABLE_FAILED;
	if (is_undefined(table, return_address))
		return TABLE_OUTERMOST;
	if (dwarf_frame_cfa(table, &ops, &count) < 0 ||
	    !(evaluation.frame_address = evaluate(&evaluation, ops, count)))
		return TABLE_FAILED;
	/* A function may move its return address to any register, and then says so. */
	evaluation.roles.preserved |= return_address == X86_PC ? 0 : 1u << return_address;
	caller.pc = restore(&evaluation, table, (unsigned)return_address);
	for (unsigned number = 0; number < STACK_REGISTERS; number++)
		if (roles.preserved >> number & 1 && number != roles.return_address)
			caller.words[number] = restore(&evaluation, table, number);
	caller.words[roles.sp] = restore(&evaluation, table, roles.sp) ?: evaluation.frame_address;
	if (!caller.pc ||
	    (caller.pc == registers->pc && caller.words[roles.sp] == registers->words[roles.sp]))
		return TABLE_FAILED;
	*registers = caller;
	return TABLE_STEPPED;
}
