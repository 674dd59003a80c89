/* A toy core behind the SPE unit: caches, a TLB and a branch predictor. README.md states its
 * rules. They give a planted miss a known answer, and resemble no real latency.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* By a Neoverse core's numbers for a load's data source. */
enum origin { FROM_L1 = 0, FROM_L2 = 8, FROM_PEER = 9, FROM_SYSTEM_CACHE = 11, FROM_DRAM = 14 };

struct access {
	enum origin origin;
	bool walked; /* it missed the TLB */
};

void core_attach(int cpu);
struct access core_access(int cpu, uint64_t address, bool is_store);
unsigned core_cycles(enum origin origin);

/* Each learns the outcome, and returns whether it had predicted another. */
bool core_mispredicts_direction(int cpu, uint64_t pc, bool taken);
bool core_mispredicts_target(int cpu, uint64_t pc, uint64_t target);
