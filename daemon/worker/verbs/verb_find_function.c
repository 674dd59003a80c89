/* find-function: where a trigger's probes go in the ELF file on standard input. */
#include <elfutils/libdwfl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/rust_name.h"
#include "daemon/worker/symbols/libiberty.h"
#include "daemon/worker/symbols/probes/function_exits.h"
#include "daemon/worker/symbols/probes/go_probes.h"
#include "daemon/worker/symbols/probes/inlined_copies.h"
#include "daemon/worker/symbols/probes/instruction.h"
#include "daemon/worker/symbols/symbols.h"
#include "daemon/worker/verbs/verbs.h"

#ifdef __aarch64__
#define OWN_MACHINE EM_AARCH64
#else
#define OWN_MACHINE EM_X86_64
#endif

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dwfl, dwfl_end)

struct function_search {
	const char *name;
	char *squeezed;		    /* the name without spaces */
	char *last;		    /* its last part: "get" of "cache::get(int)" */
	GArray *found, *cold;	    /* of struct code_range */
	enum name_match rust_match; /* the least that will do */
	char *rust_path;	    /* of the first Rust function that was found */
	bool is_ambiguous;
	bool indirect, has_symtab, is_go, is_split;
};

static char *squeeze(const char *text)
{
	g_auto(GStrv) words = g_strsplit(text, " ", -1);

	return g_strjoinv("", words);
}

