#include "daemon/trigger/function/overhead.h"

/* The rates are those of the last second, which moves on by slices. */
#define SLICES 10
#define SLICE_NS (NS_PER_S / SLICES)
#define MAX_THREADS 16384

struct slice {
	int64_t number, cost_ns;
	uint64_t hits;
};

/* A second of one thread. */
struct spell {
	int64_t from_ns, cost_ns, foreign_ns;
	uint64_t hits;
	bool follows_excess;
};

struct overhead {
	double limit;
	uint64_t hits;
	int64_t cost_ns, pruned_ns;
	struct slice slices[SLICES + 1];
	GHashTable *spells; /* by thread */
};

struct overhead *overhead_new(double limit)
{
	struct overhead *overhead = g_new0(struct overhead, 1);

	overhead->limit = limit;
	overhead->spells = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return overhead;
}

void overhead_free(struct overhead *overhead)
{
	g_hash_table_unref(overhead->spells);
	g_free(overhead);
}

static void count(struct overhead *overhead, const struct hits *hits)
{
	const int64_t number = hits->at_ns / SLICE_NS;
	struct slice *slice = &overhead->slices[number % (SLICES + 1)];

	if (slice->number < number)
		*slice = (struct slice){ .number = number };
	slice->hits += hits->count;
	slice->cost_ns += hits->cost_ns;
	overhead->hits += hits->count;
	overhead->cost_ns += hits->cost_ns;
}

static gboolean is_over(UNUSED void *tid, void *spell, void *now)
{
	return *(int64_t *)now - ((struct spell *)spell)->from_ns > 2 * NS_PER_S;
}

static struct spell *find_spell(struct overhead *overhead, int tid, int64_t now)
{
	struct spell *spell;

	if (now - overhead->pruned_ns > NS_PER_S) {
		g_hash_table_foreach_remove(overhead->spells, is_over, &now);
		overhead->pruned_ns = now;
	}
	spell = g_hash_table_lookup(overhead->spells, GINT_TO_POINTER(tid));
	if (!spell && g_hash_table_size(overhead->spells) < MAX_THREADS) {
		spell = g_new0(struct spell, 1);
		g_hash_table_insert(overhead->spells, GINT_TO_POINTER(tid), spell);
	}
	return spell;
}

/* A first second begins anew whenever it is under the limit, so that it starts with the load, and a
 * short burst cannot fall into both.
 */
bool overhead_add(struct overhead *overhead, const struct hits *hits, struct excess *ret_excess)
{
	struct spell *spell =
		overhead->limit > 0 ? find_spell(overhead, hits->tid, hits->at_ns) : NULL;
	bool is_under, is_excess = false;
	double span;

	count(overhead, hits);
	if (!spell)
		return false;
	span = (double)(hits->at_ns - spell->from_ns);
	is_under = (double)spell->cost_ns <= overhead->limit * span;
	if (span >= NS_PER_S && !is_under && spell->follows_excess) {
		*ret_excess = (struct excess){ hits->pid, hits->tid,
					       (uint64_t)((double)spell->hits * NS_PER_S / span),
					       (double)spell->cost_ns / span,
					       (double)spell->foreign_ns / span };
		is_excess = true;
	}
	if (span >= NS_PER_S || (is_under && !spell->follows_excess))
		*spell = (struct spell){ hits->at_ns, .follows_excess = !is_under && !is_excess };
	spell->hits += hits->count;
	spell->cost_ns += hits->cost_ns;
	spell->foreign_ns += hits->foreign ? hits->cost_ns : 0;
	return is_excess;
}

void overhead_status(const struct overhead *overhead, int64_t now, json_object *row)
{
	struct slice second = { .number = now / SLICE_NS };

	for (const struct slice *slice = overhead->slices; slice <= overhead->slices + SLICES;
	     slice++)
		if (slice->number < second.number && slice->number >= second.number - SLICES) {
			second.hits += slice->hits;
			second.cost_ns += slice->cost_ns;
		}
	json_set_count(row, "hits", overhead->hits);
	json_set_int(row, "cost_ns", overhead->cost_ns);
	json_set_count(row, "hits_per_second", second.hits);
	json_set(row, "overhead", json_real((double)second.cost_ns / NS_PER_S));
	json_set(row, "max_overhead", overhead->limit > 0 ? json_real(overhead->limit) : NULL);
}
