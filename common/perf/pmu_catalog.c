#include "common/perf/pmu_catalog.h"

#include <linux/perf_event.h>
#include <string.h>

#include "common/base/sysfs.h"
#include "common/perf/pmu_format.h"
#include "common/perf/pmu_library.h"

#define DEVICES "/sys/bus/event_source/devices"

static char *plain_name(const char *name)
{
	return g_strdelimit(g_ascii_strdown(name, -1), "-", '_');
}

static void event_free(void *data)
{
	struct pmu_event *event = data;

	g_free(event->name);
	g_free(event->description);
	g_free(event);
}

struct pmu_event *pmu_catalog_add(struct pmu_catalog *catalog, const char *name)
{
	struct pmu_event *event = g_new0(struct pmu_event, 1);

	event->name = g_ascii_strdown(name, -1);
	g_ptr_array_add(catalog->events, event);
	g_hash_table_insert(catalog->by_name, plain_name(name), event);
	return event;
}

struct pmu_event *pmu_catalog_find(struct pmu_catalog *catalog, const char *name)
{
	g_autofree char *plain = plain_name(name);
	struct pmu_event *event = g_hash_table_lookup(catalog->by_name, plain);
	guint64 raw;

	if (event || *plain != 'r' ||
	    !g_ascii_string_to_unsigned(plain + 1, 16, 0, UINT64_MAX, &raw, NULL))
		return event;
	event = pmu_catalog_add(catalog, name);
	for (unsigned i = 0; i < catalog->n_kinds; i++)
		event->codes[i] = (struct pmu_code){ catalog->kinds[i].name,
						     catalog->kinds[i].type,
						     { raw } };
	return event;
}

/* @text is like "event=0x3c,umask=1,inv". */
static struct pmu_code parse_terms(const struct pmu_kind *kind, const char *text)
{
	struct pmu_code code = { true, kind->type, { 0 } };
	g_auto(GStrv) terms = g_strsplit(text, ",", -1);

	for (char **term = terms; *term; term++) {
		char *value = *term, *end = "";
		g_autofree char *format =
			sysfs_text(DEVICES "/%s/format/%s", kind->name, strsep(&value, "="));

		code.is_countable &= pmu_format_set(pmu_format_parse(format), code.config,
						    value ? g_ascii_strtoull(value, &end, 0) : 1) &&
				     !*end;
	}
	return code;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static GPtrArray *list_directory(const char *path)
{
	GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	const char *name;

	while (directory && (name = g_dir_read_name(directory)))
		g_ptr_array_add(names, g_strdup(name));
	g_ptr_array_sort(names, compare_names);
	return names;
}

/* A name with a dot is another event's unit or scale. */
static void add_sysfs_events(struct pmu_catalog *catalog, unsigned index)
{
	const struct pmu_kind *kind = &catalog->kinds[index];
	g_autofree char *path = g_build_filename(DEVICES, kind->name, "events", NULL);
	g_autoptr(GPtrArray) names = list_directory(path);

	for (unsigned i = 0; i < names->len; i++) {
		const char *name = names->pdata[i];
		g_autofree char *terms = strchr(name, '.') ? NULL : sysfs_text("%s/%s", path, name);

		if (terms)
			(pmu_catalog_find(catalog, name) ?: pmu_catalog_add(catalog, name))
				->codes[index] = parse_terms(kind, terms);
	}
}

/* A core's PMU lists its `cpus`, except x86's where all cores are alike. */
static void add_kind(struct pmu_catalog *catalog, const char *name)
{
	g_autofree char *cpus = sysfs_text(DEVICES "/%s/cpus", name);
	int64_t type = sysfs_number(-1, DEVICES "/%s/type", name);
	struct pmu_kind kind = { .type = (uint32_t)type };

	if (!cpus && strcmp(name, "cpu") == 0)
		kind.cpus = cpus_in_state("/sys", "present");
	else if (!cpus || !cpu_list_parse(cpus, &kind.cpus, NULL))
		return;
	if (type < 0 || catalog->n_kinds == PMU_MAX_KINDS)
		return;
	kind.name = g_strdup(name);
	catalog->kinds[catalog->n_kinds] = kind;
	add_sysfs_events(catalog, catalog->n_kinds++);
}

struct pmu_catalog *pmu_catalog_load(void)
{
	struct pmu_catalog *catalog = g_new0(struct pmu_catalog, 1);
	g_autoptr(GPtrArray) devices = list_directory(DEVICES);

	catalog->events = g_ptr_array_new_with_free_func(event_free);
	catalog->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	for (unsigned i = 0; i < devices->len; i++)
		add_kind(catalog, devices->pdata[i]);
	catalog->n_kinds = MAX(catalog->n_kinds, 1);
	pmu_library_add_events(catalog);
	return catalog;
}

void pmu_catalog_free(struct pmu_catalog *catalog)
{
	if (!catalog)
		return;
	for (unsigned i = 0; i < catalog->n_kinds; i++)
		g_free(catalog->kinds[i].name);
	g_hash_table_unref(catalog->by_name);
	g_ptr_array_unref(catalog->events);
	g_free(catalog);
}

bool pmu_event_matches(const struct pmu_event *event, const char *pattern)
{
	g_autofree char *name = plain_name(event->name), *wanted = plain_name(pattern);

	return strpbrk(wanted, "*?") ? g_pattern_match_simple(wanted, name)
				     : !!strstr(name, wanted);
}

const struct pmu_code *pmu_event_code(const struct pmu_event *event)
{
	for (unsigned i = 0; i < PMU_MAX_KINDS; i++)
		if (event->codes[i].is_countable)
			return &event->codes[i];
	return NULL;
}

char *pmu_code_describe(const struct pmu_code *code)
{
	const char *kind = code->type == PERF_TYPE_SOFTWARE   ? "software:"
			   : code->type == PERF_TYPE_HARDWARE ? "generic:"
			   : code->type == PERF_TYPE_HW_CACHE ? "cache:"
							      : "";

	return g_strdup_printf("%s0x%" PRIx64, kind,
			       *kind ? (uint32_t)code->config[0] : code->config[0]);
}