static char *last_part(const char *name)
{
	g_autofree char *plain = strstr(name, ">::") ? rust_path(name) : g_strdup(name);
	const char *colon;

	if (*plain)
		plain[strcspn(plain + 1, "(<") + 1] = '\0';
	if (g_str_has_suffix(plain, "::"))
		plain[strlen(plain) - 2] = '\0';
	colon = strrchr(plain, ':');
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

static bool rust_symbol_matches(const struct function_search *search, const char *symbol)
{
	g_autofree char *name = symbol_demangle(symbol);

	return rust_name_match(name, search->name) >= search->rust_match;
}

/* The compiler's specialised copies, such as "f.constprop.0", are the function too. */
static bool symbol_matches(const void *context, const char *symbol)
{
	const struct function_search *search = context;
	g_autofree char *base = g_strndup(symbol, strcspn(symbol, ".@"));

	if (strcmp(symbol, search->name) == 0 || strcmp(base, search->name) == 0)
		return true;
	if (symbol_is_rust(symbol))
		return rust_symbol_matches(search, symbol);
	return base[0] == '_' && (base[1] == 'Z' || base[1] == 'R') &&
	       (demangles_to(base, DMGL_AUTO, search->squeezed) ||
		demangles_to(base, DMGL_AUTO | DMGL_PARAMS | DMGL_ANSI, search->squeezed));
}

static void add_range(GArray *ranges, struct code_range function)
{
	for (unsigned i = 0; i < ranges->len; i++)
		if (g_array_index(ranges, struct code_range, i).start == function.start)
			return;
	if (ranges->len <= MAX_FUNCTION_ENTRIES)
		g_array_append_val(ranges, function);
}

/* The instances of a generic function are one function, but two whose paths end alike are not. */
static void add_rust_symbol(struct function_search *search, const char *symbol,
			    struct code_range range)
{
	g_autofree char *name = symbol_demangle(symbol), *path = rust_path(name);

	if (!search->rust_path)
		search->rust_path = g_strdup(path);
	search->is_ambiguous |= strcmp(path, search->rust_path) != 0;
	add_range(search->found, range);
}

/* The pieces "f.cold" and "f.part.0" are not entered by a call of f. */
static void add_symbol(struct function_search *search, const char *symbol, struct code_range range)
{
	const bool is_named = strcmp(symbol, search->name) == 0;

	if (symbol_is_rust(symbol))
		add_rust_symbol(search, symbol, range);
	else if (!is_named && strstr(symbol, ".part"))
		search->is_split = true;
	else
		add_range(!is_named && strstr(symbol, ".cold") ? search->cold : search->found,
			  range);
}

static void search_symbols(const struct elf_file *file, struct function_search *search)
{
	for (int i = 1, count = dwfl_module_getsymtab(file->module); i < count; i++) {
		GElf_Word section;
		GElf_Addr address;
		GElf_Sym symbol;
		const char *name = dwfl_module_getsym_info(file->module, i, &symbol, &address,
							   &section, NULL, NULL);
		int type = name ? GELF_ST_TYPE(symbol.st_info) : STT_NOTYPE;
		uint64_t offset;

		if (!name)
			continue;
		search->has_symtab |= type == STT_FILE;
		search->is_go |= g_str_has_prefix(name, "runtime.morestack");
		if (section == SHN_UNDEF || go_table_holds(file->go, address) ||
		    (type != STT_FUNC && type != STT_GNU_IFUNC) || !symbol_matches(search, name))
			continue;
		search->indirect |= type == STT_GNU_IFUNC;
		if (type == STT_FUNC && elf_file_offset(file, address, &offset))
			add_symbol(search, name, (struct code_range){ address, symbol.st_size });
	}
}

/* "main.Map" is also each "main.Map[...]", and "main.(*List).Push" each "main.(*List[...]).Push".
 */
static bool go_name_matches(const char *symbol, const char *wanted)
{
	const char *open = strchr(symbol, '['), *close = strrchr(symbol, ']');

	return strcmp(symbol, wanted) == 0 ||
	       (open && close > open && strncmp(symbol, wanted, (size_t)(open - symbol)) == 0 &&
		strcmp(close + 1, wanted + (open - symbol)) == 0);
}

/* A wrapper for calls from assembly has its function's name, and would count them twice. */
static void search_go_table(const struct elf_file *file, struct function_search *search)
{
	for (size_t i = 0; i < go_table_count(file->go); i++) {
		const struct go_function function = go_table_function(file->go, i);

		if (function.name && go_name_matches(function.name, search->name) &&
		    go_table_holds(file->go, function.entry) &&
		    !(search->found->len && go_function_is_generated(file->go, &function)))
			add_range(search->found,
				  (struct code_range){ function.entry,
						       function.end - function.entry });
	}
}

static bool is_called_by_name(const struct elf_file *file, const struct function_search *search)
{
	for (unsigned i = 0; i < search->found->len; i++)
		if (code_refers_to(file, g_array_index(search->found, struct code_range, i).start))
			return true;
	return false;
}

/* Others call what a library has, so only in a program does a lack of calls mean anything. */
static bool is_program(const struct elf_file *file)
{
	GElf_Ehdr header;
	GElf_Shdr unused;

	return gelf_getehdr(file->elf, &header)->e_type == ET_EXEC ||
	       (elf_file_section(file, ".interp", &unused) &&
		!elf_file_section(file, ".gnu.version_d", &unused));
}

static enum function_inlining find_inlining(const struct elf_file *file,
					    const struct function_search *search, char *caller)
{
	const struct inlined_query query = { search->last, symbol_matches, search };
	const char *go_caller = go_inliner_of(file->go, search->name);
	Dwarf_Addr bias;

	if (go_caller)
		g_strlcpy(caller, go_caller, FUNCTION_NAME_ROOM);
	if (go_caller || (file->go && strchr(search->name, '.')))
		return go_caller ? INLINING_SEEN : INLINING_NOT_SEEN;
	if (dwfl_module_getdwarf(file->module, &bias))
		return inlined_copies_find(file->module, &query, caller);
	return search->is_split || (is_program(file) && !is_called_by_name(file, search))
		       ? INLINING_SUSPECTED
		       : INLINING_NOT_SEEN;
}

static enum function_finding find(const struct elf_file *file, struct function_search *search,
				  struct function_reply *reply)
{
	uint64_t first;

	search_go_table(file, search);
	search->rust_match = NAME_IS_SO;
	search_symbols(file, search);
	if (!search->found->len && !search->indirect) {
		search->rust_match = NAME_ENDS_SO;
		search_symbols(file, search);
	}
	g_clear_pointer(&search->rust_path, g_free);
	if (search->found->len > MAX_FUNCTION_ENTRIES || search->is_ambiguous)
		return FUNCTION_AMBIGUOUS;
	if (!search->found->len && search->indirect)
		return FUNCTION_INDIRECT;
	reply->inlining = find_inlining(file, search, reply->inlined_in);
	if (!search->found->len && (reply->inlining == INLINING_SEEN || search->is_split))
		return FUNCTION_INLINED;
	if (!search->found->len)
		return search->has_symtab || file->go ? FUNCTION_MISSING : FUNCTION_STRIPPED;
	if (!function_entries_find(file, search->found, reply))
		return FUNCTION_UNSAFE;
	g_array_append_vals(search->found, search->cold->data, search->cold->len);
	first = g_array_index(search->found, struct code_range, 0).start;
	function_exits_find(file, search->found, reply);
	if (go_table_holds(file->go, first))
		go_finish_reply(file, first, reply);
	else if (search->is_go && !file->go)
		reply->shape.traits |= TRAIT_MOVING_STACKS;
	return FUNCTION_FOUND;
}

/* Not elf_file_open(): the worker's user may be unable to open the file that it was handed. */
static enum function_finding read_headers(struct elf_file *file)
{
	GElf_Phdr segment;
	GElf_Ehdr header;

	file->elf = file->module ? dwfl_module_getelf(file->module, &file->bias) : NULL;
	if (!file->elf || !gelf_getehdr(file->elf, &header) ||
	    (header.e_type != ET_EXEC && header.e_type != ET_DYN))
		return FUNCTION_NOT_ELF;
	file->machine = header.e_machine;
	file->bytes = (const uint8_t *)elf_rawfile(file->elf, &file->size);
	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
		    segment.p_offset < file->size) {
			const struct code_region region = { segment.p_vaddr, segment.p_offset,
							    MIN(segment.p_filesz,
								file->size - segment.p_offset) };

			g_array_append_val(file->regions, region);
		}
	return file->machine == OWN_MACHINE ? FUNCTION_FOUND : FUNCTION_FOREIGN;
}

