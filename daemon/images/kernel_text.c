#include "daemon/images/kernel_text.h"

#include <string.h>

#include "common/history/code_pack.h"
#include "daemon/images/kallsyms.h"
#include "daemon/images/kcore.h"
#include "daemon/images/trampoline.h"

#define KERNEL_HALF (UINT64_C(1) << 63)
#define SMALLEST_PAGE (4 * KIB)

/* The BRK with which arm64 fills the room around BPF programs. */
#define BPF_FILLER 0xd4202000

struct copied_region {
	enum region_kind kind;
	char *name;
	uint64_t start, end, readable_at;
	struct held_file *symbols, *content;
};

struct kernel_text {
	struct held_files *held_files;
	GArray *regions; /* empty until the symbols were read */
	char *signature;
	int64_t stale_ns;
};

static void region_clear(void *data)
{
	struct copied_region *region = data;

	g_free(region->name);
}

static GArray *regions_new(void)
{
	GArray *regions = g_array_new(false, false, sizeof(struct copied_region));

	g_array_set_clear_func(regions, region_clear);
	return regions;
}

struct kernel_text *kernel_text_new(struct held_files *held_files)
{
	struct kernel_text *text = g_new0(struct kernel_text, 1);

	text->held_files = held_files;
	text->regions = regions_new();
	return text;
}

void kernel_text_free(struct kernel_text *text)
{
	if (!text)
		return;
	g_array_unref(text->regions);
	g_free(text->signature);
	g_free(text);
}

/* Code that was at the same place is probably still the same. */
static void inherit_contents(GArray *regions, GArray *old, struct held_files *held_files)
{
	for (unsigned i = 0; i < old->len; i++) {
		struct copied_region *before = &g_array_index(old, struct copied_region, i);

		for (unsigned j = 0; before->content && j < regions->len; j++)
			if (g_array_index(regions, struct copied_region, j).start == before->start)
				g_array_index(regions, struct copied_region, j).content =
					g_steal_pointer(&before->content);
		held_files_release(held_files, before->content);
		held_files_release(held_files, before->symbols);
	}
}

static bool keep_regions(struct kernel_text *text, const GPtrArray *found, GError **error)
{
	g_autoptr(GArray) old = text->regions;
	bool kept = true;

	text->regions = regions_new();
	for (unsigned i = 0; kept && i < found->len; i++) {
		const struct kernel_region *each = found->pdata[i];
		struct copied_region region = { each->kind, g_strdup(each->name), each->start,
						each->end,
						.readable_at = each->alias_of ?: each->start };

		if (each->kind != REGION_BPF) {
			region.symbols = held_files_add_bytes(text->held_files, each->symbols->str,
							      each->symbols->len, error);
			kept = region.symbols;
		}
		g_array_append_val(text->regions, region);
	}
	inherit_contents(text->regions, old, text->held_files);
	if (!kept)
		g_prefix_error(error, "the list of its symbols was not kept: ");
	return kept;
}

static bool has_all_symbols(const struct kernel_text *text)
{
	for (unsigned i = 0; i < text->regions->len; i++) {
		const struct copied_region *region =
			&g_array_index(text->regions, struct copied_region, i);

		if (region->symbols && !held_file_is_present(region->symbols))
			return false;
	}
	return true;
}

static bool update_regions(struct kernel_text *text, int64_t stale_ns, GError **error)
{
	g_autofree char *signature = modules_signature();
	g_autoptr(GPtrArray) found = NULL;

	held_files_verify(text->held_files);
	if (g_strcmp0(signature, text->signature) == 0 && stale_ns == text->stale_ns &&
	    has_all_symbols(text))
		return true;
	g_clear_pointer(&text->signature, g_free);
	found = kallsyms_read(error);
	if (!found)
		return false;
	trampoline_add(found);
	if (!keep_regions(text, found, error))
		return false;
	text->signature = g_steal_pointer(&signature);
	text->stale_ns = stale_ns;
	return true;
}

