#include "daemon/worker/symbols/stubs.h"

#include <string.h>

#define MAX_STEPS 7

struct step {
	uint32_t mask, value;
	bool optional;
};

#define EXACTLY(value)                   \
	{                                \
		UINT32_MAX, value, false \
	}
#define MAYBE(value)                    \
	{                               \
		UINT32_MAX, value, true \
	}
#define BTI_C MAYBE(0xd503245f)
#define AUTIA1716 MAYBE(0xd503219f)
#define ADRP(rd)                                     \
	{                                            \
		0x9f00001f, 0x90000000 | (rd), false \
	}
#define LDR(rt, rn)                                              \
	{                                                        \
		0xffc003ff, 0xf9400000 | (rn) << 5 | (rt), false \
	}
#define LDR_LITERAL(rt)                              \
	{                                            \
		0xff00001f, 0x58000000 | (rt), false \
	}
#define ADD(rd, optional)                                           \
	{                                                           \
		0xffc003ff, 0x91000000 | (rd) << 5 | (rd), optional \
	}
#define BR(rn) EXACTLY(0xd61f0000 | (rn) << 5)
#define PUSH(rt, rt2) EXACTLY(0xa9bf03e0 | (rt2) << 10 | (rt))
#define ADR_X17_HERE EXACTLY(0x10000011)
#define ADD_X16_X17 EXACTLY(0x8b110210)

static const struct stub_shape {
	const char *name; /* NULL: named after the symbol whose GOT slot it loads */
	enum symbol_kind kind;
	struct step steps[MAX_STEPS];
} shapes[] = {
	{ NULL, SYMBOL_STUB, { BTI_C, ADRP(16), LDR(17, 16), ADD(16, true), AUTIA1716, BR(17) } },
	{ "[plt]",
	  SYMBOL_LAZY_STUB,
	  { BTI_C, PUSH(16, 30), ADRP(16), LDR(17, 16), ADD(16, false), BR(17) } },
	{ "[tlsdesc plt]",
	  SYMBOL_LAZY_STUB,
	  { BTI_C, PUSH(2, 3), ADRP(2), ADRP(3), LDR(2, 2), ADD(3, false), BR(2) } },
	{ "[veneer]", SYMBOL_STUB, { ADRP(16), ADD(16, false), BR(16) } },
	{ "[veneer]", SYMBOL_STUB, { LDR_LITERAL(16), BR(16) } },
	{ "[veneer]", SYMBOL_STUB, { LDR_LITERAL(16), ADR_X17_HERE, ADD_X16_X17, BR(16) } },
};

struct stub_search {
	struct symbols *symbols;
	const struct elf_file *file;
	GHashTable *slots; /* a GOT slot's address -> the name of its stub */
	GArray *found;
};

bool name_is_veneer(const char *name)
{
	if (g_str_has_prefix(name, "__AArch64") || g_str_has_prefix(name, "__ARM") ||
	    g_str_has_prefix(name, "__Thumb"))
		return strstr(name, "Thunk_");
	if (g_str_has_prefix(name, "__"))
		return g_str_has_suffix(name, "_veneer") || g_str_has_prefix(name, "__erratum_") ||
		       g_str_has_prefix(name, "__CortexA53843419_");
	return g_str_has_prefix(name, "e843419@") || g_str_has_suffix(name, "$thunk") ||
	       g_str_has_suffix(name, "$plt");
}

static const char *relocation_target(const struct stub_search *search, const GElf_Shdr *section,
				     const GElf_Rela *relocation)
{
	Elf *elf = search->file->elf;
	Elf_Scn *table = elf_getscn(elf, section->sh_link);
	const struct symbol_extent *resolver = NULL;
	GElf_Shdr header;
	GElf_Sym symbol;
	uint64_t offset;

	switch (GELF_R_TYPE(relocation->r_info)) {
	case R_AARCH64_IRELATIVE:
		if (elf_file_offset(search->file, (uint64_t)relocation->r_addend, &offset))
			resolver = spans_at(search->symbols->spans, offset);
		return resolver ? resolver->symbol.name : NULL;
	case R_AARCH64_JUMP_SLOT:
	case R_AARCH64_GLOB_DAT:
		if (!gelf_getshdr(table, &header) ||
		    !gelf_getsym(elf_getdata(table, NULL), (int)GELF_R_SYM(relocation->r_info),
				 &symbol))
			return NULL;
		return elf_strptr(elf, header.sh_link, symbol.st_name);
	default:
		return NULL;
	}
}

