#include "daemon/trigger/function/overhead.h"

#include <math.h>
#include <stdatomic.h>

#include "daemon/runtime/proc.h"
#include "daemon/trigger/function/function_threads.h"

/* The rates are those of the last second, which moves on by slices. */
#define SLICES 10
#define SLICE_NS (NS_PER_S / SLICES)
#define MAX_THREADS 16384
/* A suspect's seconds do not start with its load, so it takes so many to hold two whole ones. */
#define SUSPECT_SECONDS 4

struct thread_cost {
	int64_t number, cost_ns;
	uint64_t hits;
};

/* A second of one thread. */
struct spell {
	int64_t from_ns, cost_ns, foreign_ns;
	uint64_t hits;
	bool follows_excess;
};

/* The scheduler's totals for a thread. */
struct schedule {
	int64_t ran_ns, waited_ns;
};

/* On a crowded CPU a thread that does nothing but take hits spends little of each second on them.
 * Its time is less the wait for a CPU, which costs too much to ask about for more than one thread.
 */
struct suspect {
	int pid, tid;
	struct spell spell;
	struct schedule schedule; /* at the start of the spell */
	unsigned seconds_over;
};

/* The schedules of the suspect and of who may be the next, which the probe thread reads. */
struct schedule_reading {
	_Atomic enum { READING_NONE, READING_ORDERED, READING_DONE } state;
	int suspect_tid, next_pid, next_tid;
	int64_t at_ns;
	struct schedule suspect, next;
};

struct overhead {
	double limit;
	uint64_t hits;
	int64_t cost_ns, pruned_ns;
	struct thread_cost slices[SLICES + 1];
	GHashTable *spells; /* by thread */
	struct suspect suspect;
	struct schedule_reading reading;
};

struct overhead *overhead_new(double limit)
{
	struct overhead *overhead = g_atomic_rc_box_new0(struct overhead);

	overhead->limit = limit;
	overhead->spells = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return overhead;
}

static void overhead_clear(void *overhead)
{
	g_hash_table_unref(((struct overhead *)overhead)->spells);
}

void overhead_free(struct overhead *overhead)
{
	g_atomic_rc_box_release_full(overhead, overhead_clear);
}

