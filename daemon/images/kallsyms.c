#include "daemon/images/kallsyms.h"

#include <stdlib.h>
#include <string.h>

#define KALLSYMS "/proc/kallsyms"

/* How far the last function of a module, with its veneers, or a BPF program may reach. */
#define LONGEST_TAIL (256 * KIB)

struct symbol_listing {
	GPtrArray *regions;
	GHashTable *modules; /* by name */
	GArray *addresses;   /* of all that lies outside the kernel's own image */
	struct kernel_region *kernel;
};

static void region_free(void *data)
{
	struct kernel_region *region = data;

	g_free(region->name);
	g_string_free(region->symbols, true);
	g_free(region);
}

struct kernel_region *kernel_region_add(GPtrArray *regions, enum region_kind kind, const char *name,
					uint64_t address)
{
	struct kernel_region *region = g_new(struct kernel_region, 1);

	*region = (struct kernel_region){ kind, g_strdup(name), address, address,
					  .symbols = g_string_new(NULL) };
	g_ptr_array_add(regions, region);
	return region;
}

static void take_kernel_symbol(struct kernel_region *kernel, const char *line, uint64_t address,
			       bool is_code, const char *name)
{
	if (strcmp(name, "_stext\n") == 0)
		kernel->start = address;
	else if (strcmp(name, "_etext\n") == 0)
		kernel->end = address;
	else if (strcmp(name, "ret_to_user\n") == 0)
		kernel->return_path = address;
	else if (strcmp(name, "_sinittext\n") == 0)
		kernel->init_text = address;
	if (is_code && !kernel->end)
		g_string_append(kernel->symbols, line);
}

static void take_module_symbol(struct symbol_listing *listing, const char *line, uint64_t address,
			       const char *owner)
{
	struct kernel_region *module = g_hash_table_lookup(listing->modules, owner);

	if (!module) {
		module = kernel_region_add(listing->regions, REGION_MODULE, owner, address);
		g_hash_table_insert(listing->modules, module->name, module);
	}
	module->start = MIN(module->start, address);
	module->end = MAX(module->end, address);
	g_string_append_printf(module->symbols, "%s\n", line);
}

/* "ADDRESS TYPE NAME", and for what was loaded later a tab and "[OWNER]". */
static void take_line(struct symbol_listing *listing, char *line)
{
	char *type, *tab;
	uint64_t address = strtoull(line, &type, 16);
	bool is_code;

	if (strnlen(type, 4) < 4)
		return;
	is_code = strchr("tTwW", type[1]);
	tab = strchr(type, '\t');
	if (!tab) {
		take_kernel_symbol(listing->kernel, line, address, is_code, type + 3);
		return;
	}
	g_array_append_val(listing->addresses, address);
	g_strchomp(tab);
	if (!is_code)
		return;
	if (strcmp(tab + 1, "[bpf]") == 0 || g_str_has_prefix(tab + 1, "[__builtin__")) {
		*tab = '\0';
		kernel_region_add(listing->regions, REGION_BPF, type + 3, address);
	} else {
		take_module_symbol(listing, line, address, tab + 1);
	}
}

static int compare_addresses(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

/* Symbols have no sizes: the last one of a region ends before whatever comes next. */
static void close_region(struct kernel_region *region, GArray *addresses)
{
	unsigned next = 0;

	g_array_binary_search(addresses, &region->end, compare_addresses, &next);
	while (next < addresses->len && g_array_index(addresses, uint64_t, next) <= region->end)
		next++;
	region->end += LONGEST_TAIL;
	if (next < addresses->len)
		region->end = MIN(region->end, g_array_index(addresses, uint64_t, next));
}

GPtrArray *kallsyms_read(GError **error)
{
	g_autoptr(GPtrArray) regions = g_ptr_array_new_with_free_func(region_free);
	g_autoptr(GHashTable) modules = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(uint64_t));
	struct symbol_listing listing = { regions, modules, addresses, NULL };
	g_autoptr(FILE) file = fopen(KALLSYMS, "re");
	g_autofree char *line = NULL;
	size_t size = 0;

	if (!file) {
		set_error_errno(error, "cannot open " KALLSYMS);
		return NULL;
	}
	listing.kernel = kernel_region_add(regions, REGION_KERNEL, "[kernel]", 0);
	while (getline(&line, &size, file) > 0)
		take_line(&listing, line);
	if (!listing.kernel->start || listing.kernel->end <= listing.kernel->start) {
		set_error(
			error, 0,
			KALLSYMS
			" hides its addresses: they need CAP_SYSLOG, and kernel.kptr_restrict below 2");
		return NULL;
	}
	g_array_sort(addresses, compare_addresses);
	for (unsigned i = 1; i < regions->len; i++)
		close_region(regions->pdata[i], addresses);
	return g_steal_pointer(&regions);
}

/* "NAME SIZE USES USERS STATE ADDRESS": the uses change all the time. */
char *modules_signature(void)
{
	GString *signature = g_string_new(NULL);
	g_autofree char *text = NULL;
	g_auto(GStrv) lines = NULL;

	if (g_file_get_contents("/proc/modules", &text, NULL, NULL))
		lines = g_strsplit(text, "\n", 0);
	for (char **line = lines; line && *line; line++) {
		g_auto(GStrv) fields = g_strsplit(*line, " ", 0);

		if (g_strv_length(fields) >= 6)
			g_string_append_printf(signature, "%s %s %s %s\n", fields[0], fields[1],
					       fields[4], fields[5]);
	}
	return g_string_free(signature, false);
}
