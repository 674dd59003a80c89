#include "common/perf/pmu_library.h"

#include <perfmon/pfmlib_perf_event.h>
#include <string.h>

#include "common/perf/pmu_group.h"

/* The generic events have this for a description, and as a second name. */
#define CONSTANT_PREFIX "PERF_COUNT_"
/* Where a generic event's code names the PMU of one kind of core. */
#define PMU_TYPE_SHIFT 32

static struct pmu_code encode(const pfm_pmu_info_t *pmu, const char *name)
{
	g_autofree char *full = g_strconcat(pmu->name, "::", name, NULL);
	struct perf_event_attr attr = { .size = sizeof(attr) };
	pfm_perf_encode_arg_t request = { .attr = &attr, .size = sizeof(request) };
	bool encoded = pfm_get_os_event_encoding(full, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT,
						 &request) == PFM_SUCCESS;

	return (struct pmu_code){ encoded, attr.type, { attr.config, attr.config1, attr.config2 } };
}

/* Returns NULL if the catalog already had the event, which then gains only the description. */
static struct pmu_event *describe(struct pmu_catalog *catalog, const char *name, const char *text)
{
	struct pmu_event *known = pmu_catalog_find(catalog, name);
	struct pmu_event *event = known ?: pmu_catalog_add(catalog, name);

	if (!event->description || g_str_has_prefix(event->description, CONSTANT_PREFIX)) {
		g_free(event->description);
		event->description = g_strdup(text);
	}
	return known ? NULL : event;
}

static void add_generic(struct pmu_catalog *catalog, const pfm_pmu_info_t *pmu,
			const pfm_event_info_t *info)
{
	struct pmu_event *event = info->equiv ? describe(catalog, info->name, info->desc) : NULL;
	const struct pmu_code code = event ? encode(pmu, info->name) : (struct pmu_code){ 0 };

	if (!code.is_countable)
		return;
	event->is_software = code.type == PERF_TYPE_SOFTWARE;
	for (unsigned i = 0; i < catalog->n_kinds; i++) {
		event->codes[i] = code;
		if (!event->is_software && catalog->n_kinds > 1)
			event->codes[i].config[0] |= (uint64_t)catalog->kinds[i].type
						     << PMU_TYPE_SHIFT;
		event->codes[i].is_countable = (event->is_software || catalog->kinds[i].name) &&
					       pmu_code_is_known(&event->codes[i]);
	}
}

/* Arm's architectural events. Sysfs lists those that a CPU has; the others would count nothing. */
static bool is_common_on_arm(const pfm_pmu_info_t *pmu, const pfm_event_info_t *info)
{
	return g_str_has_prefix(pmu->name, "arm_") && (info->code & ~UINT64_C(0x4000)) < 0x40;
}

static void add_common(struct pmu_catalog *catalog, const pfm_pmu_info_t *pmu,
		       const pfm_event_info_t *info)
{
	if (is_common_on_arm(pmu, info))
		describe(catalog, info->name, info->desc);
}

/* The library knows of one kind of core, so with several its codes could mean anything. */
static void add_variant(struct pmu_catalog *catalog, const pfm_pmu_info_t *pmu, const char *name,
			const char *text)
{
	struct pmu_code code = encode(pmu, name);
	struct pmu_event *event = code.is_countable ? describe(catalog, name, text) : NULL;

	if (event && catalog->n_kinds == 1 && catalog->kinds[0].name)
		event->codes[0] = code;
}

static void add_of_model(struct pmu_catalog *catalog, const pfm_pmu_info_t *pmu,
			 const pfm_event_info_t *info)
{
	if (is_common_on_arm(pmu, info)) {
		add_common(catalog, pmu, info);
		return;
	}
	add_variant(catalog, pmu, info->name, info->desc);
	for (int i = 0; i < info->nattrs; i++) {
		pfm_event_attr_info_t mask = { .size = sizeof(mask) };
		g_autofree char *name = NULL;

		if (pfm_get_event_attr_info(info->idx, i, PFM_OS_NONE, &mask) != PFM_SUCCESS ||
		    mask.type != PFM_ATTR_UMASK)
			continue;
		name = g_strconcat(info->name, ".", mask.name, NULL);
		add_variant(catalog, pmu, name, mask.desc);
	}
}

static void add_table(struct pmu_catalog *catalog, pfm_pmu_t id,
		      void (*add)(struct pmu_catalog *catalog, const pfm_pmu_info_t *pmu,
				  const pfm_event_info_t *info))
{
	pfm_pmu_info_t pmu = { .size = sizeof(pmu) };

	if (pfm_get_pmu_info(id, &pmu) != PFM_SUCCESS)
		return;
	for (int index = pmu.first_event; index != -1; index = pfm_get_event_next(index)) {
		pfm_event_info_t info = { .size = sizeof(info) };

		if (pfm_get_event_info(index, PFM_OS_NONE, &info) == PFM_SUCCESS)
			add(catalog, &pmu, &info);
	}
}

void pmu_library_add_events(struct pmu_catalog *catalog)
{
	if (pfm_initialize() != PFM_SUCCESS)
		return;
	add_table(catalog, PFM_PMU_PERF_EVENT, add_generic);
	for (pfm_pmu_t id = PFM_PMU_NONE; id < PFM_PMU_MAX; id++) {
		pfm_pmu_info_t pmu = { .size = sizeof(pmu) };

		if (pfm_get_pmu_info(id, &pmu) == PFM_SUCCESS && pmu.is_present &&
		    pmu.type == PFM_PMU_TYPE_CORE)
			add_table(catalog, id, add_of_model);
	}
	/* For an Arm CPU that is newer than the library. */
	add_table(catalog, PFM_PMU_ARM_N2, add_common);
}