/* What is not mapped reads as zeros, and a guard page ends each allocation. */
static size_t used_size(const struct copied_region *region, const uint8_t *bytes, size_t size)
{
	static const uint8_t zeros[SMALLEST_PAGE];

	if (region->kind == REGION_KERNEL)
		return size;
	for (size_t at = SMALLEST_PAGE - region->start % SMALLEST_PAGE; at + SMALLEST_PAGE <= size;
	     at += SMALLEST_PAGE)
		if (memcmp(bytes + at, zeros, SMALLEST_PAGE) == 0)
			return at;
	return size;
}

static bool pool_file_equals(const struct store *store, const char *name, const void *bytes,
			     size_t size)
{
	g_autofree char *path = g_build_filename(store->pool, name, NULL);
	g_autoptr(GMappedFile) file = g_mapped_file_new(path, false, NULL);

	return file && g_mapped_file_get_length(file) == size &&
	       memcmp(g_mapped_file_get_contents(file), bytes, size) == 0;
}

static bool add_code(const struct slice_output *output, int64_t image, uint64_t start, uint64_t end,
		     uint64_t offset, GError **error)
{
	struct change change = { .at_ns = TIME_MIN,
				 .kind = CHANGE_CODE,
				 .pid = HISTORY_KERNEL,
				 .tid = HISTORY_KERNEL,
				 .start = start,
				 .end = end,
				 .offset = offset,
				 .image = image };

	return image && history_add(output->writer, &change, error);
}

static bool write_region(struct kernel_text *text, struct copied_region *region, const void *bytes,
			 size_t size, const struct slice_output *output, GError **error)
{
	struct history_image image = { .kind = region->kind == REGION_KERNEL ? "kernel" : "module",
				       .path = region->name,
				       .late = true,
				       .symbols = held_file_name(region->symbols),
				       .symbols_format = "kallsyms",
				       .address = region->start };
	g_autoptr(GError) cause = NULL;

	if (!held_file_is_present(region->content) ||
	    !pool_file_equals(output->stage->store, held_file_name(region->content), bytes, size)) {
		held_files_release(text->held_files, region->content);
		region->content = held_files_add_bytes(text->held_files, bytes, size, &cause);
	}
	if (cause && cause->code != EDQUOT) {
		g_propagate_error(error, g_steal_pointer(&cause));
		return false;
	}
	image.missing = cause ? cause->message : NULL;
	image.content = cause ? NULL : held_file_name(region->content);
	if (image.content && !stage_link_image(output->stage, image.content, error))
		return false;
	if (!stage_link_image(output->stage, image.symbols, NULL)) {
		image.symbols = NULL;
		g_clear_pointer(&text->signature, g_free);
	}
	return add_code(output, history_add_image(output->writer, &image, error), region->start,
			region->start + size, 0, error);
}

/* A program that a record told of is kept with its times, unless records were lost since. */
static bool is_recorded(const struct state *end, uint64_t start, uint64_t until)
{
	SPACE_FOR_EACH_IN(mapping, end->kernel.now.maps, start, until)
		if (mapping->since_ns > end->last_loss.until_ns)
			return true;
	return false;
}

/* Only the first program of @region is the one that it is named after. Classic filters, such as
 * those of seccomp, lie among the others and have no symbols.
 */
static void pack_programs(const struct copied_region *region, const uint32_t *words, size_t count,
			  const struct state *end, struct code_pack *pack, GArray *places)
{
	for (size_t first = 0, last = 0; first < count; first = ++last) {
		struct change place = { .start = region->start + first * sizeof(*words) };
		g_autofree char *name = NULL;

		while (last < count && words[last] != BPF_FILLER)
			last++;
		place.end = region->start + last * sizeof(*words);
		if (last == first || is_recorded(end, place.start, place.end))
			continue;
		name = first ? g_strdup_printf("bpf_unnamed_%" PRIx64, place.start)
			     : g_strdup(region->name);
		place.offset = code_pack_add(pack, name, words + first, place.end - place.start);
		g_array_append_val(places, place);
	}
}

