#include "common/perf/pmu_format.h"

#include <string.h>

#include "common/base/sysfs.h"

struct pmu_format pmu_format_parse(const char *text)
{
	const char *places = text && g_str_has_prefix(text, "config") ? strchr(text, ':') : NULL;
	struct pmu_format format = { 0 };
	cpu_set_t bits = { 0 };

	if (places && g_ascii_isdigit(places[-1]))
		format.word = (unsigned)(places[-1] - '0');
	/* The list is written as one of CPUs is. */
	if (!places || format.word >= PMU_CONFIG_WORDS || !cpu_list_parse(places + 1, &bits, NULL))
		return (struct pmu_format){ 0 };
	for (int bit = 0; bit < 64; bit++)
		format.bits |= (uint64_t)cpu_in(bit, &bits) << bit;
	return format;
}

bool pmu_format_set(struct pmu_format format, uint64_t config[PMU_CONFIG_WORDS], uint64_t value)
{
	for (int bit = 0; bit < 64; bit++)
		if (format.bits >> bit & 1) {
			config[format.word] |= (value & 1) << bit;
			value >>= 1;
		}
	return format.bits && !value;
}
