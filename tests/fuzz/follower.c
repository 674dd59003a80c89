/* Trace and the code that it ran through, from the cutting of runs to the finished session.
 *
 * The input is a byte of options, four of the unit's registers, the size of the code, where the
 * trace is split into two runs, the code, and the trace.
 */
#include "tests/fuzz/target.h"

#define USER_CODE 0x400000
#define KERNEL_CODE UINT64_C(0xffff800000400000)
#define FUNCTION_SIZE 64
#define PID 1000

enum option {
	REFERENCE_ENGINE = 1 << 0,
	ETMV4 = 1 << 1,
	FRAMED = 1 << 2,
	TWO_CPUS = 1 << 3,
	CLOCK = 1 << 4,
	SWITCHES = 1 << 5,
	WRAPPED = 1 << 6,
	CODE_CHANGES = 1 << 7,
};

/* With holes, and with the names that the stack treats specially. */
static char *name_functions(const struct stage *stage, size_t code_size)
{
	static const char *const names[] = { "a", "b", NULL, "setjmp", "c", "swapcontext", "d" };
	g_autoptr(GString) list = g_string_new(NULL);

	for (size_t i = 0; i * FUNCTION_SIZE < code_size; i++)
		if (names[i % G_N_ELEMENTS(names)])
			g_string_append_printf(list, "%zx %x %s\n", i * FUNCTION_SIZE,
					       FUNCTION_SIZE, names[i % G_N_ELEMENTS(names)]);
	return stage_add_image(stage, list->str, list->len, NULL);
}

static void write_history(const struct draft_session *draft, uint64_t options, struct input code)
{
	AUTO(history_writer) struct history_writer *writer = history_writer_new(draft->raw);
	g_autofree char *content = stage_add_image(draft->stage, code.bytes, code.size, NULL);
	g_autofree char *symbols = name_functions(draft->stage, code.size);
	const struct history_image image = { "jit", "/program", .content = content,
					     .symbols = symbols, .symbols_format = "perfmap" };
	const struct change changes[] = {
		{ TIME_MIN, 0, CHANGE_THREAD, PID, PID, .text = "program" },
		{ TIME_MIN, 0, CHANGE_THREAD, PID, PID + 1, .text = "helper" },
		{ TIME_MIN, 0, CHANGE_MAP, PID, PID, .start = USER_CODE, .end = USER_CODE + 8 * KIB,
		  .image = 1 },
		{ TIME_MIN, 0, CHANGE_MAP, HISTORY_KERNEL, HISTORY_KERNEL, .start = KERNEL_CODE,
		  .end = KERNEL_CODE + code.size, .image = 1 },
		{ 300, 0, CHANGE_MAP, PID, PID, .start = USER_CODE, .end = USER_CODE + 512,
		  .image = 2 },
		{ 700, 600, CHANGE_LOST, .pid = 0 },
		{ 900, 0, CHANGE_EXEC, PID, PID, .text = "next" },
	};

	history_add_image(writer, &image, NULL);
	history_add_image(writer, &(struct history_image){ "file", .path = "/missing" }, NULL);
	for (size_t i = 0; i < G_N_ELEMENTS(changes); i++)
		if (changes[i].at_ns == TIME_MIN || options & CODE_CHANGES)
			history_add(writer, &changes[i], NULL);
	for (int cpu = 0; options & SWITCHES && cpu < 2; cpu++) {
		for (int i = 0; i < 4; i++)
			history_add_switch(writer, cpu, 1 + i * 400, PID + (i + cpu + 1) % 2,
					   PID + (i + cpu) % 2, NULL);
		history_add_switch_span(writer, cpu, 0, 5000, NULL);
	}
}

static void add_unit(sqlite3 *raw, uint64_t options, struct raw_unit *unit)
{
	unit->cpu++;
	unit->buffer =
		raw_add_buffer(raw, "sink", options & FRAMED ? RAW_FRAMES : RAW_UNFRAMED, NULL);
	raw_add_unit(raw, unit, NULL);
}

static void add_run(sqlite3 *raw, uint64_t options, const struct raw_unit *unit, struct input trace)
{
	const struct raw_run run = { .buffer = unit->buffer,
				     .unit = options & FRAMED ? 0 : unit->buffer,
				     .tid = -1,
				     .from_ns = 0,
				     .until_ns = 5000,
				     .loss = options & WRAPPED ? RAW_LOSS_WRAP : RAW_LOSS_NONE };

	raw_add_run(raw, &run, trace.bytes, trace.size, 1, NULL);
}

static struct raw_unit read_unit(uint64_t options, struct input *input)
{
	struct raw_unit unit = { .trace_id = 0x10, .cpu = -1, .profile = 'A', .memory_tid = -1 };

	unit.ete = !(options & ETMV4);
	unit.idr1 = unit.ete ? 0x4100fff0 : 0x4100f440;
	unit.devarch = unit.ete ? 0x47705a13 : 0;
	unit.configr = (uint32_t)input_number(input, 4);
	unit.idr0 = (uint32_t)input_number(input, 4);
	unit.idr2 = (uint32_t)input_number(input, 4);
	unit.idr8 = (uint32_t)input_number(input, 4);
	return unit;
}

void fuzz_follower(struct input input)
{
	static const struct raw_session session = { .id = 1, .source = "trace", .origin_ns = 1000 };
	AUTO(draft_session) struct draft_session *draft = draft_session_new();
	uint64_t options = input_number(&input, 1);
	struct raw_unit unit = read_unit(options, &input);
	size_t code_size = input_number(&input, 2), split = input_number(&input, 2);
	GError *error = NULL;

	raw_add_session(draft->raw, &session, NULL);
	if (options & CLOCK)
		raw_add_clock(draft->raw, &(struct raw_clock){ .mult = 1 }, NULL);
	write_history(draft, options, input_take(&input, code_size));
	add_unit(draft->raw, options, &unit);
	add_run(draft->raw, options, &unit, input_take(&input, split));
	if (options & TWO_CPUS)
		add_unit(draft->raw, options, &unit);
	add_run(draft->raw, options, &unit, input);
	draft_session_decode(draft, options & REFERENCE_ENGINE ? ENGINE_OPENCSD : ENGINE_FAST,
			     &error);
	g_assert_no_error(error);
}
