/* First the evidence gives each process one span of time, and with samples a set of addresses. Then
 * the log is replayed: a process needs what it has mapped as its span begins, and what it maps
 * until that ends. It costs O(n log n) in the evidence, the log and the mappings of those that ran.
 */
#include "daemon/images/needs.h"

#include <string.h>
#include <zstd.h>

#include "common/perf/stack_format.h"
#include "common/perf/wait_format.h"
#include "common/store/raw.h"
#include "daemon/tracker/switches.h"

#define KEY(pid) GINT_TO_POINTER(pid)

/* Runs, switches and changes are dated by different readings of the clock. */
#define SLACK_NS (10 * NS_PER_MS)
#define PAGE (4 * KIB)

struct needed_period {
	int64_t from_ns, until_ns;
};

#define NO_SPAN ((struct needed_period){ TIME_MAX, TIME_MIN })

struct runner {
	struct needed_period span;
	GHashTable *page_set; /* NULL unless it has samples or stacks */
	GArray *pages;	      /* the same, in order */
	bool was_traced;
};

struct needs {
	GHashTable *images;   /* to struct need */
	GHashTable *jit_pids; /* a set */

	/* While it is worked out. */
	GHashTable *runners;	      /* by pid */
	struct needed_period unknown; /* in which any process may have been traced */
	struct state *state;
	GHashTable *begun; /* the processes whose span has begun */
};

static void widen(struct needed_period *span, int64_t from_ns, int64_t until_ns)
{
	span->from_ns = MIN(span->from_ns, MAX(from_ns, TIME_MIN + SLACK_NS) - SLACK_NS);
	span->until_ns = MAX(span->until_ns, time_add(until_ns, SLACK_NS));
}

static void runner_free(void *data)
{
	struct runner *runner = data;

	g_clear_pointer(&runner->page_set, g_hash_table_unref);
	g_clear_pointer(&runner->pages, g_array_unref);
	g_free(runner);
}

static struct runner *add_run(struct needs *needs, int pid, int64_t from_ns, int64_t until_ns)
{
	struct runner *runner = g_hash_table_lookup(needs->runners, KEY(pid));

	if (!runner) {
		runner = g_new(struct runner, 1);
		*runner = (struct runner){ .span = NO_SPAN };
		g_hash_table_insert(needs->runners, KEY(pid), runner);
	}
	widen(&runner->span, from_ns, until_ns);
	return runner;
}

static void add_page(struct runner *runner, uint64_t address)
{
	uint64_t page = (address & USER_ADDRESS_MASK) / PAGE;

	if (g_hash_table_add(runner->page_set, GSIZE_TO_POINTER(page)))
		g_array_append_val(runner->pages, page);
}

/* Any word of the stack may turn out to be a return address. */
static void add_words(struct needs *needs, int pid, int64_t at_ns, const uint64_t *words,
		      size_t count)
{
	struct runner *runner = add_run(needs, pid, at_ns, at_ns);

	if (!runner->pages) {
		runner->page_set = g_hash_table_new(NULL, NULL);
		runner->pages = g_array_new(false, false, sizeof(uint64_t));
	}
	for (size_t i = 0; i < count; i++)
		if (words[i])
			add_page(runner, words[i]);
}

static void add_sample(struct needs *needs, const struct stored_sample *sample)
{
	add_words(needs, sample->pid, sample->at_ns, &sample->lr, 1);
	add_words(needs, sample->pid, sample->at_ns,
		  (const uint64_t *)(sample + 1) + sample->kernel_frames,
		  (size_t)sample->user_frames + sample->stack_words);
}

