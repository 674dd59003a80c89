#include "daemon/worker/import/ini_file.h"

#include <ini.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_FILE_SIZE (1 * MIB)
#define MAX_LINE 16384

static void entry_clear(void *item)
{
	struct ini_entry *entry = item;

	g_free(entry->section);
	g_free(entry->key);
	g_free(entry->value);
}

static char *unquote(const char *text)
{
	size_t length = strlen(text);

	if (length >= 2 && strchr("\"'", text[0]) && text[length - 1] == text[0])
		return g_strndup(text + 1, length - 2);
	return g_strdup(text);
}

/* inih splits at the first ':' too, so "PC(size:64)=0" arrives as "PC(size" and "64)=0". */
static int take_entry(void *context, const char *section, const char *key, const char *value)
{
	struct ini_file *file = context;
	const char *details = strchr(key, '('), *equals = strchr(value, '=');
	struct ini_entry entry;

	if (details && !strchr(details, ')') && equals)
		value = equals + 1 + strspn(equals + 1, " \t");
	entry.section = g_strstrip(g_strdup(section));
	entry.key = g_strstrip(g_strndup(key, strcspn(key, "(")));
	entry.value = unquote(value);
	g_array_append_val(file->entries, entry);
	return 1;
}

char *snapshot_path(const char *directory, const char *name)
{
	g_autofree char *portable = g_strdelimit(g_strdup(name), "\\", '/');

	return g_build_filename(directory, portable, NULL);
}

static char *read_text(const char *path, const char *name, GError **error)
{
	g_autofree char *text = NULL;
	struct stat status;
	gsize size;

	if (stat(path, &status) < 0)
		set_error_errno(error, "cannot read %s", name);
	else if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size > MAX_FILE_SIZE)
		set_error(error, 0, "%s is not a file of at most 1 MiB", name);
	else if (!g_file_get_contents(path, &text, &size, error))
		return NULL;
	else if (strlen(text) != size)
		set_error(error, 0, "%s is not plain text: save it as UTF-8", name);
	else
		return g_steal_pointer(&text);
	return NULL;
}

struct ini_file *ini_file_read(const char *directory, const char *name, GError **error)
{
	AUTO(ini_file) struct ini_file *file = g_new(struct ini_file, 1);
	g_autofree char *path = snapshot_path(directory, name);
	g_autofree char *text = read_text(path, name, error);
	int bad_line;

	file->name = g_strdup(name);
	file->entries = g_array_new(false, false, sizeof(struct ini_entry));
	g_array_set_clear_func(file->entries, entry_clear);
	if (!text)
		return NULL;
	g_strdelimit(text, "\r", strchr(text, '\n') ? ' ' : '\n');
	ini_allow_multiline = false;
	ini_inline_comment_prefixes = ";#";
	ini_max_line = MAX_LINE;
	bad_line = ini_parse_string(text, take_entry, file);
	if (bad_line) {
		set_error(error, 0, "line %d of %s is neither '[section]' nor 'name=value'",
			  bad_line, name);
		return NULL;
	}
	return g_steal_pointer(&file);
}

void ini_file_free(struct ini_file *file)
{
	if (!file)
		return;
	g_free(file->name);
	g_array_unref(file->entries);
	g_free(file);
}

const struct ini_entry *ini_next(const struct ini_file *file, const char *section, unsigned *index)
{
	while (*index < file->entries->len) {
		const struct ini_entry *entry =
			&g_array_index(file->entries, struct ini_entry, (*index)++);

		if (g_ascii_strcasecmp(entry->section, section) == 0)
			return entry;
	}
	return NULL;
}

const char *ini_get(const struct ini_file *file, const char *section, const char *key)
{
	const struct ini_entry *entry;

	for (unsigned i = 0; (entry = ini_next(file, section, &i));)
		if (g_ascii_strcasecmp(entry->key, key) == 0)
			return entry->value;
	return NULL;
}

bool ini_number(const struct ini_file *file, const char *key, const char *value,
		uint64_t *ret_number, GError **error)
{
	bool hexadecimal = g_ascii_strncasecmp(value, "0x", 2) == 0;
	guint64 number;

	/* OpenCSD reads 010 as eight, and people mean ten or sixteen by it. */
	if ((!hexadecimal && value[0] == '0' && strlen(value + strspn(value, "0")) > 1) ||
	    !g_ascii_string_to_unsigned(value + 2 * hexadecimal, hexadecimal ? 16 : 10, 0,
					UINT64_MAX, &number, NULL))
		return fail(error, "%s in %s is '%s': write a number such as 16 or 0x10", key,
			    file->name, value);
	*ret_number = number;
	return true;
}

char **ini_list(const char *value)
{
	char **items = g_strsplit(value ?: "", ",", -1), **kept = items;

	for (char **item = items; *item; item++) {
		if (*g_strstrip(*item))
			*kept++ = *item;
		else
			g_free(*item);
	}
	*kept = NULL;
	return items;
}
