/* `counters`: names, which count together, and lists of names, which take turns with them. */
#include <string.h>

#include "common/perf/pmu_group.h"
#include "daemon/config/values.h"

#define MAX_COUNTERS 32

struct counters_reader {
	struct counters_config *config;
	GPtrArray *software, *group;
	GHashTable *seen;
};

static bool fail_unknown(const struct node *node, const struct pmu_catalog *catalog,
			 const char *name, GError **error)
{
	g_autofree const char **names = g_new0(const char *, catalog->events->len + 1);
	g_autofree char *lower = g_ascii_strdown(name, -1), *hint = NULL;

	for (unsigned i = 0; i < catalog->events->len; i++)
		names[i] = ((struct pmu_event *)catalog->events->pdata[i])->name;
	hint = suggest(lower, names);
	return fail_at(node, error, "this CPU has no counter '%s'%s", name,
		       g_str_has_suffix(hint, "?")
			       ? hint
			       : "; `backtrail events` lists those that it has");
}

/* Software events need no room on the PMU, and so never wait for a turn. */
static bool add_name(const struct node *node, void *target, GError **error)
{
	struct counters_reader *reader = target;
	const char *name = node_text(node, error);
	struct pmu_event *event = name ? pmu_catalog_find(reader->config->catalog, name) : NULL;

	if (!event)
		return name && fail_unknown(node, reader->config->catalog, name, error);
	if (!g_hash_table_add(reader->seen, event))
		return fail_at(node, error, "the counter '%s' is given twice", name);
	if (g_hash_table_size(reader->seen) > MAX_COUNTERS)
		return fail_at(node, error, "there may be at most %d counters", MAX_COUNTERS);
	/* Queries use the name as it was written. */
	g_free(event->name);
	event->name = g_ascii_strdown(name, -1);
	g_ptr_array_add(event->is_software ? reader->software : reader->group, event);
	return true;
}

static unsigned count_countable(const GPtrArray *events, unsigned end)
{
	unsigned count = 0;

	for (unsigned i = 0; i < end; i++)
		count += pmu_event_code(events->pdata[i]) != NULL;
	return count;
}

static bool add_group(const struct node *node, struct counters_config *config, GPtrArray *events,
		      GError **error)
{
	unsigned room = pmu_group_room(config->catalog, events);

	if (room < events->len)
		return fail_at(
			node, error,
			"the PMU can hold %u of these %u counters at once; write several lists, as in [[a, b], [c, d]], and they will take turns",
			count_countable(events, room), count_countable(events, events->len));
	if (events->len)
		g_ptr_array_add(config->groups, g_ptr_array_ref(events));
	return true;
}

static bool add_item(const struct node *node, void *target, GError **error)
{
	g_autoptr(GPtrArray) group = g_ptr_array_new();
	struct counters_reader inner = *(struct counters_reader *)target;

	if (node->yaml->type != YAML_SEQUENCE_NODE)
		return add_name(node, target, error);
	inner.group = group;
	return read_list(node, add_name, &inner, error) &&
	       add_group(node, inner.config, group, error);
}

bool read_counters(const struct node *node, void *target, GError **error)
{
	g_autoptr(GPtrArray) software = g_ptr_array_new(), group = g_ptr_array_new();
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	struct counters_reader reader = { target, software, group, seen };

	if (node_is_none(node))
		return true;
	reader.config->catalog = pmu_catalog_load();
	if (!read_list(node, add_item, &reader, error) ||
	    !add_group(node, reader.config, group, error) ||
	    !add_group(node, reader.config, software, error))
		return false;
	reader.config->fingerprint = node_fingerprint(node);
	return true;
}
