/* An INI file of an Arm snapshot. Names of sections and keys are compared without letter case. */
#pragma once

#include "common/base/util.h"

struct ini_entry {
	char *section;
	char *key; /* without what follows it in parentheses, as in "TRCIDR0(id:0x78)" */
	char *value;
};

struct ini_file {
	char *name;
	GArray *entries; /* struct ini_entry, in the file's order */
};

struct ini_file *ini_file_read(const char *directory, const char *name, GError **error);
void ini_file_free(struct ini_file *file);
DEFINE_AUTO(ini_file)

/* The first entry of @section from *@index on, which is moved past it. NULL at the end. */
const struct ini_entry *ini_next(const struct ini_file *file, const char *section, unsigned *index);
/* The first value of @key, or NULL. */
const char *ini_get(const struct ini_file *file, const char *section, const char *key);

/* Decimal, or hexadecimal after 0x. */
bool ini_number(const struct ini_file *file, const char *key, const char *value,
		uint64_t *ret_number, GError **error);
/* The items between commas, without spaces or empty ones. @value may be NULL. */
char **ini_list(const char *value);

/* The path of a file that a snapshot names, perhaps with Windows's separators. */
char *snapshot_path(const char *directory, const char *name);
