#include "daemon/worker/decode/follow/syscall_number.h"

#include <string.h>

#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/symbols/register_move.h"

#define SVC_0 0xd4000001U
#define NUMBER_REGISTER 8
/* Enough to get from the C library's syscall() through a PLT to the caller's constant. */
#define MAX_INSTRUCTIONS 48

/* The instructions of a path, from its end backwards. */
struct path_tail {
	const step_t *first, *step;
	uint64_t address;
};

/* Anything may have run at a mark. */
static size_t first_unbroken_step(const struct path *path)
{
	const GArray *marks = path->marks;

	return marks->len ? g_array_index(marks, struct mark, marks->len - 1).step : 0;
}

static bool step_back(struct path_tail *tail, uint32_t *ret_word)
{
	const struct block *block = step_block(*tail->step);

	if (tail->address <= block->start) {
		if (tail->step == tail->first)
			return false;
		block = step_block(*--tail->step);
		tail->address = block->end;
	}
	if (!block->a64 || block->end > block->region->code.end ||
	    tail->address - block->start < A64_SIZE)
		return false;
	tail->address -= A64_SIZE;
	memcpy(ret_word, region_bytes(block->region, tail->address), sizeof(*ret_word));
	*ret_word = GUINT32_FROM_LE(*ret_word);
	return true;
}

int path_syscall_number(const struct path *path)
{
	const size_t first = first_unbroken_step(path);
	unsigned holder = NUMBER_REGISTER;
	struct path_tail tail;
	uint32_t word;

	if (first >= path->n_steps)
		return -1;
	tail = (struct path_tail){ path->steps + first, path->steps + path->n_steps - 1,
				   step_block(path->steps[path->n_steps - 1])->end };
	if (!step_back(&tail, &word) || word != SVC_0)
		return -1;
	for (int i = 0; i < MAX_INSTRUCTIONS && step_back(&tail, &word); i++) {
		const struct register_move move = move_of_a64(word, tail.address);

		if (move.spoils >> holder & 1)
			break;
		if (move.kind == MOVE_NOTHING || move.to != holder)
			continue;
		if (move.kind == MOVE_CONSTANT)
			return move.value < MAX_SYSCALLS ? (int)move.value : -1;
		if (move.kind == MOVE_EITHER || move.value || move.from == ZERO_OR_SP)
			break;
		holder = move.from;
	}
	return -1;
}
