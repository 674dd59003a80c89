#include "client/views/account.h"

#include "client/support/shared_path.h"
#include "common/session/calls.h"
#include "common/session/samples.h"

#define MAX_SAMPLED_PARTS 5
/* Samples are never quite evenly spaced, so this many periods without one are no hole. */
#define SLACK_PERIODS 2
/* A short turn on a CPU is sampled by chance. This many standard deviations are chance too. */
#define DEVIATIONS 3

struct time_slot {
	int64_t from_ns, until_ns;
};

struct accounting {
	struct account *account;
	const GArray *outer;
	GArray *left; /* struct time_slot, in order: the time that no part has yet */
};

static struct time_slot *interval_at(const GArray *intervals, unsigned index)
{
	return &g_array_index(intervals, struct time_slot, index);
}

/* The first that ends after @ns. */
static unsigned find_interval(const GArray *intervals, int64_t ns)
{
	unsigned low = 0, high = intervals->len;

	while (low < high) {
		unsigned middle = (low + high) / 2;

		if (interval_at(intervals, middle)->until_ns <= ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Give @part what is left of @wanted. Returns whether there was any. */
static bool claim(GArray *left, struct time_slot wanted, struct account_part *part)
{
	const int64_t before = part->ns;
	unsigned i = find_interval(left, wanted.from_ns);

	while (wanted.from_ns < wanted.until_ns && i < left->len &&
	       interval_at(left, i)->from_ns < wanted.until_ns) {
		const struct time_slot had = *interval_at(left, i);
		const struct time_slot taken = { MAX(had.from_ns, wanted.from_ns),
						 MIN(had.until_ns, wanted.until_ns) };

		part->from_ns = part->ns ? MIN(part->from_ns, taken.from_ns) : taken.from_ns;
		part->until_ns = part->ns ? MAX(part->until_ns, taken.until_ns) : taken.until_ns;
		part->ns += taken.until_ns - taken.from_ns;
		g_array_remove_index(left, i);
		if (had.from_ns < taken.from_ns)
			g_array_insert_vals(left, i++,
					    &(struct time_slot){ had.from_ns, taken.from_ns }, 1);
		if (taken.until_ns < had.until_ns)
			g_array_insert_vals(left, i++,
					    &(struct time_slot){ taken.until_ns, had.until_ns }, 1);
	}
	return part->ns > before;
}

static void part_clear(void *part)
{
	g_clear_pointer(&((struct account_part *)part)->path, g_ptr_array_unref);
}

static void add_part(struct accounting *accounting, struct account_part part)
{
	if (part.ns > 0)
		g_array_append_val(accounting->account->parts, part);
	else
		part_clear(&part);
}

/* It is whole, which the stack of a wait may not be. */
static void add_recorded_wait(struct accounting *accounting)
{
	struct account *account = accounting->account;
	AUTO(recorded_stack)
	struct recorded_stack *stack = recorded_stack_read(account->session, account->thread);
	struct account_part part = { PART_WAITING, SOURCE_STACKS, .count = 1, .other_tid = -1 };
	g_autoptr(GArray) same = NULL;

	if (!recorded_stack_is_asleep(stack))
		return;
	claim(accounting->left, (struct time_slot){ stack->since_ns, stack->at_ns }, &part);
	/* The waits have it too, by other readings of the clock, unless it began after they end. */
	same = waits_read(account->session, account->thread, stack->at_ns, stack->at_ns);
	if (same->len && stack->since_ns <= account->session->reach[SOURCE_WAITS].until_ns)
		claim(accounting->left,
		      (struct time_slot){ g_array_index(same, struct wait, 0).from_ns,
					  g_array_index(same, struct wait, 0).until_ns },
		      &part);
	part.path = path_of_recorded(account->session, stack, accounting->outer);
	add_part(accounting, part);
}

static int compare_waits(const void *a, const void *b)
{
	return COMPARE(((const struct wait *)a)->frame, ((const struct wait *)b)->frame);
}

/* Waits at one place make one part. */
static void add_waits(struct accounting *accounting)
{
	struct account *account = accounting->account;
	g_autoptr(GArray) waits =
		waits_read(account->session, account->thread, account->from_ns, account->until_ns);
	const struct wait *all = (struct wait *)waits->data;

	g_array_sort(waits, compare_waits);
	for (unsigned first = 0, i = 0; first < waits->len; first = i) {
		struct account_part part = { PART_WAITING, SOURCE_WAITS, .other_tid = -1 };

		for (; i < waits->len && all[i].frame == all[first].frame; i++)
			if (claim(accounting->left,
				  (struct time_slot){ all[i].from_ns, all[i].until_ns }, &part))
				part.other_tid = !part.count++ || part.other_tid == all[i].waker_tid
							 ? all[i].waker_tid
							 : -1;
		part.path = path_of_frame(account->session, all[first].frame, accounting->outer);
		add_part(accounting, part);
	}
}

static int longest_successor(struct session *session, int cpu, struct time_slot absence)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT next_tid FROM (SELECT next_tid, lead(at_ns, 1, ?3) OVER (ORDER BY at_ns, rowid) - at_ns AS ns"
		" FROM switches WHERE cpu = ?1 AND at_ns >= ?2 AND at_ns < ?3) GROUP BY 1 ORDER BY sum(ns) DESC LIMIT 1",
		"ill", cpu, absence.from_ns, absence.until_ns);

	return session_next(session, query) ? sql_int(query, 0, -1) : -1;
}

/* Only where every CPU's switches are known, since the thread may have run on any. */
static void add_absences(struct accounting *accounting)
{
	struct account *account = accounting->account;
	g_autoptr(sqlite3_stmt) query = session_query(
		account->session,
		"SELECT cpu, at_ns, prev_tid = ?1 FROM switches WHERE ?1 IN (prev_tid, next_tid) AND at_ns <= ?2"
		" AND at_ns >= (SELECT max(first) FROM (SELECT max(from_ns) AS first FROM switch_spans GROUP BY cpu))"
		" UNION ALL SELECT NULL, ?2, 0 ORDER BY 2, 3",
		"il", account->thread->tid, account->until_ns);
	struct account_part part = { PART_OFF_CPU, N_SOURCE_KINDS, .other_tid = -1 };
	struct time_slot absence = { NO_TIME, 0 }, longest = { 0 };
	int64_t longest_ns = 0;
	int cpu = -1, longest_cpu = -1;

	while (session_next(account->session, query)) {
		const int64_t before = part.ns;

		absence.until_ns = sql_int64(query, 1, 0);
		if (!sql_int(query, 2, 0) && absence.from_ns != NO_TIME)
			part.count += claim(accounting->left, absence, &part);
		if (part.ns - before > longest_ns) {
			longest_ns = part.ns - before;
			longest = absence;
			longest_cpu = cpu;
		}
		absence.from_ns = sql_int(query, 2, 0) ? absence.until_ns : NO_TIME;
		cpu = sql_int(query, 0, -1);
	}
	if (part.ns)
		part.other_tid = longest_successor(account->session, longest_cpu, longest);
	if (part.ns && account->thread->calls && account->thread->from_ns != NO_TIME &&
	    account->thread->from_ns <= longest.from_ns && 2 * longest_ns > part.ns)
		part.path = path_in_trace(account->session, account->thread, longest.from_ns,
					  longest.until_ns, false, accounting->outer);
	add_part(accounting, part);
}

static void add_trace(struct accounting *accounting)
{
	struct account *account = accounting->account;
	const struct session_thread *thread = account->thread;
	g_autoptr(sqlite3_stmt) gaps = NULL;
	struct account_part part = { PART_TRACED, SOURCE_TRACE, .other_tid = -1 };
	int64_t from_ns = thread->from_ns;

	if (!(thread->sources & SOURCE_BIT(SOURCE_TRACE)) || from_ns == NO_TIME)
		return;
	gaps = session_query(
		account->session,
		"SELECT from_ns, coalesce(until_ns, ?2) FROM gaps WHERE thread_id = ?1 AND from_ns NOT NULL"
		" AND reason <> 'probe' ORDER BY from_ns",
		"ll", thread->id, thread->until_ns);
	while (session_next(account->session, gaps)) {
		claim(accounting->left, (struct time_slot){ from_ns, sql_int64(gaps, 0, 0) },
		      &part);
		from_ns = MAX(from_ns, sql_int64(gaps, 1, 0));
	}
	claim(accounting->left, (struct time_slot){ from_ns, thread->until_ns }, &part);
	if (part.ns)
		part.path = path_in_trace(account->session, thread, part.from_ns, part.until_ns,
					  true, accounting->outer);
	if (part.ns && !part.path)
		part.path = path_of_words("several functions");
	add_part(accounting, part);
}

struct function_tally {
	uint32_t function_id;
	unsigned samples, last_sample;
	unsigned as_outermost; /* the samples in which no caller of it is known */
};

static GHashTable *tally_functions(const struct accounting *accounting, const GArray *samples)
{
	GHashTable *tallies = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct session *session = accounting->account->session;

	for (unsigned i = 0; i < samples->len; i++) {
		struct function_tally *tally = NULL;

		for (uint32_t id = g_array_index(samples, struct sample, i).frame; id;
		     id = sample_frame(session, id)->parent) {
			const struct sample_frame *frame = sample_frame(session, id);
			void *key = GUINT_TO_POINTER(frame->function_id);

			if (accounting->outer &&
			    functions_hold(accounting->outer, frame->function_id))
				break;
			if (frame->kernel || frame_is_marker(session, id))
				continue;
			if (!(tally = g_hash_table_lookup(tallies, key)))
				g_hash_table_insert(tallies, key,
						    tally = g_new0(struct function_tally, 1));
			tally->function_id = frame->function_id;
			tally->samples += !tally->samples || tally->last_sample != i;
			tally->last_sample = i;
		}
		if (tally)
			tally->as_outermost++;
	}
	return tallies;
}

static int compare_tallies(const struct function_tally *a, const struct function_tally *b)
{
	if (a->samples != b->samples)
		return COMPARE(a->samples, b->samples);
	return COMPARE(a->as_outermost, b->as_outermost) ?: COMPARE(b->function_id, a->function_id);
}

/* The commonest of the functions that are outermost in a sample, or 0. A function that is only
 * ever called by those, such as memcpy, would lump its callers together.
 */
static uint32_t choose_function(const struct accounting *accounting, const GArray *samples)
{
	g_autoptr(GHashTable) tallies = tally_functions(accounting, samples);
	const struct function_tally *best = NULL, *tally;
	GHashTableIter iterator;

	g_hash_table_iter_init(&iterator, tallies);
	while (g_hash_table_iter_next(&iterator, NULL, (void **)&tally))
		if (tally->as_outermost && (!best || compare_tallies(tally, best) > 0))
			best = tally;
	return best ? best->function_id : 0;
}

/* Is @function_id on the stack of @frame, and called by the outer function if that is there too? */
static bool is_in_function(const struct accounting *accounting, uint32_t frame,
			   uint32_t function_id)
{
	struct session *session = accounting->account->session;

	for (; frame; frame = sample_frame(session, frame)->parent) {
		const uint32_t own = sample_frame(session, frame)->function_id;

		if (own == function_id)
			return true;
		if (accounting->outer && functions_hold(accounting->outer, own))
			break;
	}
	return false;
}

/* Move out those that are within the function, or all if that is 0. */
static GArray *take_samples(const struct accounting *accounting, GArray *samples,
			    uint32_t function_id)
{
	GArray *taken = g_array_new(false, false, sizeof(struct sample));
	struct sample *all = (struct sample *)samples->data;
	unsigned kept = 0;

	for (unsigned i = 0; i < samples->len; i++)
		if (!function_id || is_in_function(accounting, all[i].frame, function_id))
			g_array_append_val(taken, all[i]);
		else
			all[kept++] = all[i];
	g_array_set_size(samples, kept);
	return taken;
}

/* The path of what is left when no callee of the outer function has any. */
static GPtrArray *path_of_rest(const struct accounting *accounting, const GArray *samples)
{
	bool is_own = accounting->outer && !choose_function(accounting, samples);

	for (unsigned i = 0; is_own && i < samples->len; i++)
		is_own = frame_is_within(accounting->account->session,
					 g_array_index(samples, struct sample, i).frame,
					 accounting->outer);
	return path_of_words(is_own ? NULL : "other functions");
}

/* Stacks may be cut short, so they are grouped by a function that they share, not by their path. */
static void add_sampled_parts(struct accounting *accounting, GArray *samples, int64_t ns)
{
	struct session *session = accounting->account->session;

	for (unsigned parts = 1; samples->len; parts++) {
		const unsigned all = samples->len;
		const uint32_t common =
			parts < MAX_SAMPLED_PARTS ? choose_function(accounting, samples) : 0;
		g_autoptr(GArray) own = take_samples(accounting, samples, common);
		const struct sample *taken = (struct sample *)own->data;
		const struct account_part part = {
			PART_SAMPLED,
			SOURCE_SAMPLES,
			samples->len ? ns / all * own->len : ns,
			taken->at_ns,
			taken[own->len - 1].at_ns,
			own->len,
			common ? path_of_samples(session, own, common, accounting->outer, true)
			       : path_of_rest(accounting, own),
			-1,
		};

		ns -= part.ns;
		add_part(accounting, part);
	}
}

/* Are @samples about as many as @periods of running, in @turns on a CPU, would give? */
static bool are_enough(int64_t samples, int64_t periods, int64_t turns)
{
	const int64_t lacking = periods - samples - SLACK_PERIODS;

	return lacking < 0 || lacking * lacking < DEVIATIONS * DEVIATIONS * MIN(samples, turns - 1);
}

/* Each sample stands for one period, but together for no more than the time that is left. */
static void add_samples_and_unknown(struct accounting *accounting)
{
	struct account *account = accounting->account;
	g_autoptr(GArray) samples = samples_read(account->session, account->thread, NULL);
	struct sample *all = (struct sample *)samples->data;
	struct account_part unknown = { PART_UNKNOWN, N_SOURCE_KINDS, .other_tid = -1 };
	const unsigned turns = accounting->left->len;
	unsigned kept = 0;

	for (unsigned i = 0; account->session->sample_hz && i < samples->len; i++) {
		const unsigned index = find_interval(accounting->left, all[i].at_ns);

		if (!all[i].at_signal && index < accounting->left->len &&
		    interval_at(accounting->left, index)->from_ns <= all[i].at_ns)
			all[kept++] = all[i];
	}
	g_array_set_size(samples, kept);
	claim(accounting->left, (struct time_slot){ account->from_ns, account->until_ns },
	      &unknown);
	if (kept) {
		const int64_t period = sample_period(account->session);
		const int64_t ns =
			are_enough(kept, unknown.ns / period, turns) ? unknown.ns : kept * period;

		add_sampled_parts(accounting, samples, ns);
		unknown.ns -= ns;
	}
	add_part(accounting, unknown);
}

static int compare_parts(const void *a, const void *b)
{
	return COMPARE(((const struct account_part *)b)->ns, ((const struct account_part *)a)->ns);
}

struct account *account_new(struct session *session, const struct session_thread *thread,
			    int64_t from_ns, int64_t until_ns, const GArray *outer)
{
	struct account *account = g_new(struct account, 1);
	g_autoptr(GArray) left = g_array_new(false, false, sizeof(struct time_slot));
	struct accounting accounting = { account, outer, left };

	*account = (struct account){ session,
				     thread,
				     from_ns,
				     until_ns,
				     g_array_new(false, false, sizeof(struct account_part)),
				     outer != NULL };
	g_array_set_clear_func(account->parts, part_clear);
	if (from_ns < until_ns)
		g_array_append_vals(left, &(struct time_slot){ from_ns, until_ns }, 1);
	add_recorded_wait(&accounting);
	add_waits(&accounting);
	add_absences(&accounting);
	add_trace(&accounting);
	add_samples_and_unknown(&accounting);
	g_array_sort(account->parts, compare_parts);
	return account;
}

void account_free(struct account *account)
{
	if (!account)
		return;
	g_array_unref(account->parts);
	g_free(account);
}
