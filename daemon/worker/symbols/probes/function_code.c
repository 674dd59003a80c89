/* Branches are followed from the entry and from the landing pads, since a probe on data that lies
 * among the code would change that data. Only an indirect jump makes the rest be read in order.
 */
#include "daemon/worker/symbols/probes/function_code.h"

#include <string.h>

#include "daemon/worker/symbols/frame_rules.h"
#include "daemon/worker/symbols/probes/linkage.h"
#include "daemon/worker/symbols/table.h"
#include "daemon/worker/symbols/unwind_table.h"

#define MAX_PART_SIZE (16 * MIB)
#define UNBOUNDED_SIZE (4 * KIB)
/* How far before a jump through a table the address of its first case is taken. */
#define TABLE_JUMP_REACH 16

enum code_mark { MARK_NONE, MARK_CODE, MARK_DATA };

struct code_reading {
	struct function_code *code;
	bool follows, may_have_tables;
	GArray *bounds, *call_sites; /* of struct symbol_extent */
	GPtrArray *marks;	     /* for each part, an enum code_mark a byte; */
	GArray *has_bounds;	     /* and a bool */
	GArray *roots;
};

static struct code_part *part_at(const struct function_code *code, unsigned index)
{
	return &g_array_index(code->parts, struct code_part, index);
}

const struct code_part *function_code_part(const struct function_code *code, uint64_t address)
{
	for (unsigned i = 0; i < code->parts->len; i++)
		if (address - part_at(code, i)->range.start < part_at(code, i)->range.size)
			return part_at(code, i);
	return NULL;
}

bool function_code_has_frame(const struct function_code *code, uint64_t address)
{
	const struct frame_rule at_entry = frame_rule_at_entry(code->file->machine == EM_AARCH64);
	struct frame_rule rule = { .kind = FRAME_UNKNOWN };
	uint64_t offset;

	if (elf_file_offset(code->file, address, &offset))
		rule = frame_rule_at(code->file, offset, offset);
	return rule.kind == FRAME_COMPLEX ||
	       (rule.kind == FRAME_SIMPLE && (rule.from_fp || rule.offset != at_entry.offset));
}

static uint8_t *mark_at(const struct code_reading *reading, uint64_t address)
{
	const struct code_part *part = function_code_part(reading->code, address);

	return part ? (uint8_t *)reading->marks->pdata[part - part_at(reading->code, 0)] +
			       (address - part->range.start)
		    : NULL;
}

/* By its symbol, or else by the unwind tables. The size is 0 if neither has it. */
static struct code_range find_bounds(const struct code_reading *reading, uint64_t address,
				     const char **ret_name)
{
	const struct elf_file *file = reading->code->file;
	const struct symbol_extent *span;
	GElf_Off within;
	GElf_Sym symbol;
	uint64_t offset;

	*ret_name = dwfl_module_addrinfo(file->module, address, &within, &symbol, NULL, NULL, NULL);
	if (*ret_name && GELF_ST_TYPE(symbol.st_info) == STT_FUNC && within < symbol.st_size)
		return (struct code_range){ address - within, symbol.st_size };
	*ret_name = NULL;
	span = elf_file_offset(file, address, &offset) ? spans_at(reading->bounds, offset) : NULL;
	return span ? (struct code_range){ address - (offset - span->start),
					   span->end - span->start }
		    : (struct code_range){ address, 0 };
}

static void add_landing_pads(struct code_reading *reading, struct code_range range)
{
	const struct symbol_extent *site,
		*end = &g_array_index(reading->call_sites, struct symbol_extent,
				      reading->call_sites->len);
	uint64_t offset;

	if (!elf_file_offset(reading->code->file, range.start, &offset))
		return;
	for (site = spans_from(reading->call_sites, offset);
	     site && site < end && site->start < offset + range.size; site++)
		g_array_append_vals(reading->roots,
				    &(uint64_t){ range.start + (site->symbol.entry - offset) }, 1);
}

static void add_part(struct code_reading *reading, struct code_range range, bool is_followed)
{
	const bool has_bounds = range.size && range.size <= MAX_PART_SIZE;
	const struct code_part part = { { range.start, has_bounds ? range.size : UNBOUNDED_SIZE },
					is_followed };

	if (reading->code->parts->len == MAX_FUNCTION_PARTS)
		return;
	g_array_append_val(reading->code->parts, part);
	g_array_append_val(reading->has_bounds, has_bounds);
	g_ptr_array_add(reading->marks, g_malloc0(part.range.size));
	if (has_bounds)
		add_landing_pads(reading, range);
}