static void count(struct overhead *overhead, const struct hits *hits)
{
	const int64_t number = hits->at_ns / SLICE_NS;
	struct thread_cost *slice = &overhead->slices[number % (SLICES + 1)];

	if (slice->number < number)
		*slice = (struct thread_cost){ .number = number };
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

static void add_to_spell(struct spell *spell, const struct hits *hits)
{
	spell->hits += hits->count;
	spell->cost_ns += hits->cost_ns;
	spell->foreign_ns += hits->foreign ? hits->cost_ns : 0;
}

/* @own_ns is the thread's time in the @span_ns that the spell lasted. */
static struct excess excess_of(int pid, int tid, const struct spell *spell, int64_t span_ns,
			       int64_t own_ns)
{
	return (struct excess){ pid, tid, spell->hits * NS_PER_S / (uint64_t)span_ns,
				(double)spell->cost_ns / (double)own_ns,
				(double)spell->foreign_ns / (double)own_ns };
}

/* A first second begins anew whenever it is under the limit, so that it starts with the load, and a
 * short burst cannot fall into both.
 */
static bool add_to_thread(struct overhead *overhead, const struct hits *hits,
			  struct excess *ret_excess)
{
	struct spell *spell = find_spell(overhead, hits->tid, hits->at_ns);
	bool is_under, is_excess;
	int64_t span;

	if (!spell)
		return false;
	span = hits->at_ns - spell->from_ns;
	is_under = (double)spell->cost_ns <= overhead->limit * (double)span;
	is_excess = span >= NS_PER_S && !is_under && spell->follows_excess;
	if (is_excess)
		*ret_excess = excess_of(hits->pid, hits->tid, spell, span, span);
	if (span >= NS_PER_S || (is_under && !spell->follows_excess))
		*spell = (struct spell){ hits->at_ns, .follows_excess = !is_under && !is_excess };
	add_to_spell(spell, hits);
	return is_excess;
}

/* It takes no lock of the thread's. All is 0 if that has ended. */
static struct schedule read_schedule(int tid)
{
	g_autofree char *text = proc_read(tid, "schedstat");
	char *rest;
	const int64_t ran_ns = g_ascii_strtoll(text ?: "", &rest, 10);

	return (struct schedule){ ran_ns, g_ascii_strtoll(rest, NULL, 10) };
}

static void read_schedules(void *context)
{
	struct overhead *overhead = context;
	struct schedule_reading *reading = &overhead->reading;

	reading->at_ns = now_ns();
	reading->suspect = read_schedule(reading->suspect_tid);
	reading->next = read_schedule(reading->next_tid);
	reading->state = READING_DONE;
	overhead_free(overhead);
}

/* The thread of this hit is likely a busy one. */
static void order_reading(struct overhead *overhead, const struct hits *hits)
{
	overhead->reading = (struct schedule_reading){ READING_ORDERED, overhead->suspect.tid,
						       hits->pid, .next_tid = hits->tid };
	thread_run(probe_thread(), read_schedules, NULL, g_atomic_rc_box_acquire(overhead));
}

/* One that was under the limit gives way to the next. */
static bool judge_suspect(struct overhead *overhead, struct excess *ret_excess)
{
	const struct schedule_reading *reading = &overhead->reading;
	const struct suspect was = overhead->suspect;
	const struct schedule now = reading->suspect;
	const int64_t
		span = reading->at_ns - was.spell.from_ns,
		/* A wait is counted only at its end, so it may have begun before the spell. */
		own = MAX(span - (now.waited_ns - was.schedule.waited_ns),
			  now.ran_ns - was.schedule.ran_ns);
	const bool is_over_limit = was.schedule.ran_ns && now.ran_ns > was.schedule.ran_ns &&
				   (double)was.spell.cost_ns > overhead->limit * (double)own;
	const int pid = is_over_limit ? was.pid : reading->next_pid,
		  tid = is_over_limit ? was.tid : reading->next_tid;

	overhead->suspect =
		(struct suspect){ pid, tid, .spell.from_ns = reading->at_ns,
				  .schedule = is_over_limit ? now : reading->next,
				  .seconds_over = is_over_limit ? was.seconds_over + 1 : 0 };
	if (overhead->suspect.seconds_over < SUSPECT_SECONDS)
		return false;
	*ret_excess = excess_of(pid, tid, &was.spell, span, own);
	return true;
}

static bool add_to_suspect(struct overhead *overhead, const struct hits *hits,
			   struct excess *ret_excess)
{
	struct suspect *suspect = &overhead->suspect;

	if (overhead->reading.state == READING_DONE && hits->at_ns >= overhead->reading.at_ns) {
		overhead->reading.state = READING_NONE;
		if (judge_suspect(overhead, ret_excess))
			return true;
	}
	if (overhead->reading.state == READING_NONE &&
	    hits->at_ns - suspect->spell.from_ns >= NS_PER_S)
		order_reading(overhead, hits);
	if (hits->tid == suspect->tid)
		add_to_spell(&suspect->spell, hits);
	return false;
}

bool overhead_add(struct overhead *overhead, const struct hits *hits, struct excess *ret_excess)
{
	count(overhead, hits);
	if (overhead->limit <= 0 || (!add_to_thread(overhead, hits, ret_excess) &&
				     !add_to_suspect(overhead, hits, ret_excess)))
		return false;
	/* The probes are about to change, so what these cost must not count against the next. */
	g_hash_table_remove_all(overhead->spells);
	overhead->suspect = (struct suspect){ 0 };
	return true;
}

void overhead_status(const struct overhead *overhead, int64_t now, struct sheet row)
{
	struct thread_cost second = { .number = now / SLICE_NS };

	for (const struct thread_cost *slice = overhead->slices; slice <= overhead->slices + SLICES;
	     slice++)
		if (slice->number < second.number && slice->number >= second.number - SLICES) {
			second.hits += slice->hits;
			second.cost_ns += slice->cost_ns;
		}
	sheet_set_count(row, "hits", overhead->hits);
	sheet_set_int(row, "cost_ns", overhead->cost_ns);
	sheet_set_count(row, "hits_per_second", second.hits);
	sheet_set_real(row, "overhead", (double)second.cost_ns / NS_PER_S);
	sheet_set_real(row, "max_overhead", overhead->limit > 0 ? overhead->limit : NAN);
}
