#include "common/cli/export_format.h"

#include "common/cli/output_file.h"

#define PRIVATE_FILE (OUTPUT_BINARY | OUTPUT_SEEKABLE | OUTPUT_PRIVATE)

const struct export_format export_formats[N_EXPORT_KINDS] = {
	{ EXPORT_HTML, "html", "One offline page: timelines, a flame graph and search", 0,
	  OUTPUT_BINARY },
	{ EXPORT_PERFETTO, "perfetto", "A trace for the Perfetto UI", 0, OUTPUT_BINARY },
	{ EXPORT_FOLDED, "folded", "Stacks for flame graph tools", 0, 0 },
	{ EXPORT_NDJSON, "ndjson", "Every row as a line of JSON", PRINTS_JSON, 0 },
	{ EXPORT_SQLITE, "sqlite", "A database of plain tables", 0,
	  OUTPUT_BINARY | OUTPUT_SEEKABLE },
	{ EXPORT_BUNDLE, "bundle", "One file with the trace and its images, for another machine",
	  BY_WORKER | NEEDS_NO_DECODE, PRIVATE_FILE },
	{ EXPORT_PERF, "perf", "A perf.data, with its binaries in FILE.symfs",
	  BY_WORKER | NEEDS_TRACE | TAKES_SYMFS, PRIVATE_FILE },
	{ EXPORT_AUTOFDO, "autofdo",
	  "Counts of ranges and branches, for create_llvm_prof and create_gcov",
	  BY_WORKER | TAKES_IMAGE | TAKES_SOURCE, 0 },
	{ EXPORT_BRANCH_LIST, "branch-list", "simpleperf's compact counts of branch outcomes",
	  BY_WORKER | TAKES_IMAGE, OUTPUT_BINARY },
	{ EXPORT_LCOV, "lcov", "How often each source line ran, for genhtml",
	  BY_WORKER | TAKES_IMAGE, 0 },
	{ EXPORT_RANGES, "ranges", "'start end count' for each range of instructions",
	  BY_WORKER | NEEDS_TRACE | TAKES_STREAM | PRINTS_JSON, 0 },
	{ EXPORT_SPE_RECORDS, "spe-records", "A line for each record of SPE", BY_WORKER | NEEDS_SPE,
	  0 },
};

const struct export_format *export_format_find(const char *name)
{
	for (size_t i = 0; name && i < N_EXPORT_KINDS; i++)
		if (g_ascii_strcasecmp(export_formats[i].name, name) == 0)
			return &export_formats[i];
	return NULL;
}

char *export_formats_describe(const char *heading, unsigned traits, const char *footer)
{
	GString *text = g_string_new(heading);

	for (size_t i = 0; i < N_EXPORT_KINDS; i++)
		if ((export_formats[i].traits & traits) == traits)
			g_string_append_printf(text, "  %-12s %s\n", export_formats[i].name,
					       export_formats[i].summary);
	g_string_append(text, footer);
	return g_string_free(text, false);
}
