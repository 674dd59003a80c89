/* The functions of an ELF file. A name covers only bytes that are known to be its own: by the
 * symbol's size, by an unwind entry, or because a complete symbol table has no other before the
 * next.
 */
#include <string.h>

#include "daemon/worker/symbols/debug_file.h"
#include "daemon/worker/symbols/flow.h"
#include "daemon/worker/symbols/ifunc.h"
#include "daemon/worker/symbols/stubs.h"
#include "daemon/worker/symbols/unwind_table.h"

/* How far before a label in assembly a branch to it is looked for. */
#define LABEL_REACH (4 * KIB)
#define MAX_IFUNCS 1024
#define IFUNC_SUFFIX "@ifunc"
#define VERSION_IS_HIDDEN 0x8000

struct loader {
	struct symbols *symbols;
	const struct elf_file *file;
	GArray *bounds;		/* from the unwind table */
	bool has_locals;	/* else functions without a name may lie between the labels */
	uint64_t covered_until; /* by the labels so far whose ends are certain */
};

static enum label_binding binding_of(const GElf_Sym *symbol)
{
	if (GELF_ST_BIND(symbol->st_info) == STB_LOCAL)
		return LABEL_LOCAL;
	return GELF_ST_BIND(symbol->st_info) == STB_WEAK ? LABEL_WEAK : LABEL_GLOBAL;
}

static bool type_of(const GElf_Sym *symbol, const char *name, enum label_type *ret_type)
{
	switch (GELF_ST_TYPE(symbol->st_info)) {
	case STT_FUNC:
		*ret_type = LABEL_FUNCTION;
		return true;
	case STT_GNU_IFUNC:
		*ret_type = LABEL_IFUNC;
		return true;
	case STT_NOTYPE:
		*ret_type =
			!symbol->st_size && label_is_marker(name) ? LABEL_MARKER : LABEL_UNTYPED;
		return true;
	default:
		return false;
	}
}

/* Without its version. An ifunc symbol is at the code that chooses the function, so it says so. */
static const char *keep_name(struct loader *loader, const char *name, enum label_type type)
{
	int length = (int)(name_is_veneer(name) ? strlen(name) : strcspn(name, "@"));
	g_autofree char *resolver = NULL;

	if (type != LABEL_IFUNC)
		return g_string_chunk_insert_len(loader->symbols->names, name, length);
	resolver = g_strdup_printf("%.*s" IFUNC_SUFFIX, length, name);
	return g_string_chunk_insert(loader->symbols->names, resolver);
}

/* The code by which Go and its assembly call each other has the name of the function called. */
static const char *keep_go_name(struct loader *loader, GHashTable *written,
				const struct go_function *function)
{
	g_autofree char *wrapper = NULL;

	if (g_hash_table_contains(written, function->name) &&
	    go_function_is_generated(loader->file->go, function))
		wrapper = g_strconcat(function->name, "@wrapper", NULL);
	g_hash_table_add(written, (char *)function->name);
	return g_string_chunk_insert(loader->symbols->names, wrapper ?: function->name);
}

/* They take the place of any symbols, so that stripping changes no name. */
static void add_go_labels(struct loader *loader, GArray *labels)
{
	g_autoptr(GHashTable) written = g_hash_table_new(g_str_hash, g_str_equal);
	const struct elf_file *file = loader->file;

	for (size_t i = 0; i < go_table_count(file->go); i++) {
		const struct go_function function = go_table_function(file->go, i);
		struct label label = { 0 };

		if (!function.name || !go_table_holds(file->go, function.entry) ||
		    !elf_file_offset(file, function.entry, &label.start))
			continue;
		label.size = MIN(function.end - function.entry, file->size - label.start);
		label.name = keep_go_name(loader, written, &function);
		g_array_append_val(labels, label);
	}
	loader->symbols->is_go = file->go;
}

/* The names that have a version which new programs do not get. */
static GHashTable *outdated_names(const struct elf_file *file)
{
	GHashTable *names = g_hash_table_new(g_str_hash, g_str_equal);
	GElf_Shdr header;
	Elf_Data *versions = elf_getdata(elf_file_section(file, ".gnu.version", &header), NULL);
	Elf_Data *table = elf_getdata(elf_file_section(file, ".dynsym", &header), NULL);
	GElf_Versym version;
	GElf_Sym symbol;

	for (int i = 0; gelf_getversym(versions, i, &version) && gelf_getsym(table, i, &symbol);
	     i++)
		if (version & VERSION_IS_HIDDEN)
			g_hash_table_add(names,
					 elf_strptr(file->elf, header.sh_link, symbol.st_name)
						 ?: (char *)"");
	return names;
}

