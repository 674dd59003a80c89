#include "common/store/session_name.h"

#include <string.h>

#define PLAIN_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "+-./_"

struct session_name session_name(const struct store *store, int64_t id)
{
	struct session_name name;

	if (store->bundle)
		g_snprintf(name.text, sizeof(name.text), "bundle %s", store->bundle);
	else
		g_snprintf(name.text, sizeof(name.text), "session %" PRId64, id);
	return name;
}

struct session_name session_argument(const struct store *store, int64_t id)
{
	const char *path = store->bundle;
	g_autofree char *quoted =
		path && path[strspn(path, PLAIN_CHARACTERS)] ? g_shell_quote(path) : NULL;
	struct session_name name;

	if (path)
		g_strlcpy(name.text, quoted ?: path, sizeof(name.text));
	else
		g_snprintf(name.text, sizeof(name.text), "%" PRId64, id);
	return name;
}
