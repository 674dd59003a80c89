/* At a return, and at a jump that ends the function, the stack pointer is what it was at the entry.
 * So a probe too many only costs time, since it matches no call. One too few leaves the call open
 * until its deadline, when the daemon looks at the stack.
 */
#include "daemon/worker/symbols/probes/function_exits.h"

#include "daemon/worker/symbols/frame_rules.h"
#include "daemon/worker/symbols/probes/function_code.h"
#include "daemon/worker/symbols/probes/go_probes.h"
#include "daemon/worker/symbols/probes/linkage.h"
#include "daemon/worker/symbols/symbols.h"

/* How many instructions an entry's probe may pass over, and an epilogue may have. */
#define MAX_SKIPPED 16
#define EPILOGUE_LENGTH 4

struct exit_search {
	const struct function_code *code;
	struct function_reply *reply;
	unsigned n_entries; /* the first of the points */
	const GArray *own;  /* whose first ranges are theirs */
	bool in_exclusive, is_full;
};

static bool add_point(const struct elf_file *file, struct function_reply *reply,
		      const struct instruction *it, uint32_t roles, uint32_t depth)
{
	struct probe_point point = { 0, it->address, roles, depth };

	if (it->probing == PROBING_STEPPED)
		point.roles |= POINT_STEPPED;
	for (uint32_t i = 0; i < reply->n_points; i++)
		if (reply->points[i].address == it->address) {
			reply->points[i].roles |= roles & ~(uint32_t)POINT_EARLY;
			return true;
		}
	if (reply->n_points == MAX_FUNCTION_POINTS ||
	    !elf_file_offset(file, it->address, &point.offset))
		return false;
	reply->points[reply->n_points++] = point;
	return true;
}

bool function_entries_find(const struct elf_file *file, const GArray *functions,
			   struct function_reply *reply)
{
	for (unsigned i = 0; i < functions->len; i++) {
		const uint64_t start = g_array_index(functions, struct code_range, i).start;
		struct instruction it = instruction_at(
			file,
			go_table_holds(file->go, start) ? go_past_stack_check(file, start) : start);

		for (unsigned n = 0; n < MAX_SKIPPED && it.size && it.probing == PROBING_UNSAFE;
		     n++)
			it = instruction_at(file, it.address + it.size);
		if (!instruction_takes_probe(&it) || !add_point(file, reply, &it, POINT_ENTRY, 0))
			return false;
	}
	return true;
}

/* The one that runs straight into @it, or NULL. */
static const struct instruction *before(const struct exit_search *search,
					const struct instruction *it)
{
	const struct instruction *first = (const void *)search->code->instructions->data;

	return it > first && it[-1].address + it[-1].size == it->address &&
			       instruction_falls_through(it - 1)
		       ? it - 1
		       : NULL;
}

static struct frame_rule rule_at(const struct exit_search *search, const struct instruction *it)
{
	const struct code_part *part = function_code_part(search->code, it->address);
	uint64_t offset = 0;

	elf_file_offset(search->code->file, it->address, &offset);
	return frame_rule_at(search->code->file, offset - (it->address - part->range.start),
			     offset);
}

/* How far the stack pointer has to rise at @it, after which it is as at the entry; or negative. */
static int64_t depth_before(const struct exit_search *search, const struct instruction *it)
{
	struct frame_rule rule;

	if (it->pops != POPS_UNKNOWN)
		return it->pops;
	rule = rule_at(search, it);
	if (rule.kind != FRAME_SIMPLE || rule.from_fp || rule.offset > INT32_MAX)
		return -1;
	return rule.offset - frame_rule_at_entry(search->code->file->machine == EM_AARCH64).offset;
}

/* What cannot take a probe, such as retaa, is stood in for by an instruction before it. */
static void place(struct exit_search *search, const struct instruction *it, uint32_t roles)
{
	int64_t depth = 0;

	if (function_code_part(search->code, it->address)->is_followed)
		roles |= POINT_FOLLOWED;
	while (it && !instruction_takes_probe(it)) {
		it = before(search, it);
		if (it && it->flow == FLOW_CONDITIONAL_JUMP && roles & POINT_EXIT)
			roles ^= POINT_EXIT | POINT_JUMP;
		if (it && (it->flow == FLOW_CALL || it->closes_exclusive ||
			   (depth = depth_before(search, it)) < 0 ||
			   (depth && !instruction_takes_probe(it))))
			it = NULL;
		roles |= POINT_EARLY;
	}
	if (it && !search->in_exclusive &&
	    add_point(search->code->file, search->reply, it, roles, (uint32_t)depth))
		return;
	search->is_full |= search->reply->n_points == MAX_FUNCTION_POINTS;
	if (roles & (POINT_EXIT | POINT_JUMP))
		search->reply->shape.traits |= TRAIT_UNSEEN_EXITS;
}

static bool leads_to_entry(const struct exit_search *search, uint64_t target)
{
	for (unsigned i = 0; i < search->n_entries; i++)
		if (target >= g_array_index(search->own, struct code_range, i).start &&
		    target <= search->reply->points[i].address)
			return true;
	return false;
}