static bool write_programs(const struct code_pack *pack, const GArray *places,
			   const struct slice_output *output, GError **error)
{
	struct history_image model = { .kind = "bpf", .path = "[bpf]", .late = true };
	g_autoptr(GError) cause = NULL;
	int64_t image =
		places->len ? code_pack_write(pack, output->writer, output->stage, model, &cause)
			    : 0;

	if (cause)
		return output_did_not_fit(output, "The code of older BPF programs", &cause, error);
	for (unsigned i = 0; i < places->len; i++) {
		const struct change *place = &g_array_index(places, struct change, i);

		if (!add_code(output, image, place->start, place->end, place->offset, error))
			return false;
	}
	return true;
}

static bool write_unreadable(const struct slice_output *output, const GError *cause, GError **error)
{
	g_autofree char *note = g_strdup_printf(
		"The kernel's code could not be read, so time in the kernel is a gap: %s.",
		cause->message);
	struct history_image image = { .kind = "kernel",
				       .path = "[kernel]",
				       .missing = cause->message };

	return raw_add_note(output->raw, note, error) &&
	       add_code(output, history_add_image(output->writer, &image, error), KERNEL_HALF,
			UINT64_MAX, 0, error);
}

static bool write_regions(struct kernel_text *text, const struct kcore *kcore,
			  const struct state *end, const struct slice_output *output,
			  GError **error)
{
	g_autoptr(GArray) places = g_array_new(false, false, sizeof(struct change));
	AUTO(code_pack) struct code_pack *programs = code_pack_new();

	for (unsigned i = 0; i < text->regions->len; i++) {
		struct copied_region *region =
			&g_array_index(text->regions, struct copied_region, i);
		g_autoptr(GError) cause = NULL;
		g_autoptr(GBytes) code =
			kcore_read(kcore, region->readable_at, region->end - region->start, &cause);
		const uint8_t *bytes = code ? g_bytes_get_data(code, NULL) : NULL;
		size_t size = bytes ? used_size(region, bytes, g_bytes_get_size(code)) : 0;

		if (!code && region->kind == REGION_KERNEL)
			return write_unreadable(output, cause, error);
		if (region->kind == REGION_BPF)
			pack_programs(region, (const uint32_t *)bytes, size / sizeof(uint32_t), end,
				      programs, places);
		else if (size && !write_region(text, region, bytes, size, output, error))
			return false;
	}
	return write_programs(programs, places, output, error);
}

bool kernel_text_write(struct kernel_text *text, const struct slice_output *output,
		       const struct state *end, int64_t stale_ns, GError **error)
{
	g_autoptr(GError) cause = NULL;
	AUTO(kcore) struct kcore *kcore = kcore_open(&cause);

	if (!kcore || !update_regions(text, stale_ns, &cause))
		return write_unreadable(output, cause, error);
	return write_regions(text, kcore, end, output, error);
}

static bool write_symbols(struct kernel_text *text, const struct copied_region *region,
			  const struct slice_output *output, GError **error)
{
	const struct history_image image = {
		.kind = region->kind == REGION_KERNEL ? "kernel" : "module",
		.path = region->name,
		.symbols = held_file_name(region->symbols),
		.symbols_format = "kallsyms",
		.address = region->start,
	};

	if (stage_link_image(output->stage, image.symbols, NULL))
		return add_code(output, history_add_image(output->writer, &image, error),
				region->start, region->end, 0, error);
	g_clear_pointer(&text->signature, g_free);
	return true;
}

bool kernel_symbols_write(struct kernel_text *text, const struct slice_output *output,
			  int64_t stale_ns, GError **error)
{
	g_autoptr(GError) cause = NULL;

	if (!update_regions(text, stale_ns, &cause)) {
		g_prefix_error(&cause, "The kernel's functions have no names: ");
		return raw_add_note(output->raw, cause->message, error);
	}
	for (unsigned i = 0; i < text->regions->len; i++) {
		const struct copied_region *region =
			&g_array_index(text->regions, struct copied_region, i);

		if (region->symbols && !write_symbols(text, region, output, error))
			return false;
	}
	return true;
}
