/* `capture.scope`. */
#include <string.h>

#include "daemon/config/values.h"

static bool fail_for_several(const struct node *node, GError **error)
{
	return fail_at(
		node, error,
		"a scope is one unit or cgroup, since a CPU has one trace event; put several units in a slice, and name that");
}

static const char *one_name(const struct node *node, GError **error)
{
	const char *text;

	if (node->yaml->type == YAML_SEQUENCE_NODE) {
		fail_for_several(node, error);
		return NULL;
	}
	text = node_text(node, error);
	if (text && strpbrk(text, ",*?")) {
		fail_for_several(node, error);
		return NULL;
	}
	return text;
}

static bool set_scope(const struct node *node, enum scope_kind kind, const char *name,
		      struct scope_config *scope, GError **error)
{
	if (scope->kind != SCOPE_IS_HOST)
		return fail_for_several(node, error);
	scope->kind = kind;
	return g_strlcpy(scope->name, name, sizeof(scope->name)) < sizeof(scope->name) ||
	       fail_at(node, error, "a scope's name has at most %zu bytes",
		       sizeof(scope->name) - 1);
}

static bool read_unit(const struct node *node, void *scope, GError **error)
{
	const char *text = one_name(node, error);
	g_autofree char *name = NULL;

	if (!text)
		return false;
	if (strchr(text, ' '))
		return fail_for_several(node, error);
	if (!*text || strchr(text, '/'))
		return fail_at(
			node, error,
			"unit takes a name such as 'nginx', not '%s'; a path goes under 'cgroup'",
			text);
	name = unit_name_complete(text);
	if (g_regex_match_simple("\\.(timer|path|target|device|automount)$", name, 0, 0))
		return fail_at(node, error,
			       "'%s' has no processes of its own; name a service, scope or slice",
			       name);
	return strcmp(name, "-.slice") == 0 || set_scope(node, SCOPE_IS_UNIT, name, scope, error);
}

static bool read_cgroup(const struct node *node, void *scope, GError **error)
{
	const char *text = one_name(node, error);
	g_autofree char *path = text ? cgroup_path_complete(text) : NULL;

	if (text && !*text)
		return fail_at(node, error, "cgroup takes a path such as '/system.slice'");
	return path &&
	       (strcmp(path, "/") == 0 || set_scope(node, SCOPE_IS_CGROUP, path, scope, error));
}

bool read_scope(const struct node *node, void *scope, GError **error)
{
	static const struct key keys[] = { { "unit", read_unit, 0 },
					   { "cgroup", read_cgroup, 0 },
					   { 0 } };

	if (node->yaml->type == YAML_SEQUENCE_NODE)
		return fail_for_several(node, error);
	if (node_is_none(node))
		return true;
	if (node_is_scalar(node))
		return fail_at(node, error, "scope takes {unit: NAME} or {cgroup: PATH}");
	return read_mapping(node, keys, scope, error);
}
