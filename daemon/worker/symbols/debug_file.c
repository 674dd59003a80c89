#include "daemon/worker/symbols/debug_file.h"

#include <elfutils/libdwelf.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "common/cli/fetch_request.h"
#include "daemon/worker/symbols/reach.h"

#define DEBUG_ROOT "/usr/lib/debug"

struct wanted {
	const char *build_id; /* may be NULL */
	const char *link;     /* may be NULL */
	GElf_Word crc;
};

static bool has_dwarf(const struct elf_file *file)
{
	GElf_Shdr header;

	return elf_file_section(file, ".debug_info", &header) ||
	       elf_file_section(file, ".zdebug_info", &header);
}

static bool belongs(const char *path, const struct wanted *wanted)
{
	AUTO(elf_file) struct elf_file *candidate = elf_file_open(path);
	g_autofree char *build_id = candidate ? elf_file_build_id(candidate) : NULL;
	GElf_Shdr header;

	/* A link may have the image's own name, and so lead to the stripped image. */
	if (!candidate ||
	    !(has_dwarf(candidate) || elf_file_section(candidate, ".symtab", &header)))
		return false;
	if (wanted->build_id && build_id)
		return strcmp(wanted->build_id, build_id) == 0;
	return wanted->link && crc32_z(0, candidate->bytes, candidate->size) == wanted->crc;
}

static char *build_id_path(const char *root, const char *directory, const char *build_id)
{
	return g_strdup_printf("%s%s/.build-id/%.2s/%s.debug", root, directory, build_id,
			       build_id + 2);
}

/* A @path that the traced program chose, under @root, which the user chose unless it is empty. */
static void add_chosen(GPtrArray *places, const char *root, char *path)
{
	if (*root || path_answers(path))
		g_ptr_array_add(places, path);
	else
		g_free(path);
}

static void add_places(GPtrArray *places, const char *root, const char *image_path,
		       const struct wanted *wanted)
{
	g_autofree char *directory = g_path_get_dirname(image_path);
	const char *link = wanted->link;

	if (wanted->build_id) {
		g_ptr_array_add(places, build_id_path(root, DEBUG_ROOT, wanted->build_id));
		g_ptr_array_add(places, build_id_path(root, "", wanted->build_id));
	}
	if (link && !strchr(link, '/')) {
		add_chosen(places, root, g_build_filename("/", root, directory, link, NULL));
		add_chosen(places, root,
			   g_build_filename("/", root, directory, ".debug", link, NULL));
		g_ptr_array_add(places,
				g_build_filename("/", root, DEBUG_ROOT, directory, link, NULL));
	}
	g_ptr_array_add(places, g_strconcat(root, DEBUG_ROOT, image_path, ".debug", NULL));
	g_ptr_array_add(places, g_strconcat(root, DEBUG_ROOT, image_path, NULL));
}

/* libdwfl gives only a descriptor of the file in debuginfod's cache. */
static char *download(const struct elf_file *file)
{
	g_autofree char *name = NULL, *link = NULL;
	const unsigned char *id;
	GElf_Addr address;
	AUTO_FD int fd = -1;

	if (dwfl_module_build_id(file->module, &id, &address) > 0)
		fd = dwfl_standard_find_debuginfo(file->module, NULL, "", 0, NULL, NULL, 0, &name);
	link = g_strdup_printf("/proc/self/fd/%d", fd);
	return fd < 0 ? NULL : g_file_read_link(link, NULL);
}

char *debug_file_find(const struct elf_file *file, const struct debug_search *search)
{
	g_autoptr(GPtrArray) places = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *build_id = elf_file_build_id(file), *symfs = NULL, *fetched = NULL;
	struct wanted wanted = { .build_id = build_id };

	if (has_dwarf(file))
		return NULL;
	wanted.link = dwelf_elf_gnu_debuglink(file->elf, &wanted.crc);
	if (search->known_file)
		g_ptr_array_add(places, g_strdup(search->known_file));
	if (search->symfs) {
		symfs = g_canonicalize_filename(search->symfs, NULL);
		add_places(places, symfs, search->image_path ?: "/", &wanted);
	}
	add_places(places, "", search->image_path ?: "/", &wanted);
	if (search->cache && build_id)
		g_ptr_array_add(places, g_strconcat(search->cache, "/", build_id,
						    DEBUG_CACHE_SUFFIX, NULL));
	for (unsigned i = 0; i < places->len; i++)
		if (belongs(places->pdata[i], &wanted))
			return g_strdup(places->pdata[i]);
	if (search->debuginfod)
		fetched = download(file);
	return fetched && belongs(fetched, &wanted) ? g_steal_pointer(&fetched) : NULL;
}

/* Such a file has no segments, so libdwfl would not open it as an image. */
static bool has_build_id(const char *path, const void *id, ssize_t size)
{
	AUTO_FD int fd = open_regular(path);
	Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ_MMAP, NULL);
	const void *found;
	bool same = elf && dwelf_elf_gnu_build_id(elf, &found) == size &&
		    memcmp(found, id, (size_t)size) == 0;

	elf_end(elf);
	return same;
}

char *debug_file_find_shared(const struct elf_file *file, Dwarf *dwarf)
{
	g_autoptr(GPtrArray) places = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *build_id = NULL, *beside = g_path_get_dirname(file->debug_file ?: ".");
	const char *name;
	const void *id;
	ssize_t size = dwarf ? dwelf_dwarf_gnu_debugaltlink(dwarf, &name, &id) : 0;

	if (size <= 0)
		return NULL;
	build_id = text_hex(id, (size_t)size);
	add_chosen(places, "", g_canonicalize_filename(name, *beside == '/' ? beside : NULL));
	g_ptr_array_add(places, build_id_path("", DEBUG_ROOT, build_id));
	if (file->symfs) {
		g_ptr_array_add(places, g_build_filename(file->symfs, name, NULL));
		g_ptr_array_add(places, build_id_path(file->symfs, DEBUG_ROOT, build_id));
	}
	for (unsigned i = 0; i < places->len; i++)
		if (has_build_id(places->pdata[i], id, size))
			return g_strdup(places->pdata[i]);
	return NULL;
}
