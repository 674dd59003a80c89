/* lcov's tracefile: for each source file, how often its functions and its lines ran. */
#include "daemon/worker/export/line_counts.h"
#include "daemon/worker/export/session_profile.h"

/* Each of these prints its kind of count from @count on, and returns the first that it did not. */
typedef const struct line_count *position;

static position print_functions(FILE *out, const char *file, position first, position end)
{
	position count = first;
	unsigned hit = 0;

	for (; count < end && count->file == file && count->function; count++) {
		g_autofree char *name = g_strdelimit(text_escape(count->function), ",", ';');

		fprintf(out, "FN:%d,%s\nFNDA:%" PRIu64 ",%s\n", count->line, name, count->count,
			name);
		hit += count->count > 0;
	}
	fprintf(out, "FNF:%td\nFNH:%u\n", count - first, hit);
	return count;
}

static position print_lines(FILE *out, const char *file, position first, position end)
{
	position count = first;
	unsigned hit = 0;

	for (; count < end && count->file == file; count++) {
		fprintf(out, "DA:%d,%" PRIu64 "\n", count->line, count->count);
		hit += count->count > 0;
	}
	fprintf(out, "LF:%td\nLH:%u\n", count - first, hit);
	return count;
}

bool export_lcov(const struct export *export, GError **error)
{
	AUTO(session_profile) struct session_profile *profile = session_profile_read(export, error);
	AUTO(line_counts) struct line_counts *counts = line_counts_new();
	const char *without_lines = NULL;
	position count, end;

	if (!profile)
		return false;
	for (unsigned i = 0; i < profile->binaries->len; i++) {
		const struct profile_binary *binary = profile->binaries->pdata[i];

		if (!line_counts_add(counts, binary))
			without_lines = without_lines ?: binary->image->path;
	}
	if (!counts->counts->len)
		return fail(
			error,
			"there is nothing to export: %s has no source lines. Build it with -g, or supply its debug information with 'backtrail decode --symfs'",
			without_lines);
	line_counts_fold(counts);
	count = (position)counts->counts->data;
	for (end = count + counts->counts->len; count < end;) {
		const char *file = count->file;
		g_autofree char *name = text_escape(file);

		fprintf(export->out, "TN:\nSF:%s\n", name);
		count = print_functions(export->out, file, count, end);
		count = print_lines(export->out, file, count, end);
		fputs("end_of_record\n", export->out);
	}
	return true;
}
