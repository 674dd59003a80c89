#include "daemon/worker/symbols/frame_rules.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

#define WORD 8
/* ADD X29, SP, #any */
#define SETS_FP_MASK 0xffc003ffu
#define SETS_FP 0x910003fdu
#define MOV_X8_RT_SIGRETURN 0xd2801168u
#define SVC_0 0xd4000001u
#define MAX_PROLOGUE_SIZE (4 * KIB)

enum register_place { PLACE_KNOWN, PLACE_NOWHERE, PLACE_COMPLEX };

static enum register_place find_register(Dwarf_Frame *frame, int number,
					 struct saved_register *ret_saved)
{
	Dwarf_Op room[3], *ops;
	size_t count;

	if (dwarf_frame_register(frame, number, room, &ops, &count) < 0)
		return PLACE_COMPLEX;
	if (!count)
		return ops ? PLACE_NOWHERE : PLACE_KNOWN;
	if (count > 2 || ops[0].atom != DW_OP_call_frame_cfa ||
	    (count == 2 && ops[1].atom != DW_OP_plus_uconst))
		return PLACE_COMPLEX;
	*ret_saved = (struct saved_register){ true, count == 2 ? (int64_t)ops[1].number : 0 };
	return PLACE_KNOWN;
}

static struct frame_rule read_rule(Dwarf_Frame *frame, struct register_roles registers)
{
	struct frame_rule rule = { .kind = FRAME_COMPLEX };
	enum register_place returns = find_register(
		frame, dwarf_frame_info(frame, NULL, NULL, NULL), &rule.return_address);
	Dwarf_Op *ops;
	size_t count;

	if (returns == PLACE_NOWHERE)
		rule.kind = FRAME_OUTERMOST;
	if (returns != PLACE_KNOWN ||
	    find_register(frame, (int)registers.fp, &rule.fp) == PLACE_COMPLEX ||
	    dwarf_frame_cfa(frame, &ops, &count) < 0 || count != 1 || ops->atom != DW_OP_bregx ||
	    (ops->number != registers.sp && ops->number != registers.fp))
		return rule;
	rule.kind = FRAME_SIMPLE;
	rule.from_fp = ops->number == registers.fp;
	rule.offset = (int64_t)ops->number2;
	return rule;
}

/* On arm64 the tables may go on counting from sp, and so not tell that x29 has been set. */
bool frame_has_set_fp(const struct elf_file *file, uint64_t entry, uint64_t offset)
{
	uint64_t length = MIN(offset - entry, MAX_PROLOGUE_SIZE);

	for (uint64_t at = 0; at < length; at += sizeof(uint32_t))
		if ((elf_file_instruction(file, entry + at) & SETS_FP_MASK) == SETS_FP)
			return true;
	return false;
}

/* By its code, the call of rt_sigreturn, since arm64's vdso has no table for it. */
static bool returns_from_signal(const struct elf_file *file, uint64_t offset)
{
	static const uint8_t on_x86[] = { 0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05 };

	if (file->machine == EM_X86_64)
		return offset < file->size && file->size - offset >= sizeof(on_x86) &&
		       memcmp(file->bytes + offset, on_x86, sizeof(on_x86)) == 0;
	return elf_file_instruction(file, offset) == MOV_X8_RT_SIGRETURN &&
	       elf_file_instruction(file, offset + sizeof(uint32_t)) == SVC_0;
}

/* On arm64 a siginfo comes before the ucontext. */
struct signal_frame signal_frame_layout(bool has_link_register)
{
	struct signal_frame on_arm = { .pc = 568 };

	if (!has_link_register)
		return (struct signal_frame){ 168,
					      { 144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56,
						64, 72, 80, 88, 96 } };
	for (uint16_t i = 0; i < STACK_REGISTERS; i++)
		on_arm.words[i] = (uint16_t)(312 + i * WORD);
	return on_arm;
}

