/* Every path through the resolver is run, with only the constants in its registers. */
#include "daemon/worker/symbols/ifunc.h"

#include <string.h>

#include "daemon/worker/symbols/probes/instruction.h"

/* Over all paths. The C library's longest resolver takes a few hundred. */
#define MAX_STEPS 4096
#define RESULT_REGISTER 0
#define UNKNOWN UINT64_MAX

struct resolver_path {
	uint64_t address;
	uint64_t registers[GENERAL_REGISTERS];
};

static void forget_registers(struct resolver_path *path)
{
	memset(path->registers, 0xff, sizeof(path->registers));
}

static void apply_move(struct resolver_path *path, const struct register_move *move, unsigned from)
{
	const uint64_t source = path->registers[from];

	if (move->kind == MOVE_CONSTANT)
		path->registers[move->to] = move->value;
	else if (move->kind != MOVE_NOTHING)
		path->registers[move->to] = source != UNKNOWN && move->kind != MOVE_LOW_HALF
						    ? source + move->value
						    : UNKNOWN;
	for (unsigned i = 0; i < GENERAL_REGISTERS; i++)
		if (move->spoils >> i & 1)
			path->registers[i] = UNKNOWN;
}

static void add_variant(GArray *variants, const struct elf_file *file, uint64_t address)
{
	uint64_t offset;

	if (!elf_file_offset(file, address, &offset))
		return;
	for (unsigned i = 0; i < variants->len; i++)
		if (g_array_index(variants, uint64_t, i) == offset)
			return;
	g_array_append_val(variants, offset);
}

/* Add to @paths what @path becomes by its next instruction, @it. */
static void add_successors(GArray *paths, struct resolver_path path, const struct instruction *it)
{
	struct resolver_path other = path;

	path.address = other.address = it->address + it->size;
	apply_move(&path, &it->move, it->move.from);
	if (it->flow == FLOW_CALL)
		forget_registers(&path);
	if (instruction_falls_through(it))
		g_array_append_val(paths, path);
	if (it->move.kind == MOVE_EITHER) {
		apply_move(&other, &it->move, it->move.other);
		g_array_append_val(paths, other);
	} else if (it->flow == FLOW_JUMP || it->flow == FLOW_CONDITIONAL_JUMP) {
		path.address = it->target;
		g_array_append_val(paths, path);
	}
}

static unsigned hash_path(const void *path)
{
	return g_int64_hash(path) + g_int64_hash(((const struct resolver_path *)path)->registers);
}

static gboolean same_path(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct resolver_path)) == 0;
}

GArray *ifunc_variants(const struct elf_file *file, uint64_t offset)
{
	g_autoptr(GArray) paths = g_array_new(false, false, sizeof(struct resolver_path));
	g_autoptr(GHashTable) seen = g_hash_table_new_full(hash_path, same_path, g_free, NULL);
	GArray *variants = g_array_new(false, false, sizeof(uint64_t));
	struct resolver_path path = { 0 };

	forget_registers(&path);
	if ((file->machine == EM_AARCH64 || file->machine == EM_X86_64) &&
	    elf_file_address(file, offset, &path.address))
		g_array_append_val(paths, path);
	while (paths->len && g_hash_table_size(seen) < MAX_STEPS) {
		struct instruction it;

		path = g_array_index(paths, struct resolver_path, paths->len - 1);
		g_array_set_size(paths, paths->len - 1);
		if (!g_hash_table_add(seen, g_memdup2(&path, sizeof(path))))
			continue;
		it = instruction_at(file, path.address);
		if (it.flow == FLOW_RETURN)
			add_variant(variants, file, path.registers[RESULT_REGISTER]);
		else
			add_successors(paths, path, &it);
	}
	return variants;
}
