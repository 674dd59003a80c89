#include "common/base/cpu_model.h"

#include "common/base/sysfs.h"

#define ARM 0x41
#define MICROSOFT 0x6d
#define CORTEX_A510 0xd46
#define CORTEX_A710 0xd47
#define CORTEX_X2 0xd48
#define NEOVERSE_N2 0xd49

struct model {
	unsigned maker, part, revision; /* the last is 0x21 for r2p1 */
};

static struct model model_of(int64_t midr)
{
	uint32_t bits = (uint32_t)midr;

	return (struct model){ bits >> 24, bits >> 4 & 0xfff, (bits >> 16 & 0xf0) | (bits & 0xf) };
}

int64_t cpu_midr(const char *sys, int cpu)
{
	return sysfs_number(-1, "%s/devices/system/cpu/cpu%d/regs/identification/midr_el1", sys,
			    cpu);
}

/* The driver's workarounds for errata 2139208, 2253138, 2119858 and 2224489 do not cover overwrite
 * mode, which then ends in a kernel warning.
 */
bool trbe_cannot_overwrite(int64_t midr)
{
	struct model model = model_of(midr);

	if (midr < 0)
		return true;
	if (model.maker == MICROSOFT)
		return model.part == NEOVERSE_N2; /* Cobalt 100 */
	return model.maker == ARM && (model.part == NEOVERSE_N2 || model.part == CORTEX_A710 ||
				      (model.part == CORTEX_X2 && model.revision <= 0x20));
}

bool trbe_is_broken(int64_t midr)
{
	struct model model = model_of(midr);

	return model.maker == ARM && model.part == CORTEX_A510 && model.revision <= 0x01;
}