static int compare_pages(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void sort_pages(UNUSED void *pid, void *runner, UNUSED void *context)
{
	GArray *pages = ((struct runner *)runner)->pages;

	if (pages)
		g_array_sort(pages, compare_pages);
}

static bool read_samples(struct needs *needs, sqlite3 *raw, GError **error)
{
	g_autoptr(sqlite3_stmt) chunks = sql_query(
		raw, error,
		"SELECT data, 0 FROM sample_chunks UNION ALL SELECT data, ? FROM wait_chunks", "l",
		(int64_t)WAIT_PREFIX_SIZE);
	g_autofree uint8_t *bytes = g_malloc(RAW_CHUNK_SIZE);

	while (chunks && sql_next(chunks)) {
		const void *packed = sqlite3_column_blob(chunks, 0);
		const size_t prefix = (size_t)sql_int64(chunks, 1, 0);
		size_t size = ZSTD_decompress(bytes, RAW_CHUNK_SIZE, packed,
					      (size_t)sqlite3_column_bytes(chunks, 0));

		if (ZSTD_isError(size))
			return fail(error, "cannot read the samples: %s", ZSTD_getErrorName(size));
		for (size_t at = prefix; at < size;
		     at += prefix + stored_sample_size((const void *)(bytes + at)))
			add_sample(needs, (const void *)(bytes + at));
	}
	return chunks && sql_done(chunks, error);
}

static bool read_stack_registers(struct needs *needs, sqlite3 *raw, GError **error)
{
	g_autoptr(sqlite3_stmt) threads = sql_query(
		raw, error,
		"SELECT pid, at_ns, pc, registers FROM stack_threads WHERE missing IS NULL", "");

	while (threads && sql_next(threads)) {
		uint64_t words[1 + STACK_REGISTERS] = { (uint64_t)sql_int64(threads, 2, 0) };

		memcpy(words + 1, sqlite3_column_blob(threads, 3),
		       STACK_REGISTERS * sizeof(*words));
		add_words(needs, sql_int(threads, 0, -1), sql_int64(threads, 1, 0), words,
			  G_N_ELEMENTS(words));
	}
	return threads && sql_done(threads, error);
}

static bool read_stack_words(struct needs *needs, sqlite3 *raw, GError **error)
{
	g_autoptr(sqlite3_stmt) parts = sql_query(
		raw, error,
		"SELECT pid, at_ns, words FROM stack_words JOIN stack_threads USING (tid)", "");
	g_autofree uint64_t *words = g_malloc(STACK_MAX_SIZE);

	while (parts && sql_next(parts)) {
		const void *packed = sqlite3_column_blob(parts, 2);
		size_t size = ZSTD_decompress(words, STACK_MAX_SIZE, packed,
					      (size_t)sqlite3_column_bytes(parts, 2));

		if (ZSTD_isError(size))
			return fail(error, "cannot read the stacks: %s", ZSTD_getErrorName(size));
		add_words(needs, sql_int(parts, 0, -1), sql_int64(parts, 1, 0), words,
			  size / sizeof(*words));
	}
	return parts && sql_done(parts, error);
}

struct traced_cpu {
	struct needs *needs;
	struct needed_period span;
};

static void add_turn(void *context, int pid, int64_t from_ns, int64_t until_ns)
{
	const struct traced_cpu *cpu = context;

	from_ns = MAX(from_ns, cpu->span.from_ns);
	until_ns = MIN(until_ns, cpu->span.until_ns);
	if (from_ns > until_ns)
		return;
	if (pid < 0)
		widen(&cpu->needs->unknown, from_ns, until_ns);
	else
		add_run(cpu->needs, pid, from_ns, until_ns)->was_traced = true;
}

static bool read_runs(struct needs *needs, const GPtrArray *switches, sqlite3 *raw, GError **error)
{
	g_autoptr(GHashTable) by_cpu = g_hash_table_new(NULL, NULL);
	g_autoptr(sqlite3_stmt) cpus =
		sql_query(raw, error,
			  "SELECT cpu, first, last FROM (SELECT buffer, cpu FROM units"
			  " UNION ALL SELECT buffer, cpu FROM spe_units) JOIN (SELECT buffer,"
			  " min(coalesce(from_ns, ?)) AS first, max(coalesce(until_ns, ?)) AS last"
			  " FROM runs WHERE size GROUP BY buffer) USING (buffer)",
			  "ll", TIME_MIN, TIME_MAX);

	for (unsigned i = 0; i < switches->len; i++)
		g_hash_table_insert(by_cpu, KEY(((struct switch_copy *)switches->pdata[i])->cpu),
				    switches->pdata[i]);
	while (cpus && sql_next(cpus)) {
		const struct switch_copy *copy =
			g_hash_table_lookup(by_cpu, KEY(sql_int(cpus, 0, -1)));
		struct traced_cpu cpu = { needs, NO_SPAN };

		widen(&cpu.span, sql_int64(cpus, 1, TIME_MIN), sql_int64(cpus, 2, TIME_MAX));
		if (copy)
			switch_copy_list_turns(copy, add_turn, &cpu);
		else
			add_turn(&cpu, -1, TIME_MIN, TIME_MAX);
	}
	return cpus && sql_done(cpus, error);
}

static struct needed_period span_of(const struct needs *needs, int pid)
{
	const struct runner *runner = g_hash_table_lookup(needs->runners, KEY(pid));

	return runner ? (struct needed_period){ MIN(runner->span.from_ns, needs->unknown.from_ns),
						MAX(runner->span.until_ns,
						    needs->unknown.until_ns) }
		      : needs->unknown;
}

/* A return address may lie just past the end. */
static bool has_address_in(const GArray *pages, const struct mapping *mapping)
{
	unsigned low = 0, high = pages->len;

	while (low < high) {
		unsigned middle = (low + high) / 2;

		if (g_array_index(pages, uint64_t, middle) < mapping->start / PAGE)
			low = middle + 1;
		else
			high = middle;
	}
	return low < pages->len && g_array_index(pages, uint64_t, low) <= mapping->end / PAGE;
}

/* A child runs the code that it inherited from the bytes that were read in its parent. */
static void need_jit(struct needs *needs, const struct process *process,
		     const struct mapping *mapping)
{
	unsigned steps = g_hash_table_size(needs->state->processes);

	while (process && steps--) {
		g_hash_table_add(needs->jit_pids, KEY(process->pid));
		process = process->forked && mapping->since_ns <= process->began_ns
				  ? state_process(needs->state, process->parent_pid)
				  : NULL;
	}
}

static void need_mapping(struct needs *needs, const struct process *process,
			 const struct mapping *mapping)
{
	const struct runner *runner = g_hash_table_lookup(needs->runners, KEY(process->pid));
	const struct need need = { image_sighting_in(mapping, process),
				   runner ? runner->span.until_ns : TIME_MIN };
	const struct need *known = g_hash_table_lookup(needs->images, mapping->image);

	if (image_of(mapping)->kind == KIND_ANONYMOUS)
		need_jit(needs, process, mapping);
	if (runner && runner->pages && !runner->was_traced &&
	    needs->unknown.from_ns > needs->unknown.until_ns &&
	    !has_address_in(runner->pages, mapping))
		return;
	if (!known || known->ran_ns < need.ran_ns)
		g_hash_table_insert(needs->images, mapping->image, g_memdup2(&need, sizeof(need)));
}

static void need_space(struct needs *needs, const struct process *process)
{
	SPACE_FOR_EACH(mapping, process->now.maps)
		need_mapping(needs, process, mapping);
}

/* @process has been as it is until @at_ns. */
static void begin_if_due(struct needs *needs, const struct process *process, int64_t at_ns)
{
	const struct needed_period span = process ? span_of(needs, process->pid) : NO_SPAN;

	if (span.from_ns <= span.until_ns && span.from_ns <= MIN(at_ns, process->exit_ns) &&
	    process->began_ns <= span.until_ns && g_hash_table_add(needs->begun, (void *)process))
		need_space(needs, process);
}

static bool take_change(void *context, const struct change *change, struct image_handle *image,
			GError **error UNUSED)
{
	struct needs *needs = context;
	const struct needed_period span = span_of(needs, change->pid);
	const int64_t since_ns = change->backdated ? change->since_ns : change->at_ns;
	const struct process *process;

	begin_if_due(needs, state_process(needs->state, change->pid), change->at_ns);
	state_apply(needs->state, change, image);
	process = state_process(needs->state, change->pid);
	if (process && image && change->at_ns >= span.from_ns && since_ns <= span.until_ns)
		need_mapping(needs, process,
			     &(struct mapping){ change->start, change->end, change->offset, image,
						change->since_ns ?: change->at_ns });
	return true;
}

static void begin_at_end(UNUSED void *pid, void *process, void *needs)
{
	begin_if_due(needs, process, TIME_MAX);
}

struct needs *needs_find(const struct log_view *log, const GPtrArray *switches, sqlite3 *raw,
			 GError **error)
{
	AUTO(needs) struct needs *needs = g_new(struct needs, 1);
	g_autoptr(GHashTable) runners = g_hash_table_new_full(NULL, NULL, NULL, runner_free);
	g_autoptr(GHashTable) begun = g_hash_table_new(NULL, NULL);
	AUTO(state) struct state *state = state_copy(log->base);

	*needs = (struct needs){ g_hash_table_new_full(NULL, NULL, NULL, g_free),
				 g_hash_table_new(NULL, NULL),
				 runners,
				 NO_SPAN,
				 state,
				 begun };
	if (!read_samples(needs, raw, error) || !read_stack_registers(needs, raw, error) ||
	    !read_stack_words(needs, raw, error) || !read_runs(needs, switches, raw, error))
		return NULL;
	g_hash_table_foreach(runners, sort_pages, NULL);
	log_view_replay(log, take_change, needs, NULL);
	g_hash_table_foreach(state->processes, begin_at_end, needs);
	return g_steal_pointer(&needs);
}

void needs_free(struct needs *needs)
{
	if (!needs)
		return;
	g_hash_table_unref(needs->images);
	g_hash_table_unref(needs->jit_pids);
	g_free(needs);
}

const struct need *needs_of_image(const struct needs *needs, const struct tracked_image *image)
{
	return needs ? g_hash_table_lookup(needs->images, image) : NULL;
}

bool needs_jit_of(const struct needs *needs, int pid)
{
	return !needs || g_hash_table_contains(needs->jit_pids, KEY(pid));
}