static void index_slots(struct stub_search *search)
{
	GElf_Rela relocation;
	GElf_Shdr header;

	search->slots = g_hash_table_new(NULL, NULL);
	for (Elf_Scn *at = NULL; (at = elf_nextscn(search->file->elf, at));) {
		Elf_Data *data;

		if (!gelf_getshdr(at, &header) || header.sh_type != SHT_RELA ||
		    !(header.sh_flags & SHF_ALLOC))
			continue;
		data = elf_getdata(at, NULL);
		for (int i = 0; gelf_getrela(data, i, &relocation); i++) {
			const char *name = relocation_target(search, &header, &relocation);

			if (name)
				g_hash_table_insert(search->slots,
						    GSIZE_TO_POINTER(relocation.r_offset),
						    (char *)name);
		}
	}
}

static const char *name_entry(struct stub_search *search, uint64_t offset)
{
	static const struct step landing_pad = BTI_C;
	g_autofree char *name = NULL;
	uint64_t address = 0, pages;
	uint32_t adrp, ldr;
	const char *target;

	offset += elf_file_instruction(search->file, offset) == landing_pad.value ? 4 : 0;
	adrp = elf_file_instruction(search->file, offset);
	ldr = elf_file_instruction(search->file, offset + 4);
	pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);
	pages -= (pages & 1 << 20) << 1;
	elf_file_address(search->file, offset, &address);
	address = (((address >> 12) + pages) << 12) + (ldr >> 10 & 0xfff) * sizeof(uint64_t);
	if (!search->slots)
		index_slots(search);
	target = g_hash_table_lookup(search->slots, GSIZE_TO_POINTER(address));
	if (!target)
		return NULL;
	name = g_strdup_printf("%.*s@plt", (int)strcspn(target, "@"), target);
	return g_string_chunk_insert(search->symbols->names, name);
}

/* Where @shape ends if it is at @offset; else 0. */
static uint64_t match(const struct elf_file *file, const struct stub_shape *shape, uint64_t offset)
{
	for (const struct step *step = shape->steps; step < shape->steps + MAX_STEPS && step->mask;
	     step++) {
		if ((elf_file_instruction(file, offset) & step->mask) == step->value)
			offset += 4;
		else if (!step->optional)
			return 0;
	}
	return offset;
}

/* Returns where to go on. */
static uint64_t try_shapes(struct stub_search *search, uint64_t offset, uint64_t limit)
{
	for (const struct stub_shape *shape = shapes; shape < shapes + G_N_ELEMENTS(shapes);
	     shape++) {
		uint64_t end = match(search->file, shape, offset);

		if (end && end <= limit) {
			spans_add(search->found, offset, end,
				  shape->name ?: name_entry(search, offset), shape->kind);
			return end;
		}
	}
	return offset + 4;
}

static void search_region(struct stub_search *search, const struct code_region *region)
{
	uint64_t at = region->offset, end = region->offset + region->size;

	while (at < end) {
		const struct symbol_extent *next = spans_from(search->symbols->spans, at);
		uint64_t limit = next ? MIN(next->start, end) : end;

		for (at = (at + 3) & ~UINT64_C(3); at < limit;)
			at = try_shapes(search, at, limit);
		at = next ? MAX(at, next->end) : end;
	}
}

void stubs_add(struct symbols *symbols, const struct elf_file *file)
{
	g_autoptr(GArray) found = spans_new();
	struct stub_search search = { symbols, file, NULL, found };
	GElf_Shdr plt;

	if (file->machine == EM_AARCH64)
		for (unsigned i = 0; i < file->regions->len; i++)
			search_region(&search,
				      &g_array_index(file->regions, struct code_region, i));
	else if (elf_file_section(file, ".plt", &plt))
		spans_add(found, plt.sh_offset, plt.sh_offset + plt.sh_size, "[plt]", SYMBOL_STUB);
	g_array_append_vals(symbols->spans, found->data, found->len);
	spans_flatten(symbols->spans);
	g_clear_pointer(&search.slots, g_hash_table_unref);
}
