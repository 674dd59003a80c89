/* Only `sub $SIZE,%rsp` leaves words of a frame unwritten. So from each address of code below the
 * slot, go back to such an instruction: if that frame would hold the slot, and just above it is the
 * return address of a call of that very function, then the frame was there. It may be a leftover
 * itself, so this is a doubt and no proof. Unwind tables would settle it, but the daemon parses
 * none.
 */
#include "daemon/trigger/function/covering_frame.h"

#include <string.h>

#include "daemon/capture/stacks/process_memory.h"

#define WORD sizeof(uint64_t)
#define MAX_FRAME_SIZE MIB
#define MAX_CANDIDATES 256
#define FUNCTION_REACH (4 * KIB)
#define PROLOGUE_REACH 64
#define MAX_PUSHES 6
#define LONGEST_CALL 7
#define ANY_FUNCTION UINT64_MAX

struct search {
	const struct thread_stack *stack;
	GArray *mappings;
	uint64_t slot;
};

/* Any other word may point to a device, or to a page that its owner must supply. */
static const struct mapped_range *code_at(const struct search *search, uint64_t address)
{
	const struct mapped_range *range = mapped_range_at(search->mappings, address);

	return range && range->is_code ? range : NULL;
}

static uint64_t signed_32(const uint8_t *bytes)
{
	int32_t value;

	memcpy(&value, bytes, sizeof(value));
	return (uint64_t)(int64_t)value;
}

static bool read_code(const struct search *search, uint64_t address, uint8_t *to, size_t size)
{
	return code_at(search, address) &&
	       thread_stack_read(search->stack, address, to, size) == size;
}

/* Where a stub of the PLT at @address leads; or else @address. */
static uint64_t past_stub(const struct search *search, uint64_t address)
{
	uint8_t code[16];
	unsigned at;

	if (!read_code(search, address, code, sizeof(code)))
		return address;
	at = memcmp(code, "\xf3\x0f\x1e\xfa", 4) ? 0 : 4;
	at += code[at] == 0xf2;
	return memcmp(code + at, "\xff\x25", 2)
		       ? address
		       : thread_stack_word(search->stack,
					   address + at + 6 + signed_32(code + at + 2));
}

/* What the call that returns to @address called, or 0 if there is no call before it. */
static uint64_t callee_before(const struct search *search, uint64_t address)
{
	uint8_t code[LONGEST_CALL];
	const uint8_t *end = code + sizeof(code);

	if (!read_code(search, address - sizeof(code), code, sizeof(code)))
		return 0;
	if (end[-5] == 0xe8)
		return past_stub(search, address + signed_32(end - 4));
	for (const uint8_t *at = code; at < end - 1; at++)
		if (at[0] == 0xff && (at[1] & 0x38) == 0x10)
			return ANY_FUNCTION;
	return 0;
}

static unsigned count_pushes(const uint8_t *from, const uint8_t *to)
{
	unsigned count = 0;

	for (; from < to; from++)
		count += *from >= 0x53 && *from <= 0x57;
	return count;
}

/* The constant of an `add` or a `sub` on %rsp at @code, as @operation says; or 0. */
static uint64_t adjustment(const uint8_t *code, uint8_t operation)
{
	if (code[0] != 0x48 || (code[1] != 0x83 && code[1] != 0x81) || code[2] != operation)
		return 0;
	return code[1] == 0x83 ? (uint64_t)(int64_t)(int8_t)code[3] : signed_32(code + 3);
}

/* The `sub` at @address has made the variables that end at @top. Whom a pointer called is unknown,
 * so such a call counts only if the frame is surely that of the code in question.
 */
static bool was_called(const struct search *search, uint64_t address, uint64_t top, bool is_own)
{
	uint8_t code[PROLOGUE_REACH];
	const uint8_t *end = code + sizeof(code);

	if (thread_stack_read(search->stack, address - sizeof(code), code, sizeof(code)) !=
	    sizeof(code))
		return false;
	for (unsigned pushes = 0; pushes <= MAX_PUSHES; pushes++) {
		const uint64_t callee = callee_before(
			search, thread_stack_word(search->stack, top + pushes * WORD));

		if (callee == ANY_FUNCTION
			    ? is_own && pushes <= count_pushes(code + sizeof(code) / 2, end)
			    : address - callee <= sizeof(code) &&
				      pushes == count_pushes(end - (address - callee), end))
			return true;
	}
	return false;
}

/* For the function that is at @pc with the stack pointer @sp. */
static bool frame_covers(const struct search *search, uint64_t pc, uint64_t sp)
{
	const struct mapped_range *range = code_at(search, pc);
	const size_t size = range ? MIN(pc - range->start, FUNCTION_REACH) : 0;
	uint8_t code[FUNCTION_REACH + WORD] = { 0 };
	bool is_own = true;

	if (!read_code(search, pc - size, code, size))
		return false;
	for (size_t at = size; at-- > 0;) {
		const uint64_t made = adjustment(code + at, 0xec);

		if (made <= MAX_FRAME_SIZE && search->slot - sp < made &&
		    was_called(search, pc - size + at, sp + made, is_own))
			return true;
		/* Before an epilogue or another prologue, it may be another function. */
		is_own &= !made && !adjustment(code + at, 0xc4) &&
			  memcmp(code + at, "\xc9\xc3", 2) != 0;
	}
	return false;
}

bool covering_frame_exists(const struct thread_stack *stack, uint64_t slot)
{
	g_autoptr(GArray) mappings = process_mappings(stack->tid);
	const struct search search = { stack, mappings, slot };
	const size_t count = MIN(slot - stack->sp, MAX_FRAME_SIZE) / WORD;
	g_autofree uint64_t *words = g_new0(uint64_t, count);
	unsigned candidates = 0;

	thread_stack_read(stack, slot - count * WORD, words, count * WORD);
	for (size_t i = count; i-- > 0 && candidates < MAX_CANDIDATES;) {
		if (!code_at(&search, words[i]))
			continue;
		if (frame_covers(&search, words[i], slot - (count - i - 1) * WORD))
			return true;
		candidates++;
	}
	return frame_covers(&search, stack->pc, stack->sp);
}