static void take_jump(struct code_reading *reading, const struct instruction *jump)
{
	const struct function_code *code = reading->code;
	struct linkage linkage = { 0 };
	uint64_t target = jump->target;
	struct code_range range;
	const char *name;
	bool is_own;

	if (jump->flow == FLOW_INDIRECT_JUMP)
		target = jump->data ? linkage_of_slot(code->file, jump->data).address : 0;
	else if (!function_code_part(code, target) && linkage_of_stub(code->file, target, &linkage))
		target = linkage.address;
	if (!target)
		return;
	g_array_append_val(reading->roots, target);
	if (function_code_part(code, target))
		return;
	range = find_bounds(reading, target, &name);
	is_own = !function_code_part(code, jump->address)->is_followed &&
		 (name ? strstr(name, ".cold") != NULL
		       : function_code_has_frame(code, jump->address));
	if (range.size && (is_own || reading->follows))
		add_part(reading, range, !is_own);
}

static bool leads_to_table_jump(const struct elf_file *file, struct instruction it)
{
	for (const uint64_t end = it.address + TABLE_JUMP_REACH;
	     it.flow == FLOW_ON && it.address < end;)
		it = instruction_at(file, it.address + it.size);
	return it.flow == FLOW_INDIRECT_JUMP;
}

static void note_data(struct code_reading *reading, const struct instruction *it)
{
	uint8_t *mark = it->data ? mark_at(reading, it->data) : NULL;

	if (mark && *mark == MARK_NONE &&
	    (it->probing != PROBING_EMULATED || !leads_to_table_jump(reading->code->file, *it)))
		*mark = MARK_DATA;
}

/* Up to the end of the part at most: a call that does not return may be its last instruction. */
static void read_run(struct code_reading *reading, uint64_t address)
{
	const struct code_part *part = function_code_part(reading->code, address);
	const uint64_t end = part ? part->range.start + part->range.size : 0;

	while (address < end && *mark_at(reading, address) == MARK_NONE) {
		const struct instruction it = instruction_at(reading->code->file, address);

		if (!it.size || it.size > end - address) {
			*mark_at(reading, address) = MARK_DATA;
			reading->code->is_incomplete = true;
			return;
		}
		for (unsigned i = 0; i < it.size; i++)
			*mark_at(reading, address++) = MARK_CODE;
		g_array_append_val(reading->code->instructions, it);
		note_data(reading, &it);
		reading->may_have_tables |= it.flow == FLOW_INDIRECT_JUMP && !it.data;
		if (it.flow == FLOW_JUMP || it.flow == FLOW_CONDITIONAL_JUMP ||
		    it.flow == FLOW_INDIRECT_JUMP)
			take_jump(reading, &it);
		if (!instruction_falls_through(&it))
			return;
	}
}

static void read_roots(struct code_reading *reading)
{
	for (unsigned i = 0; i < reading->roots->len; i++)
		read_run(reading, g_array_index(reading->roots, uint64_t, i));
	g_array_set_size(reading->roots, 0);
}

/* A case of a switch starts where other code ends. What follows data is taken for data. */
static void read_cases(struct code_reading *reading, unsigned index)
{
	const struct code_range range = part_at(reading->code, index)->range;
	const uint8_t *marks = reading->marks->pdata[index];

	for (uint64_t at = 1; at < range.size; at++)
		if (marks[at] == MARK_NONE && marks[at - 1] == MARK_CODE) {
			read_run(reading, range.start + at);
			read_roots(reading);
		}
}

static int compare_addresses(const void *a, const void *b)
{
	return COMPARE(((const struct instruction *)a)->address,
		       ((const struct instruction *)b)->address);
}

struct function_code *function_code_read(const struct elf_file *file, const GArray *own,
					 bool follows)
{
	g_autoptr(GArray) bounds = unwind_bounds(file), call_sites = unwind_call_sites(file),
			  has_bounds = g_array_new(false, false, sizeof(bool)),
			  roots = g_array_new(false, false, sizeof(uint64_t));
	g_autoptr(GPtrArray) marks = g_ptr_array_new_with_free_func(g_free);
	struct function_code *code = g_new0(struct function_code, 1);
	struct code_reading reading = { code,	    follows, false,	 bounds,
					call_sites, marks,   has_bounds, roots };

	code->file = file;
	code->parts = g_array_new(false, false, sizeof(struct code_part));
	code->instructions = g_array_new(false, false, sizeof(struct instruction));
	for (unsigned i = 0; i < own->len; i++) {
		const struct code_range range = g_array_index(own, struct code_range, i);
		const char *name;

		g_array_append_val(roots, range.start);
		add_part(&reading, range.size ? range : find_bounds(&reading, range.start, &name),
			 false);
	}
	read_roots(&reading);
	for (unsigned i = 0; reading.may_have_tables && i < code->parts->len; i++)
		if (g_array_index(has_bounds, bool, i))
			read_cases(&reading, i);
	g_array_sort(code->instructions, compare_addresses);
	return code;
}

void function_code_free(struct function_code *code)
{
	g_array_unref(code->parts);
	g_array_unref(code->instructions);
	g_free(code);
}
