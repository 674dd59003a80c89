#include "daemon/images/trampoline.h"

#include "daemon/images/kcore.h"

/* Tables of vectors, of which only the half for user space is filled, and then the exit. */
#define TRAMPOLINE_SIZE (12 * KIB)
#define TRAMPOLINE_ALIGNMENT (4 * KIB)
#define TABLE_WORDS 512
#define FIRST_USER_VECTOR (TABLE_WORDS / 2)
/* How far it may lie before the end of its part of the kernel's image. */
#define SEARCHED_SIZE MIB

#define RETURN_PATH_WORDS 256
/* How far the move of the alias, and what follows it, may lie beyond SAVE_X29. */
#define ALIAS_WORDS 12

#define SAVE_X30 0xd51bd07e /* msr tpidrro_el0, x30: each vector begins so */
#define SAVE_X29 0xd518601d /* msr far_el1, x29: the way to the trampoline begins so */
#define ERET 0xd69f03e0

static bool leaves(uint32_t op)
{
	return op == ERET || op >> 26 == 0x05; /* B */
}

static bool is_addition(uint32_t op)
{
	return (op & 0x9f000000) == 0x90000000 || op >> 24 == 0x91; /* ADRP, ADD */
}

/* MOVN of bits 32 to 47, then MOVK of the two lower quarters. Returns 0 for anything else. */
static uint64_t moved_address(const uint32_t *ops)
{
	static const uint32_t moves[] = { 0x92c00000, 0xf2a00000, 0xf2800000 };
	uint64_t address = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(moves); i++) {
		if ((ops[i] & 0xffe00000) != moves[i])
			return 0;
		address = address << 16 | (ops[i] >> 5 & 0xffff);
	}
	return address ^ ~UINT64_C(0xffffffff);
}

/* The address to which the return to user space jumps, or 0 if the kernel has patched in a way
 * around that. Older kernels move the alias's start, and add the exit's offset.
 */
static uint64_t find_alias(const struct kcore *kcore, uint64_t return_path, bool *ret_is_start)
{
	g_autoptr(GBytes) code =
		kcore_read(kcore, return_path, RETURN_PATH_WORDS * sizeof(uint32_t), NULL);
	const uint32_t *ops = code ? g_bytes_get_data(code, NULL) : NULL;

	for (size_t at = 2; ops && at < RETURN_PATH_WORDS - ALIAS_WORDS; at++) {
		if (ops[at] != SAVE_X29 || leaves(ops[at - 1]) || leaves(ops[at - 2]))
			continue;
		for (size_t move = at + 1; move + 3 < at + ALIAS_WORDS; move++) {
			*ret_is_start = is_addition(ops[move + 3]);
			if (moved_address(ops + move))
				return moved_address(ops + move);
		}
	}
	return 0;
}

static bool is_table(const uint32_t *ops)
{
	return !ops[0] && ops[FIRST_USER_VECTOR] == SAVE_X30;
}

/* Its address in the kernel's image, not far before @end, or 0. Many kernels list no symbol there.
 */
static uint64_t find_code(const struct kcore *kcore, uint64_t end, size_t *ret_exit_offset)
{
	const uint64_t start = end - end % TRAMPOLINE_ALIGNMENT - SEARCHED_SIZE;
	g_autoptr(GBytes) code = kcore_read(kcore, start, SEARCHED_SIZE + TRAMPOLINE_SIZE, NULL);
	const uint32_t *ops = code ? g_bytes_get_data(code, NULL) : NULL;

	for (size_t at = 0; ops && at < SEARCHED_SIZE; at += TRAMPOLINE_ALIGNMENT) {
		size_t size = 0;

		while (size < TRAMPOLINE_SIZE && is_table(ops + (at + size) / sizeof(*ops)))
			size += TABLE_WORDS * sizeof(*ops);
		*ret_exit_offset = size;
		if (size)
			return start + at;
	}
	return 0;
}

void trampoline_add(GPtrArray *regions)
{
	const struct kernel_region *kernel = regions->pdata[0];
	AUTO(kcore) struct kcore *kcore = kcore_open(NULL);
	struct kernel_region *region;
	uint64_t alias, code;
	size_t exit_offset = 0;
	bool is_start = false;

	alias = kcore ? find_alias(kcore, kernel->return_path, &is_start) : 0;
	if (!alias)
		return;
	/* It has moved from the end of the text to the end of the read-only data. */
	code = find_code(kcore, kernel->init_text, &exit_offset)
		       ?: find_code(kcore, kernel->end, &exit_offset);
	if (!is_start)
		alias -= exit_offset;
	if (!code || alias % TRAMPOLINE_ALIGNMENT)
		return;
	region = kernel_region_add(regions, REGION_MODULE, "[trampoline]", alias);
	region->end = alias + TRAMPOLINE_SIZE;
	region->alias_of = code;
	g_string_printf(region->symbols, "%" PRIx64 " t tramp_vectors\n%" PRIx64 " t tramp_exit\n",
			alias, alias + exit_offset);
}
