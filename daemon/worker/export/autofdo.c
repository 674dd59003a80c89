/* AutoFDO's text form, as simpleperf writes it: counts of ranges and of taken branches. */
#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/export/session_profile.h"
#include "daemon/worker/symbols/elf_file.h"

struct pair {
	uint64_t first, second, count;
};

static int compare_pairs(const void *a, const void *b)
{
	const struct pair *x = a, *y = b;

	if (x->first != y->first)
		return x->first < y->first ? -1 : 1;
	return (x->second > y->second) - (x->second < y->second);
}

static void print_section(FILE *out, GArray *pairs, const char *between)
{
	struct pair *pair = (struct pair *)pairs->data;
	unsigned kept = 0;

	g_array_sort(pairs, compare_pairs);
	for (unsigned i = 0; i < pairs->len; i++) {
		if (kept && compare_pairs(&pair[kept - 1], &pair[i]) == 0)
			pair[kept - 1].count += pair[i].count;
		else
			pair[kept++] = pair[i];
	}
	fprintf(out, "%u\n", kept);
	for (unsigned i = 0; i < kept; i++)
		fprintf(out, "%" PRIx64 "%s%" PRIx64 ":%" PRIu64 "\n", pair[i].first, between,
			pair[i].second, pair[i].count);
}

static void print_binary(FILE *out, const struct profile_binary *binary)
{
	AUTO(elf_file) struct elf_file *file = elf_file_open(binary->image->file);
	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct pair));
	g_autoptr(GArray) branches = g_array_new(false, false, sizeof(struct pair));
	g_autofree char *build_id = image_build_id(binary->image);
	g_autofree char *padded = padded_build_id(build_id ?: "");
	g_autofree char *path = text_escape(binary->image->path);

	for (unsigned i = 0; i < binary->ranges->len; i++) {
		const struct profile_range *range = binary->ranges->pdata[i];
		bool has_target = (range->ending == ENDING_JUMP || range->ending == ENDING_CALL) &&
				  file && elf_file_region(file, range->target);
		struct pair ran = { range->start, range->end - A64_SIZE, range->count };
		struct pair branch = { ran.second, has_target ? range->target : 0, range->taken };

		if (ran.count)
			g_array_append_val(ranges, ran);
		if (branch.count)
			g_array_append_val(branches, branch);
	}
	print_section(out, ranges, "-");
	fputs("0\n", out);
	print_section(out, branches, "->");
	fprintf(out, "// build_id: 0x%s\n// %s\n\n", padded, path);
}

bool export_autofdo(const struct export *export, GError **error)
{
	AUTO(session_profile) struct session_profile *profile = session_profile_read(export, error);

	if (!profile)
		return false;
	if (profile->binaries->len > 1) {
		fputs("// AutoFDO reads one binary from a file: split this, or export with --image.\n",
		      export->out);
		log_warning(
			"the profile has %u binaries and AutoFDO reads only one: choose it with --image",
			profile->binaries->len);
	}
	for (unsigned i = 0; i < profile->binaries->len; i++)
		print_binary(export->out, profile->binaries->pdata[i]);
	return true;
}
