#include "daemon/worker/decode/switches.h"

struct switches {
	GArray *spans;	   /* struct turn without a thread, by CPU and time */
	GArray *by_cpu;	   /* struct turn, by CPU and time */
	GArray *by_thread; /* the same but for idle, by thread and time */
};

static int compare_by_thread(const void *a, const void *b)
{
	const struct turn *x = a, *y = b;

	return COMPARE(x->tid, y->tid) ?: COMPARE(x->until_ns, y->until_ns) ?: COMPARE(x->cpu, y->cpu);
}

static int compare_by_cpu(const void *a, const void *b)
{
	const struct turn *x = a, *y = b;

	return COMPARE(x->cpu, y->cpu) ?: COMPARE(x->until_ns, y->until_ns);
}

/* The index of the first turn that is not before @key. */
static size_t lower_bound(const GArray *turns, struct turn key, GCompareFunc compare)
{
	size_t low = 0, high = turns->len;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (compare(&g_array_index(turns, struct turn, middle), &key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static const struct turn *find(const GArray *turns, int cpu, int64_t time)
{
	size_t i =
		lower_bound(turns, (struct turn){ .cpu = cpu, .until_ns = time }, compare_by_cpu);
	const struct turn *turn = i < turns->len ? &g_array_index(turns, struct turn, i) : NULL;

	return turn && turn->cpu == cpu && turn->from_ns <= time ? turn : NULL;
}

static bool load_spans(struct switches *switches, sqlite3 *raw, GError **error)
{
	g_autoptr(sqlite3_stmt) query = sql_query(
		raw, error, "SELECT cpu, from_ns, until_ns FROM switch_spans ORDER BY cpu, from_ns",
		"");
	struct turn last = { .cpu = -1 };

	if (!query)
		return false;
	while (sql_next(query)) {
		struct turn span = { sql_int64(query, 1, TIME_MIN), sql_int64(query, 2, TIME_MAX),
				     -1, sql_int(query, 0, -1) };

		if (span.cpu == last.cpu)
			span.from_ns = MAX(span.from_ns, last.until_ns);
		if (span.cpu < 0 || span.from_ns > span.until_ns)
			continue;
		g_array_append_val(switches->spans, span);
		last = span;
	}
	return sql_done(query, error);
}

static void add_turn(struct switches *switches, struct turn turn)
{
	g_array_append_val(switches->by_cpu, turn);
	if (turn.tid > 0)
		g_array_append_val(switches->by_thread, turn);
}

static bool load_turns(struct switches *switches, sqlite3 *raw, GError **error)
{
	g_autoptr(sqlite3_stmt) query = sql_query(
		raw, error,
		"SELECT cpu, at_ns, prev_tid, next_tid FROM switches ORDER BY cpu, at_ns, rowid",
		"");
	const struct turn *open_span = NULL;
	struct turn turn = { 0 };

	if (!query)
		return false;
	while (sql_next(query)) {
		int64_t at = sql_int64(query, 1, TIME_MIN);
		const struct turn *span = find(switches->spans, sql_int(query, 0, -1), at);

		if (!span)
			continue;
		if (span != open_span) {
			if (open_span)
				add_turn(switches, turn);
			turn = *span;
			turn.tid = sql_int(query, 2, -1);
			open_span = span;
		}
		turn.until_ns = at;
		add_turn(switches, turn);
		turn = (struct turn){ at, span->until_ns, sql_int(query, 3, -1), span->cpu };
	}
	if (open_span)
		add_turn(switches, turn);
	g_array_sort(switches->by_thread, compare_by_thread);
	return sql_done(query, error);
}

struct switches *switches_load(sqlite3 *raw, GError **error)
{
	struct switches *switches = g_new0(struct switches, 1);

	switches->spans = g_array_new(false, false, sizeof(struct turn));
	switches->by_cpu = g_array_new(false, false, sizeof(struct turn));
	switches->by_thread = g_array_new(false, false, sizeof(struct turn));
	if (!load_spans(switches, raw, error) || !load_turns(switches, raw, error))
		g_clear_pointer(&switches, switches_free);
	return switches;
}

void switches_free(struct switches *switches)
{
	g_array_unref(switches->spans);
	g_array_unref(switches->by_cpu);
	g_array_unref(switches->by_thread);
	g_free(switches);
}

const struct turn *switches_turns(const struct switches *switches, int cpu, int64_t from,
				  int64_t until, size_t *ret_count)
{
	const GArray *all = switches->by_cpu;
	const struct turn *turns = (const struct turn *)all->data;
	size_t first =
		lower_bound(all, (struct turn){ .cpu = cpu, .until_ns = from }, compare_by_cpu);
	size_t end =
		lower_bound(all, (struct turn){ .cpu = cpu, .until_ns = until }, compare_by_cpu);

	while (end < all->len && turns[end].cpu == cpu && turns[end].from_ns <= until)
		end++;
	*ret_count = end > first ? end - first : 0;
	return *ret_count ? turns + first : NULL;
}

int switches_thread_at(const struct switches *switches, int cpu, int64_t time)
{
	const struct turn *turn = find(switches->by_cpu, cpu, time);

	return turn ? turn->tid : -1;
}

bool switches_cover(const struct switches *switches, int cpu, int64_t from, int64_t until)
{
	const struct turn *span = find(switches->spans, cpu, until);

	return span && span->from_ns <= from;
}

int64_t switches_known_since(const struct switches *switches, int cpu, int64_t time)
{
	const struct turn *span = find(switches->spans, cpu, time);

	return span ? span->from_ns : time;
}

static size_t first_turn_of(const struct switches *switches, int tid, int64_t from)
{
	const struct turn key = { .tid = tid, .until_ns = time_add(from, 1), .cpu = -1 };

	return lower_bound(switches->by_thread, key, compare_by_thread);
}

const struct turn *switches_turns_of(const struct switches *switches, int tid, int64_t from,
				     int64_t until, size_t *ret_count)
{
	const struct turn *turns = (const struct turn *)switches->by_thread->data;
	size_t first = first_turn_of(switches, tid, from), end = first;

	while (end < switches->by_thread->len && turns[end].tid == tid &&
	       turns[end].from_ns < until)
		end++;
	*ret_count = end - first;
	return *ret_count ? turns + first : NULL;
}

int64_t switches_time_on(const struct switches *switches, int tid, int cpu, int64_t from,
			 int64_t until)
{
	size_t count;
	const struct turn *turns = switches_turns_of(switches, tid, from, until, &count);
	int64_t total = 0;

	for (size_t i = 0; i < count; i++)
		if (cpu < 0 || turns[i].cpu == cpu)
			total = time_add(total, time_between(MAX(turns[i].from_ns, from),
							     MIN(turns[i].until_ns, until)));
	return total;
}

bool switches_ran_elsewhere(const struct switches *switches, int tid, int cpu, int64_t from,
			    int64_t until)
{
	size_t count;
	const struct turn *turns = switches_turns_of(switches, tid, from, until, &count);

	for (size_t i = 0; i < count; i++)
		if (turns[i].cpu != cpu)
			return true;
	return false;
}

GArray *switches_cpus(const struct switches *switches)
{
	GArray *cpus = g_array_new(false, false, sizeof(int));

	for (unsigned i = 0; i < switches->spans->len; i++) {
		int cpu = g_array_index(switches->spans, struct turn, i).cpu;

		if (!cpus->len || g_array_index(cpus, int, cpus->len - 1) != cpu)
			g_array_append_val(cpus, cpu);
	}
	return cpus;
}
