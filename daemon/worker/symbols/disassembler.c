/* Capstone 4 knows only Armv8.0. Of what it lacks, this adds what is in nearly every function on
 * a server: pointer authentication, branch targets and the atomic instructions.
 */
#include "daemon/worker/symbols/disassembler.h"

#include <capstone/capstone.h>

#define FIELD(low, bits) (instruction >> (low) & ((1u << (bits)) - 1))

struct disassembler {
	csh handle;
	cs_insn *insn;
};

struct disassembler *disassembler_new(GError **error)
{
	struct disassembler disassembler;
	cs_err problem = cs_open(CS_ARCH_ARM64, CS_MODE_LITTLE_ENDIAN, &disassembler.handle);

	if (problem != CS_ERR_OK) {
		set_error(error, 0, "cannot disassemble A64: %s", cs_strerror(problem));
		return NULL;
	}
	disassembler.insn = cs_malloc(disassembler.handle);
	return g_memdup2(&disassembler, sizeof(disassembler));
}

void disassembler_free(struct disassembler *disassembler)
{
	if (!disassembler)
		return;
	cs_free(disassembler->insn, 1);
	cs_close(&disassembler->handle);
	g_free(disassembler);
}

static const char *without_operands(uint32_t instruction)
{
	static const struct {
		uint32_t instruction;
		const char *text;
	} known[] = {
		{ 0xd503233f, "paciasp" }, { 0xd503237f, "pacibsp" }, { 0xd50323bf, "autiasp" },
		{ 0xd50323ff, "autibsp" }, { 0xd50320ff, "xpaclri" }, { 0xd65f0bff, "retaa" },
		{ 0xd65f0fff, "retab" },   { 0xd503241f, "bti" },     { 0xd503245f, "bti c" },
		{ 0xd503249f, "bti j" },   { 0xd50324df, "bti jc" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(known); i++)
		if (known[i].instruction == instruction)
			return known[i].text;
	return NULL;
}

static void append_register(GString *text, const char *before, char width, unsigned number,
			    const char *if_last)
{
	if (number == 31)
		g_string_append_printf(text, "%s%s", before, if_last);
	else
		g_string_append_printf(text, "%s%c%u", before, width, number);
}

static char *atomic(uint32_t instruction, const char *name, bool acquires, bool releases)
{
	static const char *const sizes[] = { "b", "h", "", "" };
	const char *zero = FIELD(30, 2) == 3 ? "xzr" : "wzr";
	GString *text = g_string_new(name);

	g_string_append_printf(text, "%s%s%s", acquires ? "a" : "", releases ? "l" : "",
			       sizes[FIELD(30, 2)]);
	append_register(text, " ", zero[0], FIELD(16, 5), zero);
	append_register(text, ", ", zero[0], FIELD(0, 5), zero);
	append_register(text, ", [", 'x', FIELD(5, 5), "sp");
	return g_string_free(g_string_append_c(text, ']'), false);
}

char *disassemble(struct disassembler *disassembler, uint32_t instruction, uint64_t address)
{
	static const char *const operations[] = { "ldadd",  "ldclr",  "ldeor",	"ldset", "ldsmax",
						  "ldsmin", "ldumax", "ldumin", "swp" };
	const uint8_t *bytes = (const uint8_t *)&instruction;
	const cs_insn *insn = disassembler->insn;
	size_t size = sizeof(instruction);

	if (without_operands(instruction))
		return g_strdup(without_operands(instruction));
	if ((instruction & 0x3f200c00) == 0x38200000 && FIELD(12, 4) < G_N_ELEMENTS(operations))
		return atomic(instruction, operations[FIELD(12, 4)], FIELD(23, 1), FIELD(22, 1));
	if ((instruction & 0x3fa07c00) == 0x08a07c00)
		return atomic(instruction, "cas", FIELD(22, 1), FIELD(15, 1));
	if (!cs_disasm_iter(disassembler->handle, &bytes, &size, &address, disassembler->insn))
		return g_strdup_printf(".inst 0x%08x", instruction);
	return g_strchomp(g_strjoin(" ", insn->mnemonic, insn->op_str, NULL));
}
