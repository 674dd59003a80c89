#include <string.h>

#include "daemon/worker/symbols/libiberty.h"
#include "daemon/worker/symbols/symbols.h"

char *symbol_demangle(const char *name)
{
	const char *suffix = strchrnul(name, '@');
	g_autofree char *mangled = g_strndup(name, (size_t)(suffix - name));
	g_autofree char *plain = NULL;

	if (g_str_has_prefix(name, "_Z") || g_str_has_prefix(name, "_R"))
		plain = cplus_demangle(mangled, DMGL_AUTO | DMGL_PARAMS | DMGL_ANSI);
	return plain ? g_strconcat(plain, suffix, NULL) : g_strdup(name);
}