static GArray *read_labels(struct loader *loader)
{
	const struct elf_file *file = loader->file;
	g_autoptr(GHashTable) outdated = outdated_names(file);
	GArray *labels = g_array_new(false, false, sizeof(struct label));
	int count = dwfl_module_getsymtab(file->module);
	uint32_t unit = 0;

	for (int i = 1; i < count; i++) {
		struct label label;
		GElf_Addr address;
		GElf_Word section;
		GElf_Sym symbol;
		const char *name = dwfl_module_getsym_info(file->module, i, &symbol, &address,
							   &section, NULL, NULL);

		if (name && GELF_ST_TYPE(symbol.st_info) == STT_FILE)
			unit = *name ? (uint32_t)i : 0;
		if (!name || section == SHN_UNDEF || section == SHN_ABS ||
		    section == (GElf_Word)-1 || label_is_noise(name) ||
		    !type_of(&symbol, name, &label.type))
			continue;
		if (file->machine == EM_ARM)
			address &= ~(GElf_Addr)1; /* which marks T32 */
		if (!elf_file_offset(file, address - file->bias, &label.start) ||
		    go_table_holds(file->go, address - file->bias))
			continue;
		label.size = MIN(symbol.st_size, file->size - label.start);
		label.binding = binding_of(&symbol);
		label.unit = label.binding == LABEL_LOCAL ? unit : 0;
		label.name = keep_name(loader, name, label.type);
		label.is_outdated = g_hash_table_contains(outdated, label.name);
		loader->has_locals |= label.binding == LABEL_LOCAL;
		g_array_append_val(labels, label);
	}
	add_go_labels(loader, labels);
	return labels;
}

/* Without unwind tables only A64 code shows where a variant ends. */
static void add_variants(struct loader *loader, GArray *labels, struct label ifunc)
{
	g_autoptr(GArray) variants = ifunc_variants(loader->file, ifunc.start);
	struct label variant = { .type = LABEL_VARIANT, .binding = ifunc.binding };

	variant.name =
		g_string_chunk_insert_len(loader->symbols->names, ifunc.name,
					  (ssize_t)(strlen(ifunc.name) - strlen(IFUNC_SUFFIX)));
	for (unsigned i = 0; i < variants->len; i++) {
		variant.start = g_array_index(variants, uint64_t, i);
		if (loader->file->machine == EM_AARCH64 || spans_at(loader->bounds, variant.start))
			g_array_append_val(labels, variant);
	}
}

static void add_all_variants(struct loader *loader, GArray *labels)
{
	for (unsigned i = 0, count = labels->len, ifuncs = 0; i < count && ifuncs < MAX_IFUNCS;
	     i++) {
		if (g_array_index(labels, struct label, i).type == LABEL_IFUNC) {
			add_variants(loader, labels, g_array_index(labels, struct label, i));
			ifuncs++;
		}
	}
}

static void add_label(struct loader *loader, const struct label *label, uint64_t end)
{
	spans_add(loader->symbols->spans, label->start, end, label->name,
		  name_is_veneer(label->name) ? SYMBOL_STUB : SYMBOL_FUNCTION);
}

/* A label of a loop or a case, in assembly that gives no sizes, belongs to the code before it. */
static bool extend_previous(struct loader *loader, const struct label *label, uint64_t end)
{
	GArray *spans = loader->symbols->spans;
	struct symbol_extent *last =
		spans->len ? &g_array_index(spans, struct symbol_extent, spans->len - 1) : NULL;

	if (label->type != LABEL_UNTYPED || label->binding != LABEL_LOCAL || !last ||
	    last->end != label->start || last->end == loader->covered_until ||
	    !flow_branches_to(loader->file,
			      label->start - MIN(label->start - last->start, LABEL_REACH), end,
			      label->start))
		return false;
	last->end = end;
	return true;
}

static void add_sizeless(struct loader *loader, const struct label *label, uint64_t next)
{
	const struct code_region *region = elf_file_region(loader->file, label->start);
	const struct symbol_extent *bound = spans_from(loader->bounds, label->start);
	uint64_t end = MIN(next, region->offset + region->size);

	if (label->start < loader->covered_until) {
		if (label->type == LABEL_FUNCTION || label->type == LABEL_VARIANT)
			add_label(loader, label, MIN(end, loader->covered_until));
	} else if (bound && bound->start <= label->start) {
		add_label(loader, label, bound->end);
		loader->covered_until = bound->end;
	} else {
		end = bound ? MIN(end, bound->start) : end;
		if (!loader->has_locals)
			end = flow_end(loader->file, label->start, end);
		if (!extend_previous(loader, label, end))
			add_label(loader, label, end);
	}
}

