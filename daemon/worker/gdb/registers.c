#include "daemon/worker/gdb/registers.h"

#include "daemon/worker/gdb/packet_link.h"

#define X_REGISTERS 31
#define V_REGISTERS 32
#define WORD sizeof(uint64_t)

static void describe_register(GString *xml, const char *name, int bits, const char *type)
{
	g_string_append_printf(xml, "<reg name=\"%s\" bitsize=\"%d\" type=\"%s\"/>", name, bits,
			       type);
}

static void describe_bank(GString *xml, char letter, int count, int bits, const char *type)
{
	for (int i = 0; i < count; i++) {
		g_autofree char *name = g_strdup_printf("%c%d", letter, i);

		describe_register(xml, name, bits, type);
	}
}

static bool signs_pointers(const struct debuggee *debuggee)
{
	return debuggee->core && debuggee->core->signs_pointers;
}

void registers_describe(const struct debuggee *debuggee, GString *xml)
{
	g_string_append(xml, "<target><architecture>aarch64</architecture>"
			     "<feature name=\"org.gnu.gdb.aarch64.core\">");
	describe_bank(xml, 'x', X_REGISTERS, 64, "int");
	describe_register(xml, "sp", 64, "data_ptr");
	describe_register(xml, "pc", 64, "code_ptr");
	describe_register(xml, "cpsr", 32, "uint32");
	g_string_append(xml, "</feature><feature name=\"org.gnu.gdb.aarch64.fpu\">");
	describe_bank(xml, 'v', V_REGISTERS, 128, "uint128");
	describe_register(xml, "fpsr", 32, "uint32");
	describe_register(xml, "fpcr", 32, "uint32");
	if (signs_pointers(debuggee)) {
		g_string_append(xml, "</feature><feature name=\"org.gnu.gdb.aarch64.pauth\">");
		describe_register(xml, "pauth_dmask", 64, "uint64");
		describe_register(xml, "pauth_cmask", 64, "uint64");
	}
	g_string_append(xml, "</feature><feature name=\"org.backtrail.trace\">");
	describe_register(xml, "instruction", 64, "int64");
	describe_register(xml, "time_ns", 64, "int64");
	describe_register(xml, "cpu", 64, "int64");
	describe_register(xml, "frame_key", 64, "uint64");
	g_string_append(xml, "</feature></target>");
}

/* NULL @bytes are unavailable. */
static void encode(GString *reply, const void *bytes, size_t size)
{
	if (bytes)
		packet_add_hex(reply, bytes, size);
	for (size_t i = 0; !bytes && i < size; i++)
		g_string_append(reply, "xx");
}

static void encode_word(GString *reply, bool is_known, uint64_t word)
{
	encode(reply, is_known ? &word : NULL, WORD);
}

void registers_encode(struct debuggee *debuggee, struct debuggee_thread *thread, GString *reply)
{
	const struct core_thread *core = debuggee_core(debuggee, thread);
	const struct keyed_frame frame = debuggee_frame(debuggee, thread);
	const struct spot *spot = debuggee_spot(debuggee, thread);
	const int64_t ns = spot ? spot->range.time_ns : NO_TIME;
	const int cpu = spot ? spot->range.cpu : -1;

	encode(reply, core ? core->general : NULL, CORE_PC * WORD);
	encode_word(reply, true, frame.pc);
	encode(reply, core ? &core->general[CORE_PC + 1] : NULL, sizeof(uint32_t));
	encode(reply, core && core->has_vectors ? core->vectors : NULL, sizeof(core->vectors));
	if (signs_pointers(debuggee))
		encode(reply, debuggee->core->signature_masks, 2 * WORD);
	encode_word(reply, spot, spot ? spot_instruction(spot) : 0);
	encode_word(reply, ns != NO_TIME, (uint64_t)ns);
	encode_word(reply, cpu >= 0, (uint64_t)cpu);
	encode_word(reply, true, debuggee_key(thread, frame.key));
}