static void take_linked_jump(struct exit_search *search, const struct instruction *jump,
			     struct linkage linkage)
{
	char *example = search->reply->jumps_to;

	if (linkage.name && !*example && !function_code_part(search->code, linkage.address)) {
		g_autofree char *name = symbol_demangle(linkage.name);

		g_strlcpy(example, name, FUNCTION_NAME_ROOM);
	}
	place(search, jump,
	      POINT_JUMP | (leads_to_entry(search, linkage.address) ? POINT_AGAIN : 0));
}

static void take_direct_jump(struct exit_search *search, const struct instruction *jump)
{
	const struct function_code *code = search->code;
	const struct code_part *to = function_code_part(code, jump->target);
	const struct instruction target = instruction_at(code->file, jump->target);
	struct linkage linkage = { 0 };

	if (!to) {
		if (!linkage_of_stub(code->file, jump->target, &linkage))
			linkage.name = dwfl_module_addrname(code->file->module, jump->target);
		take_linked_jump(search, jump, linkage);
	} else if (leads_to_entry(search, jump->target)) {
		place(search, jump, POINT_AGAIN);
	} else if (target.flow == FLOW_RETURN && !instruction_takes_probe(&target)) {
		place(search, jump, jump->flow == FLOW_JUMP ? POINT_EXIT : POINT_JUMP);
	} else if (to->is_followed && !function_code_part(code, jump->address)->is_followed) {
		place(search, jump, POINT_HANDOVER);
	}
}

/* Some compilers' unwind tables do not describe epilogues. */
static bool ends_epilogue(const struct exit_search *search, const struct instruction *it)
{
	for (unsigned i = 0; i < EPILOGUE_LENGTH && (it = before(search, it)); i++)
		if (it->pops > 0)
			return true;
	return false;
}

static bool is_switch(const struct exit_search *search, const struct instruction *jump)
{
	const struct instruction *previous = before(search, jump);

	return !jump->data && !ends_epilogue(search, jump) &&
	       (jump->is_switch || (previous && previous->adds) ||
		function_code_has_frame(search->code, jump->address));
}

/* A cold part begins with the frame that the rest of the function has made. */
static bool continues_frame(const struct exit_search *search, const struct instruction *it)
{
	return function_code_has_frame(search->code,
				       function_code_part(search->code, it->address)->range.start);
}

static void note_slot(struct exit_search *search, const struct instruction *call)
{
	struct function_shape *shape = &search->reply->shape;
	const struct frame_rule rule = rule_at(search, call);
	const bool is_a64 = search->code->file->machine == EM_AARCH64;
	const int64_t slot = is_a64 ? -rule.return_address.offset : rule.offset;

	if (is_a64 && !rule.has_record && !continues_frame(search, call))
		shape->traits |= TRAIT_NO_RECORD;
	for (uint32_t i = 0; i < shape->n_slots && (is_a64 || !rule.from_fp); i++)
		if (shape->slots[i] == slot)
			return;
	if (rule.kind != FRAME_SIMPLE || (!is_a64 && rule.from_fp) || slot <= 0 ||
	    slot > INT32_MAX || shape->n_slots == MAX_FUNCTION_SLOTS)
		shape->traits |= TRAIT_UNKNOWN_SLOTS;
	else
		shape->slots[shape->n_slots++] = (uint32_t)slot;
}

static void take_instruction(struct exit_search *search, const struct instruction *it)
{
	search->in_exclusive =
		it->opens_exclusive ||
		(search->in_exclusive && !it->closes_exclusive && instruction_falls_through(it));
	if (it->flow == FLOW_RETURN)
		place(search, it, POINT_EXIT);
	else if (it->flow == FLOW_JUMP || it->flow == FLOW_CONDITIONAL_JUMP)
		take_direct_jump(search, it);
	else if (it->flow == FLOW_INDIRECT_JUMP && !is_switch(search, it))
		take_linked_jump(search, it,
				 it->data ? linkage_of_slot(search->code->file, it->data)
					  : (struct linkage){ 0 });
	else if (it->flow == FLOW_CALL)
		note_slot(search, it);
}

/* Returns false if there are more points than the reply has room for. */
static bool find_points(const struct elf_file *file, const GArray *own, bool follows,
			struct function_reply *reply)
{
	AUTO(function_code) struct function_code *code = function_code_read(file, own, follows);
	struct exit_search search = { code, reply, reply->n_points, .own = own };

	for (unsigned i = 0; i < code->instructions->len; i++)
		take_instruction(&search,
				 &g_array_index(code->instructions, struct instruction, i));
	for (unsigned i = 0; i < code->parts->len; i++)
		reply->shape.parts[reply->shape.n_parts++] =
			g_array_index(code->parts, struct code_part, i).range;
	if (code->is_incomplete)
		reply->shape.traits |= TRAIT_UNSEEN_EXITS | TRAIT_UNKNOWN_SLOTS;
	return !search.is_full;
}

void function_exits_find(const struct elf_file *file, const GArray *own,
			 struct function_reply *reply)
{
	const struct function_reply entries = *reply;

	if (find_points(file, own, true, reply))
		return;
	*reply = entries;
	find_points(file, own, false, reply);
}