static void add_labels(struct loader *loader, const GArray *labels)
{
	for (unsigned i = 0; i < labels->len; i++) {
		const struct label *label = &g_array_index(labels, struct label, i);

		if (label->size) {
			add_label(loader, label, label->start + label->size);
			loader->covered_until =
				MAX(loader->covered_until, label->start + label->size);
		} else if (label->type != LABEL_MARKER) {
			add_sizeless(loader, label,
				     i + 1 < labels->len ? label[1].start : UINT64_MAX);
		}
	}
	spans_flatten(loader->symbols->spans);
}

/* Some linkers describe the PLT as if it were one function. */
static void add_unnamed(struct loader *loader)
{
	GArray *spans = loader->symbols->spans;
	g_autoptr(GArray) unnamed = spans_new();
	GElf_Shdr plt;

	if (!elf_file_section(loader->file, ".plt", &plt))
		plt.sh_offset = plt.sh_size = 0;
	for (unsigned i = 0; i < loader->bounds->len; i++) {
		const struct symbol_extent *bound =
			&g_array_index(loader->bounds, struct symbol_extent, i);
		const struct symbol_extent *named = spans_from(spans, bound->start);

		if (bound->start - plt.sh_offset >= plt.sh_size)
			spans_add(unnamed, bound->start,
				  named ? MIN(named->start, bound->end) : bound->end, NULL,
				  SYMBOL_FUNCTION);
	}
	g_array_append_vals(spans, unnamed->data, unnamed->len);
	spans_flatten(spans);
}

/* LLVM gives the name f.cold.1 to code that it moves into a function of its own. */
static bool is_outlined(const void *file, const struct label *owner, const struct label *part)
{
	return flow_calls(file, owner->start, owner->start + owner->size, part->start);
}

static void load(struct symbols *symbols, const struct elf_file *file)
{
	g_autoptr(GArray) bounds = unwind_bounds(file);
	struct loader loader = { .symbols = symbols, .file = file, .bounds = bounds };
	g_autoptr(GArray) aliases = read_labels(&loader);
	g_autoptr(GArray) labels = NULL;

	add_all_variants(&loader, aliases);
	labels_sort(aliases);
	symbols_keep_aliases(symbols, aliases);
	symbols->is_stripped = !loader.has_locals && !file->debug_file;
	labels = g_array_copy(aliases);
	labels_choose(labels);
	add_labels(&loader, labels);
	spans_fold_cold(symbols->spans, aliases, is_outlined, file);
	add_unnamed(&loader);
	stubs_add(symbols, file);
}

struct symbols *symbols_from_elf(const char *path, const struct debug_search *search)
{
	AUTO(elf_file) struct elf_file *file = elf_file_open(path);
	struct symbols *symbols = symbols_new();

	if (!file)
		return symbols;
	symbols->path = g_strdup(path);
	symbols->symfs = g_strdup(search->symfs);
	file->debug_file = symbols->debug_file = debug_file_find(file, search);
	load(symbols, file);
	return symbols;
}

static const GArray *call_sites(struct symbols *symbols)
{
	HOLD(&symbols->lock);

	if (!symbols->call_sites) {
		AUTO(elf_file) struct elf_file *file = elf_file_open(symbols->path);

		symbols->call_sites = file ? unwind_call_sites(file) : spans_new();
	}
	return symbols->call_sites;
}

/* Mapping keeps distances and the place within a page, which together identify a pad. */
bool symbols_lands(struct symbols *symbols, uint64_t entry, uint64_t address,
		   uint64_t return_address)
{
	const struct symbol_extent *function = spans_at(symbols->spans, entry), *site;
	const GArray *sites;

	if (!function || !symbols->path)
		return false;
	sites = call_sites(symbols);
	for (site = spans_from(sites, entry); site && site->start < function->end;
	     site = spans_from(sites, site->end)) {
		uint64_t bias = address - site->symbol.entry, call = return_address - 1 - bias;

		if (bias % (4 * KIB) == 0 &&
		    (!return_address || (call >= site->start && call < site->end)))
			return true;
	}
	return false;
}
