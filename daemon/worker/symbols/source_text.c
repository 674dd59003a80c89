#include "daemon/worker/symbols/source_text.h"

#include <string.h>
#include <sys/stat.h>

#define MAX_FILE_SIZE (16 * MIB)
#define MAX_SHOWN 120

struct source_text {
	GHashTable *files; /* arrays of lines, by path */
};

struct source_text *source_text_new(void)
{
	struct source_text *text = g_new(struct source_text, 1);

	text->files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
					    (GDestroyNotify)g_ptr_array_unref);
	return text;
}

void source_text_free(struct source_text *text)
{
	g_hash_table_unref(text->files);
	g_free(text);
}

/* The path comes from the traced binary, which must not be able to put any file on the screen. */
static bool is_source(const char *path)
{
	static const char *const endings[] = { ".c",   ".h",   ".cc",	 ".cpp", ".cxx",
					       ".hh",  ".hpp", ".hxx",	 ".inc", ".inl",
					       ".tcc", ".S",   ".s",	 ".rs",	 ".go",
					       ".zig", ".f90", ".swift", NULL };
	const char *dot = strrchr(path, '.');
	struct stat status;

	return dot && g_strv_contains(endings, dot) && stat(path, &status) == 0 &&
	       S_ISREG(status.st_mode) && (uint64_t)status.st_size <= MAX_FILE_SIZE;
}

static GPtrArray *read_lines(const char *path)
{
	GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *contents = NULL;
	char *rest, *line;

	if (!is_source(path) || !g_file_get_contents(path, &contents, NULL, NULL))
		return lines;
	for (rest = contents; (line = strsep(&rest, "\n"));)
		g_ptr_array_add(lines, g_strndup(g_strstrip(g_strdelimit(line, "\t", ' ')),
						 MIN(strlen(line), MAX_SHOWN)));
	return lines;
}

char *source_text_line(struct source_text *text, const char *path, int number)
{
	GPtrArray *lines = g_hash_table_lookup(text->files, path);

	if (!lines) {
		lines = read_lines(path);
		g_hash_table_insert(text->files, g_strdup(path), lines);
	}
	return number > 0 && (unsigned)number <= lines->len ? g_strdup(lines->pdata[number - 1])
							    : NULL;
}
