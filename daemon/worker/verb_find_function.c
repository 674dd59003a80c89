/* find-function: where a trigger's probes go in the ELF file on standard input. */
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <libiberty/demangle.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/worker/function_exits.h"
#include "daemon/worker/verbs.h"

#ifdef __aarch64__
#define OWN_MACHINE EM_AARCH64
#else
#define OWN_MACHINE EM_X86_64
#endif

#define MAX_SCOPE_DEPTH 32

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dwfl, dwfl_end)

struct search {
	const char *name;
	char *squeezed; /* the name without spaces */
	char *last;	/* its last part: "get" of "cache::get(int)" */
	GArray *found;	/* of struct code_range */
	bool indirect, has_symtab, unwinds, is_go;
};

static char *squeeze(const char *text)
{
	g_auto(GStrv) words = g_strsplit(text, " ", -1);

	return g_strjoinv("", words);
}

static char *last_part(const char *name)
{
	g_autofree char *plain = g_strndup(name, strcspn(name + 1, "(<") + 1);
	const char *colon = strrchr(plain, ':');

	return g_strdup(colon ? colon + 1 : plain);
}

/* "f<int>" is also "f", and "(anonymous namespace)::f" too. */
static bool demangles_to(const char *symbol, int options, const char *wanted)
{
	static const char anonymous[] = "(anonymousnamespace)::";
	g_autofree char *demangled = cplus_demangle(symbol, options),
			*squeezed = demangled ? squeeze(demangled) : NULL;
	g_autoptr(GString) name = g_string_new(squeezed);

	if (strcmp(name->str, wanted) == 0)
		return true;
	g_string_replace(name, anonymous, "", 0);
	g_string_replace(name, "[abi:cxx11]", "", 0);
	return strcmp(name->str, wanted) == 0 ||
	       (!(options & DMGL_PARAMS) && g_str_has_prefix(name->str, wanted) &&
		name->str[strlen(wanted)] == '<' && g_str_has_suffix(name->str, ">"));
}

/* The compiler's specialised copies, such as "f.constprop.0", are the function too. Its pieces,
 * "f.cold" and "f.part.0", are not entered by a call of it.
 */
static bool symbol_matches(const struct search *search, const char *symbol)
{
	g_autofree char *base = g_strndup(symbol, strcspn(symbol, ".@"));
	const char *suffix = symbol + strlen(base);

	if (strcmp(symbol, search->name) == 0)
		return true;
	if (strstr(suffix, ".cold") || strstr(suffix, ".part"))
		return false;
	if (strcmp(base, search->name) == 0)
		return true;
	return base[0] == '_' && (base[1] == 'Z' || base[1] == 'R') &&
	       (demangles_to(base, DMGL_AUTO, search->squeezed) ||
		demangles_to(base, DMGL_AUTO | DMGL_PARAMS | DMGL_ANSI, search->squeezed));
}

static void add_found(struct search *search, struct code_range function)
{
	for (unsigned i = 0; i < search->found->len; i++)
		if (g_array_index(search->found, struct code_range, i).start == function.start)
			return;
	if (search->found->len <= MAX_FUNCTION_ENTRIES)
		g_array_append_val(search->found, function);
}

static void search_symbols(Dwfl_Module *module, struct search *search)
{
	for (int i = 1, count = dwfl_module_getsymtab(module); i < count; i++) {
		GElf_Word section;
		GElf_Addr address;
		GElf_Sym symbol;
		const char *name =
			dwfl_module_getsym_info(module, i, &symbol, &address, &section, NULL, NULL);
		int type = name ? GELF_ST_TYPE(symbol.st_info) : STT_NOTYPE;

		if (!name)
			continue;
		search->has_symtab |= type == STT_FILE;
		search->unwinds |= g_str_has_prefix(name, "_Z") ||
				   g_str_has_prefix(name, "__gxx_personality") ||
				   g_str_has_prefix(name, "__cxa_throw") ||
				   strcmp(name, "rust_eh_personality") == 0;
		search->is_go |= g_str_has_prefix(name, "runtime.morestack");
		if (section == SHN_UNDEF || (type != STT_FUNC && type != STT_GNU_IFUNC) ||
		    !symbol_matches(search, name))
			continue;
		search->indirect |= type == STT_GNU_IFUNC;
		if (type == STT_FUNC)
			add_found(search, (struct code_range){ address, symbol.st_size });
	}
}

