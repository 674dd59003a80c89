#include "daemon/worker/symbols/probes/go_probes.h"

#include <string.h>

#include "daemon/worker/symbols/probes/instruction.h"

/* In instructions. The second saves and restores the arguments. */
#define LONGEST_CHECK 8
#define LONGEST_GROWTH 128

/* Does the code at @address call something, and then go back to @entry? */
static bool grows_stack(const struct elf_file *file, uint64_t address, uint64_t entry)
{
	struct instruction it = instruction_at(file, address);
	unsigned calls = 0;

	for (unsigned i = 0;
	     i < LONGEST_GROWTH && it.size && (it.flow == FLOW_ON || it.flow == FLOW_CALL); i++) {
		calls += it.flow == FLOW_CALL;
		it = instruction_at(file, it.address + it.size);
	}
	return calls == 1 && it.flow == FLOW_JUMP && it.target == entry;
}

uint64_t go_past_stack_check(const struct elf_file *file, uint64_t entry)
{
	struct instruction it = instruction_at(file, entry);
	uint64_t past = entry;

	for (unsigned i = 0; i < LONGEST_CHECK && it.size; i++) {
		if (it.flow == FLOW_CONDITIONAL_JUMP && grows_stack(file, it.target, entry))
			past = it.address + it.size;
		else if (it.flow != FLOW_ON)
			break;
		it = instruction_at(file, it.address + it.size);
	}
	return past;
}

/* The wrappers by which assembly calls a function have its name too, and come later. */
static struct code_range find_by_name(const struct go_table *table, const char *name)
{
	for (size_t i = 0; i < go_table_count(table); i++) {
		const struct go_function function = go_table_function(table, i);

		if (g_strcmp0(function.name, name) == 0)
			return (struct code_range){ function.entry, function.end - function.entry };
	}
	return (struct code_range){ 0 };
}

void go_finish_reply(const struct elf_file *file, uint64_t entry, struct function_reply *reply)
{
	const bool checks_stack = go_past_stack_check(file, entry) != entry;
	struct go_function function = { 0 };

	go_table_find(file->go, entry, &function);
	reply->shape.traits |= function.is_assembly ? TRAIT_MOVING_STACKS : TRAIT_GOROUTINES;
	reply->shape.goroutine_end = find_by_name(file->go, "runtime.goexit1");
	/* The jump back after a stack has grown comes before the entry's probe. */
	for (uint32_t i = 0; i < reply->n_points && checks_stack; i++)
		reply->points[i].roles &= ~(uint32_t)POINT_AGAIN;
}
