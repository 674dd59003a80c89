#include "daemon/worker/import/perf_kcore.h"

#include <gelf.h>

#include "daemon/worker/import/perf_images.h"

#define MAX_PARTS 4096
/* perf records _text, and copies from _stext, which is a little later. */
#define HEAD_TEXT_SIZE (2 * MIB)

struct kcore_copy {
	GMappedFile *text, *symbols;
	GArray *parts; /* GElf_Phdr */
};

static GMappedFile *map_file(const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);

	return g_file_test(path, G_FILE_TEST_IS_REGULAR) ? g_mapped_file_new(path, false, NULL)
							 : NULL;
}

/* perf lists the kernel's text twice. */
static bool repeats(const GArray *parts, const GElf_Phdr *part)
{
	for (unsigned i = 0; i < parts->len; i++) {
		const GElf_Phdr *other = &g_array_index(parts, GElf_Phdr, i);

		if (part->p_vaddr >= other->p_vaddr &&
		    part->p_vaddr + part->p_filesz <= other->p_vaddr + other->p_filesz)
			return true;
	}
	return false;
}

static void read_parts(struct kcore_copy *kcore)
{
	size_t size = g_mapped_file_get_length(kcore->text), count = 0, total = 0;
	Elf *elf;

	elf_version(EV_CURRENT);
	elf = elf_memory(g_mapped_file_get_contents(kcore->text), size);
	elf_getphdrnum(elf, &count);
	for (int i = 0; i < (int)MIN(count, MAX_PARTS); i++) {
		GElf_Phdr part;

		if (!gelf_getphdr(elf, i, &part) || part.p_type != PT_LOAD || part.p_offset >= size)
			continue;
		part.p_filesz = MIN(part.p_filesz, size - part.p_offset);
		if (part.p_filesz > UINT64_MAX - part.p_vaddr || repeats(kcore->parts, &part))
			continue;
		total += part.p_filesz;
		if (part.p_filesz && total <= 2 * size)
			g_array_append_val(kcore->parts, part);
	}
	elf_end(elf);
}

struct kcore_copy *kcore_copy_open(const char *directory, GPtrArray *notes)
{
	g_autofree char *path = g_build_filename(directory, "kcore_dir", NULL);
	struct kcore_copy *kcore;

	if (!g_file_test(path, G_FILE_TEST_IS_DIR))
		return NULL;
	kcore = g_new(struct kcore_copy, 1);
	kcore->text = map_file(path, "kcore");
	kcore->symbols = map_file(path, "kallsyms");
	kcore->parts = g_array_new(false, false, sizeof(GElf_Phdr));
	if (kcore->text)
		read_parts(kcore);
	if (!kcore->parts->len) {
		notes_add(notes, "%s/kcore cannot be read or is damaged, so kernel code is missing",
			  path);
		g_clear_pointer(&kcore, kcore_copy_free);
	} else if (!kcore->symbols) {
		notes_add(notes, "%s/kallsyms cannot be read, so kernel code has no names", path);
	}
	return kcore;
}

void kcore_copy_free(struct kcore_copy *kcore)
{
	if (!kcore)
		return;
	g_clear_pointer(&kcore->text, g_mapped_file_unref);
	g_clear_pointer(&kcore->symbols, g_mapped_file_unref);
	g_array_unref(kcore->parts);
	g_free(kcore);
}

static bool write_part(const struct kcore_copy *kcore, const GElf_Phdr *part,
		       struct history_image image, const struct stage *stage,
		       struct history_writer *writer, GError **error)
{
	g_autofree char *content =
		stage_add_image(stage, g_mapped_file_get_contents(kcore->text) + part->p_offset,
				part->p_filesz, error);
	struct change map = {
		.at_ns = TIME_MIN,
		.kind = CHANGE_MAP,
		.pid = HISTORY_KERNEL,
		.tid = HISTORY_KERNEL,
		.start = part->p_vaddr,
		.end = part->p_vaddr + part->p_filesz,
	};

	image.content = content;
	image.address = part->p_vaddr;
	map.image = content ? history_add_image(writer, &image, error) : 0;
	return map.image && history_add(writer, &map, error);
}

bool kcore_copy_write(const struct kcore_copy *kcore, uint64_t kernel_address,
		      const struct stage *stage, struct history_writer *writer, GError **error)
{
	g_autofree char *symbols = NULL;

	if (kcore->symbols && g_mapped_file_get_length(kcore->symbols)) {
		symbols = stage_add_image(stage, g_mapped_file_get_contents(kcore->symbols),
					  g_mapped_file_get_length(kcore->symbols), error);
		if (!symbols)
			return false;
	}
	for (unsigned i = 0; i < kcore->parts->len; i++) {
		const GElf_Phdr *part = &g_array_index(kcore->parts, GElf_Phdr, i);
		bool is_kernel =
			!kernel_address || kernel_address + HEAD_TEXT_SIZE - part->p_vaddr <
						   part->p_filesz + HEAD_TEXT_SIZE;
		struct history_image image = {
			.kind = is_kernel ? "kernel" : "module",
			.path = is_kernel ? KERNEL_IMAGE_PATH : "[modules]",
			.late = true,
			.symbols = symbols,
			.symbols_format = symbols ? "kallsyms" : NULL,
		};

		if (!write_part(kcore, part, image, stage, writer, error))
			return false;
	}
	return true;
}
