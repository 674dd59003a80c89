#include "common/perf/spe_pmu.h"

#include "common/base/sysfs.h"

char *spe_filters_describe(const struct spe_filters *filters)
{
	g_autoptr(GString) text = g_string_new(filters->branches ? ",branch_filter=1" : "");

	g_string_append(text, filters->loads ? ",load_filter=1" : "");
	g_string_append(text, filters->stores ? ",store_filter=1" : "");
	if (filters->min_latency)
		g_string_append_printf(text, ",min_latency=%" PRIu64, filters->min_latency);
	if (filters->events)
		g_string_append_printf(text, ",event_filter=0x%" PRIx64, filters->events);
	if (filters->excluded_events)
		g_string_append_printf(text, ",inv_event_filter=0x%" PRIx64,
				       filters->excluded_events);
	return text->len ? g_strdup(text->str + 1) : NULL;
}

GPtrArray *spe_pmus(const char *sys)
{
	GPtrArray *directories = g_ptr_array_new_with_free_func(g_free);

	/* The driver numbers them as it finds them. */
	while (sysfs_exists("%s/bus/event_source/devices/arm_spe_%u", sys, directories->len))
		g_ptr_array_add(directories,
				g_strdup_printf("%s/bus/event_source/devices/arm_spe_%u", sys,
						directories->len));
	return directories;
}

bool spe_is_present(const char *sys)
{
	g_autoptr(GPtrArray) pmus = spe_pmus(sys);

	return pmus->len;
}

cpu_set_t spe_pmu_cpus(const char *directory)
{
	g_autofree char *list = sysfs_text("%s/cpumask", directory);
	cpu_set_t cpus = { 0 };

	if (list)
		cpu_list_parse(list, &cpus, NULL);
	return cpus;
}