static bool has_inlined(Dwarf_Die *scope, const char *name, int depth)
{
	Dwarf_Die child;

	for (int more = dwarf_child(scope, &child); more == 0;
	     more = dwarf_siblingof(&child, &child)) {
		if (dwarf_tag(&child) == DW_TAG_subprogram && dwarf_func_inline(&child) > 0 &&
		    g_strcmp0(dwarf_diename(&child), name) == 0)
			return true;
		if (dwarf_tag(&child) == DW_TAG_namespace && depth < MAX_SCOPE_DEPTH &&
		    has_inlined(&child, name, depth + 1))
			return true;
	}
	return false;
}

static enum function_finding explain_absence(Dwfl_Module *module, const struct search *search)
{
	Dwarf_Die *unit = NULL;
	Dwarf_Addr bias;

	if (search->indirect)
		return FUNCTION_INDIRECT;
	while ((unit = dwfl_module_nextcu(module, unit, &bias)))
		if (has_inlined(unit, search->last, 0))
			return FUNCTION_INLINED;
	return search->has_symtab ? FUNCTION_MISSING : FUNCTION_STRIPPED;
}

static enum function_finding find(Dwfl_Module *module, struct search *search,
				  struct function_reply *reply)
{
	GElf_Addr bias;
	Elf *elf = module ? dwfl_module_getelf(module, &bias) : NULL;
	GElf_Ehdr header;

	if (!elf || !gelf_getehdr(elf, &header) ||
	    (header.e_type != ET_EXEC && header.e_type != ET_DYN))
		return FUNCTION_NOT_ELF;
	if (header.e_machine != OWN_MACHINE)
		return FUNCTION_FOREIGN;
	search_symbols(module, search);
	if (search->found->len > MAX_FUNCTION_ENTRIES)
		return FUNCTION_AMBIGUOUS;
	for (unsigned i = 0; i < search->found->len; i++)
		reply->n_entries += code_file_offset(
			module, g_array_index(search->found, struct code_range, i).start,
			&reply->entries[reply->n_entries]);
	if (!reply->n_entries)
		return explain_absence(module, search);
	/* Go moves its stacks, and its calls from thread to thread. */
	if (search->is_go)
		reply->ending = ENDING_UNKNOWN;
	else if (search->unwinds)
		function_exits_find(module, search->found, reply);
	return FUNCTION_FOUND;
}

int verb_find_function(struct command *command)
{
	static const Dwfl_Callbacks callbacks = { .find_debuginfo = dwfl_standard_find_debuginfo,
						  .section_address = dwfl_offline_section_address };
	g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct code_range));
	g_autofree char *path = g_file_read_link("/proc/self/fd/0", NULL), *squeezed = NULL,
			*last = NULL;
	g_autoptr(Dwfl) dwfl = dwfl_begin(&callbacks);
	struct function_reply reply = { 0 };
	Dwfl_Module *module;

	if (command->argc != 2 || !*command->argv[1])
		return command_misused(command, "give one NAME");
	squeezed = squeeze(command->argv[1]);
	last = last_part(command->argv[1]);
	module = dwfl_report_elf(dwfl, "image", path ?: "image", dup(STDIN_FILENO), 0, true);
	dwfl_report_end(dwfl, NULL, NULL);
	reply.finding =
		find(module, &(struct search){ command->argv[1], squeezed, last, .found = found },
		     &reply);
	fwrite(&reply, sizeof(reply), 1, stdout);
	return EXIT_SUCCESS;
}
