#include "daemon/worker/replay/insn_printer.h"

#include <string.h>

#include "common/base/json.h"
#include "common/base/units.h"
#include "common/cli/terminal.h"
#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/symbols/disassembler.h"
#include "daemon/worker/symbols/source_text.h"

/* The first gap with some reason, and how many had it. */
struct gap_line {
	struct gap gap;
	uint64_t count;
};

struct insn_printer {
	bool json;
	struct json_stream stream;
	struct disassembler *disassembler;
	struct source_text *text;
	const struct session_thread *thread;
	GArray *frames;
	GArray *gap_lines; /* not printed yet */

	/* What the last headings said. */
	const struct replay_image *image;
	uint64_t entry;
	struct source_frame line;
	int cpu;
};

/* One instruction, or all those of a range of A32 or T32 code. */
struct insn {
	const struct replay_range *range;
	uint64_t address, offset, number, entry;
	bool bounded, ends_range;
	uint32_t word;
	char *function, *text;
	const char *fault; /* why it did not complete, or NULL */
};

struct insn_printer *insn_printer_new(bool json, GError **error)
{
	AUTO(insn_printer) struct insn_printer *printer = g_new0(struct insn_printer, 1);

	printer->json = json;
	printer->stream.out = stdout;
	printer->text = source_text_new();
	printer->frames = g_array_new(false, false, sizeof(struct source_frame));
	printer->gap_lines = g_array_new(false, false, sizeof(struct gap_line));
	printer->disassembler = disassembler_new(error);
	return printer->disassembler ? g_steal_pointer(&printer) : NULL;
}

void insn_printer_free(struct insn_printer *printer)
{
	if (!printer)
		return;
	disassembler_free(printer->disassembler);
	source_text_free(printer->text);
	g_array_unref(printer->frames);
	g_array_unref(printer->gap_lines);
	g_free(printer);
}

static void forget_place(struct insn_printer *printer)
{
	printer->image = NULL;
	printer->line = (struct source_frame){ 0 };
}

static void print_gap_lines(struct insn_printer *printer)
{
	for (unsigned i = 0; i < printer->gap_lines->len; i++) {
		const struct gap_line *line =
			&g_array_index(printer->gap_lines, struct gap_line, i);
		const struct gap *gap = &line->gap;
		g_autofree char *address =
			gap->address ? g_strdup_printf(" at 0x%" PRIx64, gap->address) : NULL;

		say(STYLE_ALERT, "--- gap (%s)%s%s%s: %s%s%s\n", gap->reason, address ?: "",
		    gap->image ? " in " : "", gap->image ?: "",
		    gap_reason_meaning(gap->reason) ?: "", line->count > 1 ? "  x " : "",
		    line->count > 1 ? format_count(line->count).text : "");
	}
	g_array_set_size(printer->gap_lines, 0);
}

void insn_print_thread(struct insn_printer *printer, const struct session_thread *thread)
{
	bool first = !printer->thread;

	print_gap_lines(printer);
	printer->thread = thread;
	forget_place(printer);
	if (printer->json)
		return;
	if (!first)
		putchar('\n');
	if (thread->tid < 0)
		say(STYLE_BOLD, "unknown thread\n");
	else
		say(STYLE_BOLD, "%s (tid %d)\n", thread->comm ?: "unknown thread", thread->tid);
}

static char *name_function(const struct replay_image *image, uint64_t offset, struct insn *insn)
{
	g_autofree char *file = NULL;
	struct symbol symbol = { .entry = offset };

	insn->bounded = symbols_find(image->symbols, offset, &symbol);
	insn->entry = insn->bounded ? symbol.entry : 0;
	if (insn->bounded && symbol.name)
		return symbol_demangle(symbol.name);
	file = g_path_get_basename(image->path);
	return insn->bounded ? g_strdup_printf("%s+0x%" PRIx64, file, symbol.entry)
			     : g_strconcat(file, "+?", NULL);
}

static bool is_conditional(const struct insn *insn)
{
	return !insn->fault && insn->range->a64 && a64_classify(insn->word, false).conditional;
}

static void add_frame(json_object *object, const struct source_frame *frame)
{
	json_set_text(object, "file", frame ? frame->file : NULL);
	json_set_id(object, "line", frame && frame->line ? frame->line : -1);
}

