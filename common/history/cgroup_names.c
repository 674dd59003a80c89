#include "common/history/cgroup_names.h"

#include <string.h>

#define CONTAINER_ID_LENGTH 64

typedef char *name_fn(const char *component);

static char *innermost(const char *cgroup, name_fn *name_of)
{
	g_auto(GStrv) components = g_strsplit(cgroup ?: "", "/", 0);
	char *name = NULL;

	for (unsigned i = g_strv_length(components); i-- && !name;)
		name = name_of(components[i]);
	return name;
}

static char *unit_name(const char *component)
{
	if (g_str_has_suffix(component, ".service") || g_str_has_suffix(component, ".scope"))
		return g_strdup(component + (component[0] == '_'));
	return NULL;
}

char *cgroup_unit(const char *cgroup)
{
	return innermost(cgroup, unit_name);
}

/* Docker, containerd, CRI-O and Podman put the id in the name; the rest, the container's name. */
static char *container_name(const char *component)
{
	static const struct {
		const char *prefix, *suffix;
	} forms[] = { { "lxc.payload.", "" },
		      { "machine-", ".scope" },
		      { "systemd-nspawn@", ".service" } };

	for (const char *at = component; *at; at += *at != 0) {
		size_t digits = strspn(at, "0123456789abcdef");

		if (digits == CONTAINER_ID_LENGTH)
			return g_strndup(at, digits);
		at += digits;
	}
	for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
		const char *name = g_str_has_prefix(component, forms[i].prefix)
					   ? component + strlen(forms[i].prefix)
					   : "";

		if (*name && g_str_has_suffix(name, forms[i].suffix))
			return g_strndup(name, strlen(name) - strlen(forms[i].suffix));
	}
	return NULL;
}

char *cgroup_container(const char *cgroup)
{
	return innermost(cgroup, container_name);
}
