#include "common/cli/output_guard.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cli/output_file.h"

static bool is_same_file(const char *a, const char *b)
{
	struct stat x, y;

	return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

/* Where @path will lead once the directories that it lacks are made. */
static char *resolve(const char *path)
{
	g_auto(GStrv) parts = g_strsplit(path, "/", -1);
	char *place = g_path_is_absolute(path) ? g_strdup("/") : realpath(".", NULL) ?: g_get_current_dir();

	for (char **part = parts; *part; part++) {
		g_autofree char *next = g_canonicalize_filename(*part, place);

		g_free(place);
		place = realpath(next, NULL) ?: g_steal_pointer(&next);
	}
	return place;
}

static bool lies_in(const char *resolved, const char *directory)
{
	g_autofree char *place = g_strdup(resolved);

	for (char *end = place + strlen(place); end; end = strrchr(place, '/')) {
		*end = '\0';
		if (is_same_file(*place ? place : "/", directory))
			return true;
	}
	return false;
}

bool output_spares_sessions(const char *path, const struct store *source, const char *store_path,
			    GError **error)
{
	const char *name = output_is_standard(path) ? "the output" : path;
	g_autofree char *place = resolve(output_is_standard(path) ? "/proc/self/fd/1" : path);
	g_autofree char *chosen = store_choose(store_path, false);
	const char *stores[] = { source ? source->path : chosen, chosen };

	if (source && source->bundle && is_same_file(place, source->bundle))
		return fail(error, "cannot write %s: it is the bundle that is being read", name);
	for (size_t i = 0; i < G_N_ELEMENTS(stores); i++)
		if (lies_in(place, stores[i]))
			return fail(error, "cannot write %s: it lies in the store %s", name,
				    stores[i]);
	return true;
}
