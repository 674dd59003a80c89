#include "daemon/worker/symbols/elf_file.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/worker/symbols/debug_file.h"
#include "daemon/worker/symbols/symbols.h"

int open_regular(const char *path)
{
	struct stat status;

	if (strcmp(path, LENT_FILE) == 0)
		return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return -1;
	return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

/* libdwfl asks first for the debug file, and then, once it has DWARF, for the part of that which
 * dwz moved to a shared file.
 */
static int provide_debug_file(Dwfl_Module *module, void **context, UNUSED const char *name,
			      UNUSED Dwarf_Addr base, UNUSED const char *path,
			      UNUSED const char *link, UNUSED GElf_Word crc, char **ret_path)
{
	const struct elf_file *file = *context;
	g_autofree char *found = NULL;
	Dwarf_Addr bias;

	dwfl_module_info(module, NULL, NULL, NULL, &bias, NULL, NULL, NULL);
	if (bias == (Dwarf_Addr)-1)
		found = g_strdup(file->debug_file);
	else
		found = debug_file_find_shared(file, dwfl_module_getdwarf(module, &bias));
	if (!found)
		return -1;
	*ret_path = strdup(found);
	return open_regular(found);
}

static void add_region(struct elf_file *file, uint64_t address, uint64_t offset, uint64_t size)
{
	if (size && offset < file->size) {
		struct code_region region = { address, offset, MIN(size, file->size - offset) };

		g_array_append_val(file->regions, region);
	}
}

static int compare_regions(const void *a, const void *b)
{
	const struct code_region *x = a, *y = b;

	return (x->address > y->address) - (x->address < y->address);
}

static void find_regions(struct elf_file *file)
{
	GElf_Shdr section;
	GElf_Phdr segment;

	for (Elf_Scn *at = NULL; (at = elf_nextscn(file->elf, at));)
		if (gelf_getshdr(at, &section) && section.sh_flags & SHF_EXECINSTR &&
		    section.sh_type != SHT_NOBITS)
			add_region(file, section.sh_addr, section.sh_offset, section.sh_size);
	if (!file->regions->len)
		for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
			if (segment.p_type == PT_LOAD && segment.p_flags & PF_X)
				add_region(file, segment.p_vaddr, segment.p_offset,
					   segment.p_filesz);
	g_array_sort(file->regions, compare_regions);
}

/* libdwfl would also unpack a compressed file, whose offsets are not those that were mapped. */
static int open_elf(const char *path)
{
	int fd = open_regular(path);
	char magic[SELFMAG];

	if (fd >= 0 &&
	    (pread(fd, magic, SELFMAG, 0) != SELFMAG || memcmp(magic, ELFMAG, SELFMAG) != 0))
		close_fd(&fd);
	return fd;
}

struct elf_file *elf_file_open(const char *path)
{
	static const Dwfl_Callbacks callbacks = {
		.find_debuginfo = provide_debug_file,
		.section_address = dwfl_offline_section_address,
	};
	AUTO(elf_file) struct elf_file *file = g_new0(struct elf_file, 1);
	AUTO_FD int fd = open_elf(path);
	GElf_Ehdr header;
	void **context;

	file->regions = g_array_new(false, false, sizeof(struct code_region));
	if (fd < 0 || !(file->dwfl = dwfl_begin(&callbacks)))
		return NULL;
	file->module = dwfl_report_elf(file->dwfl, "", path, fd, 0, true);
	if (!file->module)
		return NULL;
	fd = -1;
	dwfl_report_end(file->dwfl, NULL, NULL);
	dwfl_module_info(file->module, &context, NULL, NULL, NULL, NULL, NULL, NULL);
	*context = file;
	file->elf = dwfl_module_getelf(file->module, &file->bias);
	if (!file->elf || !gelf_getehdr(file->elf, &header))
		return NULL;
	file->machine = header.e_machine;
	file->bytes = (const uint8_t *)elf_rawfile(file->elf, &file->size);
	find_regions(file);
	file->go = go_table_open(file);
	return g_steal_pointer(&file);
}

void elf_file_free(struct elf_file *file)
{
	if (!file)
		return;
	dwfl_end(file->dwfl);
	g_array_unref(file->regions);
	g_free(file->go);
	g_free(file);
}

static char *build_id_of(Elf *elf)
{
	const void *id;
	ssize_t size = dwelf_elf_gnu_build_id(elf, &id);

	return size > 0 ? text_hex(id, (size_t)size) : NULL;
}

char *elf_file_build_id(const struct elf_file *file)
{
	return build_id_of(file->elf);
}

bool elf_identify(const char *path, char **ret_build_id)
{
	AUTO_FD int fd = open_regular(path);
	GElf_Ehdr header;
	bool is_arm;
	Elf *elf;

	elf_version(EV_CURRENT);
	elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ_MMAP, NULL);
	is_arm = gelf_getehdr(elf, &header) &&
		 (header.e_machine == EM_AARCH64 || header.e_machine == EM_ARM);
	if (elf_kind(elf) == ELF_K_ELF)
		*ret_build_id = build_id_of(elf);
	elf_end(elf);
	return is_arm;
}