static void print_object(struct insn_printer *printer, const struct insn *insn)
{
	const struct source_frame *frames = (const struct source_frame *)printer->frames->data;
	const struct replay_range *range = insn->range;
	g_autofree char *word = g_strdup_printf("%08x", insn->word);
	json_object *object = json_object_new_object(), *inlined;

	json_set_text(object, "kind", insn->fault ? "fault" : "instruction");
	json_set_id(object, "tid", printer->thread->tid);
	json_set_id(object, "cpu", range->cpu);
	json_set_time(object, "time_ns", range->time_ns);
	if (insn->fault)
		json_set_text(object, "fault", insn->fault);
	else
		json_set_count(object, "number", insn->number);
	json_set_address(object, "address", insn->address);
	json_set_text(object, "image", range->image->path);
	json_set_address(object, "file_offset", insn->offset);
	json_set_text(object, "function", insn->function);
	json_set_text(object, "opcode", range->a64 ? word : NULL);
	json_set_text(object, "text", insn->text);
	if (is_conditional(insn))
		json_set_bool(object, "taken", insn->ends_range && range->taken);
	add_frame(object, printer->frames->len ? frames : NULL);
	inlined = json_set_array(object, "inlined");
	for (unsigned i = 1; i < printer->frames->len; i++) {
		g_autofree char *name =
			frames[i - 1].function ? symbol_demangle(frames[i - 1].function) : NULL;
		json_object *call = json_append_object(inlined);

		json_set_text(call, "function", name);
		add_frame(call, &frames[i]);
	}
	json_stream_add(&printer->stream, object);
}

static void print_source(struct insn_printer *printer)
{
	const struct source_frame *frame = (const struct source_frame *)printer->frames->data;
	g_autofree char *inlined = NULL, *text = NULL;

	if (!printer->frames->len || !frame->file || !frame->line ||
	    (frame->line == printer->line.line && g_strcmp0(frame->file, printer->line.file) == 0))
		return;
	printer->line = *frame;
	if (printer->frames->len > 1 && frame->function) {
		g_autofree char *name = symbol_demangle(frame->function);

		inlined = g_strdup_printf(" (%s, inlined)", name);
	}
	text = source_text_line(printer->text, frame->file, frame->line);
	say(STYLE_DIM, "  %s:%d%s%s%s\n", frame->file, frame->line, inlined ?: "", text ? "  " : "",
	    text ?: "");
}

static void print_headings(struct insn_printer *printer, const struct insn *insn)
{
	const struct replay_range *range = insn->range;

	if (range->image != printer->image || insn->entry != printer->entry ||
	    range->cpu != printer->cpu) {
		g_autofree char *cpu =
			range->cpu < 0 ? NULL : g_strdup_printf(", CPU %d", range->cpu);

		forget_place(printer);
		printer->image = range->image;
		printer->entry = insn->entry;
		printer->cpu = range->cpu;
		say(STYLE_BOLD, "%s (%s%s)\n", insn->function, range->image->path, cpu ?: "");
	}
	print_source(printer);
}

/* Where a direct branch leads, if that is another function of the same image. */
static char *remark(const struct insn *insn)
{
	const struct replay_range *range = insn->range;
	uint64_t offset = range->offset + (range->target - range->start);
	struct insn target;
	g_autofree char *name = NULL;

	if (insn->fault)
		return g_strconcat("  ; faulted: ", insn->fault, NULL);
	if (is_conditional(insn))
		return g_strdup(insn->ends_range && range->taken ? "  ; taken" : "  ; not taken");
	if (!insn->ends_range || !range->target || offset >= range->image->size)
		return NULL;
	name = name_function(range->image, offset, &target);
	return target.bounded && (target.entry != insn->entry || range->ending == ENDING_CALL)
		       ? g_strconcat("  ; ", name, NULL)
		       : NULL;
}