/* On arm64 a Go function keeps its return address at the foot of its frame, and its caller's frame
 * pointer just below that. The scheduler's stack has no callers.
 */
static struct frame_rule rule_of_go(const struct elf_file *file, const struct go_function *function,
				    uint64_t address)
{
	static const char *const roots[] = { "runtime.mcall", "runtime.morestack", NULL };
	static const char *const injected[] = { "runtime.asyncPreempt", "runtime.sigpanic",
						"runtime.sigpanic0", NULL };
	const bool is_a64 = file->machine == EM_AARCH64;
	const int32_t size = go_frame_size(file->go, function, address);
	struct frame_rule rule = frame_rule_at_entry(is_a64);

	if (g_strv_contains(roots, function->name))
		return (struct frame_rule){ .kind = FRAME_OUTERMOST };
	if (size < 0 || function->moves_sp)
		return (struct frame_rule){ .kind = FRAME_UNKNOWN };
	rule.is_of_go = true;
	rule.is_injected = g_strv_contains(injected, function->name);
	rule.offset += size;
	if (!size)
		return rule;
	rule.return_address = (struct saved_register){ true, is_a64 ? -size : -WORD };
	rule.fp = (struct saved_register){ true, rule.return_address.offset - WORD };
	rule.has_record = true;
	return rule;
}

struct frame_rule frame_rule_at(const struct elf_file *file, uint64_t entry, uint64_t offset)
{
	struct frame_rule rule = { .kind = FRAME_UNKNOWN };
	Dwarf_Addr bias, address;
	Dwarf_CFI *table = dwfl_module_eh_cfi(file->module, &bias);
	struct go_function function;
	Dwarf_Frame *frame;

	if (returns_from_signal(file, offset))
		return (struct frame_rule){ .kind = FRAME_SIGNAL };
	if (elf_file_address(file, offset, &address) && go_table_find(file->go, address, &function))
		return rule_of_go(file, &function, address);
	if ((file->machine != EM_AARCH64 && file->machine != EM_X86_64) || !table ||
	    !elf_file_address(file, offset, &address) ||
	    dwarf_cfi_addrframe(table, address, &frame) < 0)
		return rule;
	rule = read_rule(frame, register_roles_of(file->machine == EM_AARCH64));
	free(frame);
	rule.has_record = rule.kind == FRAME_SIMPLE && rule.fp.is_saved &&
			  rule.return_address.is_saved &&
			  (uint64_t)rule.return_address.offset == (uint64_t)rule.fp.offset + WORD &&
			  (rule.from_fp ? (uint64_t)rule.offset + (uint64_t)rule.fp.offset == 0
					: frame_has_set_fp(file, entry, offset));
	return rule;
}

struct frame_rule frame_rule_before(const uint8_t *code, size_t size, bool has_link_register)
{
	/* ldp x29, x30, [sp], #16; ret */
	static const uint8_t on_arm[] = { 0xfd, 0x7b, 0xc1, 0xa8, 0xc0, 0x03, 0x5f, 0xd6 };
	/* add $8, %rsp; ret */
	static const uint8_t on_x86[] = { 0x48, 0x83, 0xc4, 0x08, 0xc3 };
	const size_t length = has_link_register ? sizeof(on_arm) : sizeof(on_x86);

	if (size < length || memcmp(code, has_link_register ? on_arm : on_x86, length) != 0)
		return (struct frame_rule){ .kind = FRAME_UNKNOWN };
	return (struct frame_rule){ FRAME_SIMPLE, .offset = 2 * (int64_t)WORD,
				    .fp = { has_link_register, -2 * (int64_t)WORD },
				    .return_address = { true, -WORD },
				    .has_record = has_link_register };
}

struct frame_rule frame_rule_at_entry(bool has_link_register)
{
	return (struct frame_rule){ FRAME_SIMPLE, .offset = has_link_register ? 0 : WORD,
				    .return_address = { !has_link_register, -WORD } };
}
