#include "daemon/worker/symbols/flow.h"

enum flow { FLOW_ON, FLOW_CALL, FLOW_CONDITIONAL, FLOW_AWAY };

static uint64_t displace(uint64_t offset, uint32_t word, unsigned low_bit, unsigned bits)
{
	uint64_t words = word >> low_bit & ((1U << bits) - 1);

	return offset + 4 * (words - ((words >> (bits - 1)) << bits));
}

static enum flow classify(const struct elf_file *file, uint64_t offset, uint64_t *ret_target)
{
	uint32_t word = elf_file_instruction(file, offset);

	if ((word & 0x7c000000) == 0x14000000) { /* B, BL */
		*ret_target = displace(offset, word, 0, 26);
		return word >> 31 ? FLOW_CALL : FLOW_AWAY;
	}
	if ((word & 0xff000000) == 0x54000000 ||
	    (word & 0x7e000000) == 0x34000000) { /* B.cond, CBZ */
		*ret_target = displace(offset, word, 5, 19);
		return FLOW_CONDITIONAL;
	}
	if ((word & 0x7e000000) == 0x36000000) { /* TBZ */
		*ret_target = displace(offset, word, 5, 14);
		return FLOW_CONDITIONAL;
	}
	return (word & 0xfe200000) == 0xd6000000 ? FLOW_AWAY : FLOW_ON; /* BR, RET, ERET */
}

static bool reaches(const struct elf_file *file, uint64_t start, uint64_t end, enum flow flow,
		    uint64_t wanted)
{
	uint64_t target = 0;

	for (uint64_t at = start; at < MIN(end, file->size); at += 4)
		if (classify(file, at, &target) == flow && target == wanted)
			return true;
	return false;
}

bool flow_calls(const struct elf_file *file, uint64_t start, uint64_t end, uint64_t target)
{
	return reaches(file, start, end, FLOW_CALL, target);
}

bool flow_branches_to(const struct elf_file *file, uint64_t start, uint64_t end, uint64_t target)
{
	return reaches(file, start, end, FLOW_CONDITIONAL, target);
}

uint64_t flow_end(const struct elf_file *file, uint64_t start, uint64_t limit)
{
	uint64_t reached = start, target = 0;

	for (uint64_t at = start; at < limit; at += 4) {
		enum flow flow = classify(file, at, &target);

		if (flow == FLOW_CONDITIONAL && target < limit)
			reached = MAX(reached, target);
		if (flow == FLOW_CALL && target > at)
			limit = MIN(limit, target);
		if (flow == FLOW_AWAY && reached <= at)
			return at + 4;
	}
	return limit;
}