const char *elf_refusal(const char *path)
{
	/* gzip, xz, zstd and bzip2 */
	static const char *const packers[] = { "\037\213", "\3757zXZ", "(\265/\375", "BZh" };
	AUTO_FD int fd = open_regular(path);
	char start[8] = "";
	ssize_t size = fd < 0 ? -1 : read(fd, start, sizeof(start) - 1);

	if (!g_file_test(path, G_FILE_TEST_EXISTS))
		return "is a link that leads nowhere";
	if (!g_file_test(path, G_FILE_TEST_IS_REGULAR))
		return "is not a regular file";
	if (size <= 0)
		return size ? "cannot be read" : "is empty";
	for (size_t i = 0; i < G_N_ELEMENTS(packers); i++)
		if (g_str_has_prefix(start, packers[i]))
			return "is compressed";
	return g_str_has_prefix(start, ELFMAG) ? "is not built for Arm" : "is not an ELF file";
}

static uint64_t end_of(uint64_t offset, uint64_t size)
{
	return size ? offset + MIN(size, UINT64_MAX - offset) : 0;
}

static uint64_t stated_size(Elf *elf)
{
	GElf_Ehdr header;
	GElf_Phdr segment;
	uint64_t size;

	if (!gelf_getehdr(elf, &header))
		return 0;
	size = MAX(end_of(header.e_phoff, (uint64_t)header.e_phnum * header.e_phentsize),
		   end_of(header.e_shoff, (uint64_t)header.e_shnum * header.e_shentsize));
	for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD)
			size = MAX(size, end_of(segment.p_offset, segment.p_filesz));
	return size;
}

char *elf_shortfall(const char *path)
{
	AUTO_FD int fd = open_elf(path);
	struct stat status;
	uint64_t size;
	Elf *elf;

	if (fd < 0 || fstat(fd, &status) < 0)
		return NULL;
	elf_version(EV_CURRENT);
	elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	size = MAX(stated_size(elf), sizeof(Elf32_Ehdr));
	elf_end(elf);
	if ((uint64_t)status.st_size >= size)
		return NULL;
	return g_strdup_printf("is cut short: it has %" PRIu64 " bytes of at least %" PRIu64,
			       (uint64_t)status.st_size, size);
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *ret_header)
{
	size_t names;

	if (elf_getshdrstrndx(file->elf, &names) < 0)
		return NULL;
	for (Elf_Scn *at = NULL; (at = elf_nextscn(file->elf, at));)
		if (gelf_getshdr(at, ret_header) && ret_header->sh_type != SHT_NOBITS &&
		    g_strcmp0(elf_strptr(file->elf, names, ret_header->sh_name), name) == 0)
			return at;
	return NULL;
}

const struct code_region *elf_file_region(const struct elf_file *file, uint64_t offset)
{
	for (unsigned i = 0; i < file->regions->len; i++) {
		const struct code_region *region =
			&g_array_index(file->regions, struct code_region, i);

		if (offset - region->offset < region->size)
			return region;
	}
	return NULL;
}

static int compare_with_region(const void *address, const void *element)
{
	const struct code_region *region = element;
	uint64_t wanted = *(const uint64_t *)address;

	return wanted < region->address ? -1 : wanted - region->address >= region->size;
}

bool elf_file_offset(const struct elf_file *file, uint64_t address, uint64_t *ret_offset)
{
	const struct code_region *region = NULL;

	if (file->regions->len)
		region = bsearch(&address, file->regions->data, file->regions->len, sizeof(*region),
				 compare_with_region);
	if (region)
		*ret_offset = address - region->address + region->offset;
	return region;
}

bool elf_file_address(const struct elf_file *file, uint64_t offset, uint64_t *ret_address)
{
	const struct code_region *region = elf_file_region(file, offset);

	if (region)
		*ret_address = offset - region->offset + region->address;
	return region;
}

uint32_t elf_file_instruction(const struct elf_file *file, uint64_t offset)
{
	uint32_t word = 0;

	if (file->machine == EM_AARCH64 && offset < file->size && file->size - offset >= 4)
		memcpy(&word, file->bytes + offset, 4);
	return GUINT32_FROM_LE(word);
}
