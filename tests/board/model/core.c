/* CPUs look into each other's caches without a lock. A lost race is one more hit or miss. */
#include "core.h"

#include "board.h"

#define LINE_BITS 6
#define PAGE_BITS 12
#define L1_LINES 512
#define L2_LINES 4096
#define SYSTEM_LINES 16384
#define TLB_PAGES 256
#define BRANCHES 4096

#define PEEK(slot) __atomic_load_n(&(slot), __ATOMIC_RELAXED)
#define POKE(slot, value) __atomic_store_n(&(slot), value, __ATOMIC_RELAXED)

static struct core {
	uint64_t l1[L1_LINES], l2[L2_LINES], tlb[TLB_PAGES], targets[BRANCHES];
	uint8_t counters[BRANCHES];
} cores[MAX_CPUS];

static uint64_t system_cache[SYSTEM_LINES];
static int n_cores;

void core_attach(int cpu)
{
	n_cores = cpu + 1;
}

/* Returns whether @slot held @tag already. */
static bool fill(uint64_t *slot, uint64_t tag)
{
	if (PEEK(*slot) == tag)
		return true;
	POKE(*slot, tag);
	return false;
}

static bool snoop(const struct core *own, uint64_t line, bool takes_it)
{
	bool found = false;

	for (struct core *peer = cores; peer < cores + n_cores; peer++) {
		if (peer == own)
			continue;
		found |= PEEK(peer->l1[line % L1_LINES]) == line;
		if (takes_it && PEEK(peer->l1[line % L1_LINES]) == line)
			POKE(peer->l1[line % L1_LINES], 0);
		if (takes_it && PEEK(peer->l2[line % L2_LINES]) == line)
			POKE(peer->l2[line % L2_LINES], 0);
	}
	return found;
}

static enum origin fetch(struct core *core, uint64_t line, bool is_store)
{
	const bool in_l1 = fill(&core->l1[line % L1_LINES], line);
	const bool in_l2 = in_l1 || fill(&core->l2[line % L2_LINES], line);
	const bool in_peer = (is_store || !in_l2) && snoop(core, line, is_store);

	if (in_l2)
		return in_l1 ? FROM_L1 : FROM_L2;
	if (in_peer)
		return FROM_PEER;
	return fill(&system_cache[line % SYSTEM_LINES], line) ? FROM_SYSTEM_CACHE : FROM_DRAM;
}

struct access core_access(int cpu, uint64_t address, bool is_store)
{
	const uint64_t page = address >> PAGE_BITS;

	return (struct access){ fetch(&cores[cpu], address >> LINE_BITS, is_store),
				!fill(&cores[cpu].tlb[page % TLB_PAGES], page) };
}

unsigned core_cycles(enum origin origin)
{
	static const unsigned cycles[] = { [FROM_L1] = 4,
					   [FROM_L2] = 12,
					   [FROM_SYSTEM_CACHE] = 40,
					   [FROM_PEER] = 80,
					   [FROM_DRAM] = 300 };

	return cycles[origin];
}

bool core_mispredicts_direction(int cpu, uint64_t pc, bool taken)
{
	uint8_t *counter = &cores[cpu].counters[pc / 4 % BRANCHES];
	const bool predicted = *counter >= 2;

	*counter += taken ? *counter < 3 : -(*counter > 0);
	return predicted != taken;
}

bool core_mispredicts_target(int cpu, uint64_t pc, uint64_t target)
{
	return !fill(&cores[cpu].targets[pc / 4 % BRANCHES], target);
}