int verb_find_function(struct command *command)
{
	static const Dwfl_Callbacks callbacks = { .find_debuginfo = dwfl_standard_find_debuginfo,
						  .section_address = dwfl_offline_section_address };
	g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct code_range)),
			  cold = g_array_new(false, false, sizeof(struct code_range)),
			  regions = g_array_new(false, false, sizeof(struct code_region));
	g_autofree char *path = g_file_read_link("/proc/self/fd/0", NULL), *squeezed = NULL,
			*last = NULL;
	g_autoptr(Dwfl) dwfl = dwfl_begin(&callbacks);
	struct function_reply reply = { 0 };
	struct elf_file file = { .dwfl = dwfl, .regions = regions };

	if (command->argc != 2 || !*command->argv[1])
		return command_misused(command, "give one NAME");
	squeezed = squeeze(command->argv[1]);
	last = last_part(command->argv[1]);
	file.module = dwfl_report_elf(dwfl, "image", path ?: "image", dup(STDIN_FILENO), 0, true);
	dwfl_report_end(dwfl, NULL, NULL);
	reply.finding = read_headers(&file);
	file.go = reply.finding == FUNCTION_FOUND ? go_table_open(&file) : NULL;
	if (reply.finding == FUNCTION_FOUND)
		reply.finding = find(&file,
				     &(struct function_search){ command->argv[1], squeezed, last,
								.found = found, .cold = cold },
				     &reply);
	g_free(file.go);
	fwrite(&reply, sizeof(reply), 1, stdout);
	return EXIT_SUCCESS;
}