static void print_text(struct insn_printer *printer, const struct insn *insn, bool dated)
{
	g_autofree char *comment = remark(insn);
	g_autofree char *word = insn->range->a64 ? g_strdup_printf("%08x", insn->word) : NULL;
	int64_t ns = insn->range->time_ns;

	print_headings(printer, insn);
	say(insn->fault ? STYLE_ALERT : STYLE_PLAIN, "    %*s%12" PRIx64 "  %8s  %s%s\n",
	    ns == NO_TIME ? 0 : -16, dated && ns != NO_TIME ? format_time(ns).text : "",
	    insn->address, word ?: "", insn->text, comment ?: "");
}

static void print_insn(struct insn_printer *printer, const struct replay_range *range,
		       uint32_t index, char *text, bool dated, const char *fault)
{
	uint64_t distance = range->a64 ? (uint64_t)index * A64_SIZE : 0;
	struct insn insn = {
		.range = range,
		.address = range->start + distance,
		.offset = range->offset + distance,
		.number = range->start_instruction + index,
		.ends_range = index + 1 == range->instructions,
		.fault = fault,
	};
	g_autofree char *function = name_function(range->image, insn.offset, &insn);
	g_autofree char *own_text = NULL;

	if (insn.offset < range->image->size && range->image->size - insn.offset >= A64_SIZE)
		memcpy(&insn.word, range->image->bytes + insn.offset, A64_SIZE);
	if (!text)
		own_text = disassemble(printer->disassembler, insn.word, insn.address);
	insn.function = function;
	insn.text = text ?: own_text;
	symbols_source(range->image->symbols, insn.offset, printer->frames);
	if (printer->json)
		print_object(printer, &insn);
	else
		print_text(printer, &insn, dated);
}

void insn_print_range(struct insn_printer *printer, const struct replay_range *range, uint32_t from,
		      uint32_t until)
{
	print_gap_lines(printer);
	if (!range->a64) {
		g_autofree char *text = g_strdup_printf("(%u of A32 or T32 code)", until - from);

		print_insn(printer, range, from, text, true, NULL);
		return;
	}
	for (uint32_t i = from; i < until; i++)
		print_insn(printer, range, i, NULL, i == from, NULL);
}

static void print_fault_without_code(struct insn_printer *printer, const struct replay_fault *fault)
{
	json_object *object;

	if (!printer->json) {
		say(STYLE_ALERT, "--- faulted at 0x%" PRIx64 ": %s\n", fault->range.start,
		    fault->cause);
		return;
	}
	object = json_object_new_object();
	json_set_text(object, "kind", "fault");
	json_set_id(object, "tid", printer->thread->tid);
	json_set_id(object, "cpu", fault->range.cpu);
	json_set_time(object, "time_ns", fault->range.time_ns);
	json_set_text(object, "fault", fault->cause);
	json_set_address(object, "address", fault->range.start);
	json_stream_add(&printer->stream, object);
}

void insn_print_fault(struct insn_printer *printer, const struct replay_fault *fault)
{
	print_gap_lines(printer);
	if (fault->range.image)
		print_insn(printer, &fault->range, 0, NULL, false, fault->cause);
	else
		print_fault_without_code(printer, fault);
}

static void print_gap_object(struct insn_printer *printer, const struct gap *gap)
{
	json_object *object = json_object_new_object();

	json_set_text(object, "kind", "gap");
	json_set_id(object, "tid", printer->thread->tid);
	json_set_text(object, "reason", gap->reason);
	json_set_time(object, "from_ns", gap->from_ns);
	json_set_time(object, "until_ns", gap->until_ns);
	json_set(object, "address", gap->address ? json_address(gap->address) : NULL);
	json_set_text(object, "image", gap->image);
	json_stream_add(&printer->stream, object);
}

void insn_print_gap(struct insn_printer *printer, const struct gap *gap)
{
	forget_place(printer);
	if (printer->json) {
		print_gap_object(printer, gap);
		return;
	}
	for (unsigned i = 0; i < printer->gap_lines->len; i++) {
		struct gap_line *line = &g_array_index(printer->gap_lines, struct gap_line, i);

		if (strcmp(line->gap.reason, gap->reason) == 0) {
			line->count++;
			return;
		}
	}
	g_array_append_vals(printer->gap_lines, &(struct gap_line){ *gap, 1 }, 1);
}

void insn_print_end(struct insn_printer *printer)
{
	print_gap_lines(printer);
	if (printer->json)
		json_stream_end(&printer->stream);
}
