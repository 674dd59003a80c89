#include "daemon/capture/counters/counters.h"

#include <errno.h>
#include <string.h>

#include "common/base/sql_row.h"
#include "common/base/sysfs.h"
#include "common/perf/pmu_group.h"
#include "daemon/runtime/log.h"
#include "daemon/runtime/thread.h"

#define INTERVAL_NS (100 * NS_PER_MS)
#define INTERVALS 100
#define RETRY_NS NS_PER_S

/* One group on one CPU. */
struct post {
	int cpu;
	unsigned kind;
	const GPtrArray *events;
	struct pmu_group *group; /* NULL if it is not counting */
	unsigned first;		 /* its place among an interval's readings */
};

/* Counted by reference, and never changed once it is in the ring. */
struct interval {
	int64_t from_ns, until_ns;
	struct pmu_reading added[];
};

/* The ring as it was at a freeze, since saving may take longer than the ring lasts. Counted by
 * reference.
 */
struct counter_history {
	struct counters *counters;
	struct config *config;
	GArray *posts;
	GPtrArray *ring;
};

struct counters {
	struct thread *thread;
	struct timer tick;
	struct config *config;
	GArray *posts;
	unsigned n_readings;
	struct pmu_reading *totals;
	int64_t read_ns, retry_ns;
	GPtrArray *ring;
	bool paused, has_complained;
};

static struct post *post_at(const GArray *posts, unsigned index)
{
	return &g_array_index(posts, struct post, index);
}

static void close_post(void *post)
{
	g_clear_pointer(&((struct post *)post)->group, pmu_group_free);
}

/* ENODEV is a CPU that is offline. */
static void open_post(struct counters *counters, struct post *post)
{
	g_autoptr(GError) error = NULL;

	memset(&counters->totals[post->first], 0, post->events->len * sizeof(*counters->totals));
	post->group = pmu_group_open(post->events, post->kind,
				     (struct pmu_target){ -1, post->cpu, false }, &error);
	if (!error || error->code == ENODEV || counters->has_complained)
		return;
	log_message(LOG_WARNING, "CPU %d: %s", post->cpu, error->message);
	counters->has_complained = true;
}

/* The time of a CPU's events stops for good when it goes offline. */
static void read_post(struct counters *counters, struct post *post, struct pmu_reading *added)
{
	struct pmu_reading *totals = &counters->totals[post->first];
	bool has_stopped = false;

	if (!pmu_group_read(post->group, added)) {
		close_post(post);
		return;
	}
	for (unsigned i = 0; i < post->events->len; i++) {
		struct pmu_reading now = added[i];

		added[i] = pmu_reading_since(now, totals[i]);
		totals[i] = now;
		has_stopped |= now.enabled_ns && !added[i].enabled_ns;
	}
	if (has_stopped)
		close_post(post);
}

static void end_interval(struct counters *counters)
{
	struct interval *interval = g_atomic_rc_box_alloc0(
		sizeof(*interval) + counters->n_readings * sizeof(*interval->added));

	interval->from_ns = counters->read_ns;
	interval->until_ns = counters->read_ns = now_ns();
	for (unsigned i = 0; i < counters->posts->len; i++) {
		struct post *post = post_at(counters->posts, i);

		if (post->group)
			read_post(counters, post, &interval->added[post->first]);
	}
	if (counters->ring->len == INTERVALS)
		g_ptr_array_remove_index(counters->ring, 0);
	g_ptr_array_add(counters->ring, interval);
}

static void open_posts(struct counters *counters)
{
	for (unsigned i = 0; i < counters->posts->len; i++)
		if (!post_at(counters->posts, i)->group)
			open_post(counters, post_at(counters->posts, i));
	counters->retry_ns = now_ns() + RETRY_NS;
}

static bool is_counting(const struct counters *counters)
{
	return counters->posts->len && !counters->paused;
}

static void tick(void *context)
{
	struct counters *counters = context;

	if (!is_counting(counters))
		return;
	end_interval(counters);
	if (counters->read_ns >= counters->retry_ns)
		open_posts(counters);
	timer_set(&counters->tick, counters->read_ns + INTERVAL_NS);
}

static void restart(struct counters *counters)
{
	g_ptr_array_set_size(counters->ring, 0);
	for (unsigned i = 0; i < counters->posts->len; i++)
		close_post(post_at(counters->posts, i));
	if (!is_counting(counters))
		return;
	counters->read_ns = now_ns();
	open_posts(counters);
	timer_set(&counters->tick, counters->read_ns + INTERVAL_NS);
}

static unsigned kind_of(const struct pmu_catalog *catalog, int cpu)
{
	for (unsigned kind = 1; kind < catalog->n_kinds; kind++)
		if (cpu_in(cpu, &catalog->kinds[kind].cpus))
			return kind;
	return 0;
}

static void add_posts(struct counters *counters, const GPtrArray *events)
{
	const cpu_set_t present = cpus_in_state("/sys", "present");

	for (unsigned i = 0; i < events->len; i++)
		if (!pmu_event_code(events->pdata[i]))
			log_message(LOG_WARNING,
				    "this machine cannot count %s, so its values are NULL",
				    ((struct pmu_event *)events->pdata[i])->name);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		const struct post post = { cpu, kind_of(counters->config->counters.catalog, cpu),
					   events, NULL, counters->n_readings };

		if (!cpu_in(cpu, &present))
			continue;
		g_array_append_val(counters->posts, post);
		counters->n_readings += events->len;
	}
}

/* What a call carries to the thread. */
struct counters_request {
	struct counters *counters;
	struct config *config;
};

static void configure(void *context)
{
	const struct counters_request *request = context;
	const struct counters_config *wanted = &request->config->counters;
	struct counters *counters = request->counters;

	if (g_strcmp0(wanted->fingerprint,
		      counters->config ? counters->config->counters.fingerprint : NULL) == 0)
		return;
	g_array_set_size(counters->posts, 0);
	config_free(counters->config);
	counters->config = config_ref(request->config);
	counters->n_readings = 0;
	counters->has_complained = false;
	for (unsigned i = 0; i < wanted->groups->len; i++)
		add_posts(counters, wanted->groups->pdata[i]);
	counters->totals = g_renew(struct pmu_reading, counters->totals, counters->n_readings);
	restart(counters);
}

void counters_configure(struct counters *counters, struct config *config)
{
	thread_call(counters->thread, configure,
		    &(struct counters_request){ counters, .config = config });
}

static void pause_counting(void *counters)
{
	((struct counters *)counters)->paused = true;
	restart(counters);
}

static void resume_counting(void *context)
{
	struct counters *counters = context;

	if (!counters->paused)
		return;
	counters->paused = false;
	restart(counters);
}

void counters_set_paused(struct counters *counters, bool paused)
{
	thread_run(counters->thread, paused ? pause_counting : resume_counting, NULL, counters);
}

static void *share_interval(const void *interval, UNUSED void *context)
{
	return g_atomic_rc_box_acquire((void *)interval);
}

static void history_clear(void *data)
{
	struct counter_history *history = data;

	g_ptr_array_unref(history->ring);
	g_array_unref(history->posts);
	config_free(history->config);
}

void counter_history_free(struct counter_history *history)
{
	if (history)
		g_atomic_rc_box_release_full(history, history_clear);
}

static void freeze(void *context)
{
	struct counter_history *history = context;
	struct counters *counters = history->counters;

	tick(counters);
	history->config = counters->config ? config_ref(counters->config) : NULL;
	history->posts = g_array_new(false, false, sizeof(struct post));
	g_array_append_vals(history->posts, counters->posts->data, counters->posts->len);
	history->ring = g_ptr_array_copy(counters->ring, share_interval, NULL);
	counter_history_free(history);
}

struct counter_history *counters_freeze(struct counters *counters)
{
	struct counter_history *history = g_atomic_rc_box_new0(struct counter_history);

	history->counters = counters;
	thread_run(counters->thread, freeze, NULL, g_atomic_rc_box_acquire(history));
	return history;
}

/* Jobs run in order, so after this one every earlier freeze is complete. */
static void await_freezes(UNUSED void *context)
{
}

static bool write_post(struct sql_table *table, const struct post *post,
		       const struct interval *interval, int64_t offset_ns, GError **error)
{
	for (unsigned i = 0; i < post->events->len; i++) {
		const struct pmu_reading *added = &interval->added[post->first + i];

		if (!sql_table_add(
			    table, error, column_int("cpu", post->cpu),
			    column_text("name", ((struct pmu_event *)post->events->pdata[i])->name),
			    column_int("from_ns", interval->from_ns + offset_ns),
			    column_int("until_ns", interval->until_ns + offset_ns),
			    column_int_if("count", added->running_ns, (int64_t)added->count),
			    column_unsigned("enabled_ns", added->enabled_ns),
			    column_unsigned("running_ns", added->running_ns)))
			return false;
	}
	return true;
}

bool counters_write(const struct counter_history *history, sqlite3 *raw, int64_t offset_ns,
		    GError **error)
{
	AUTO_TABLE struct sql_table table = { .db = raw, .name = "counters" };
	bool written = true;

	thread_call(history->counters->thread, await_freezes, NULL);
	for (unsigned i = 0; i < history->ring->len; i++)
		for (unsigned k = 0; written && k < history->posts->len; k++)
			written = write_post(&table, post_at(history->posts, k),
					     history->ring->pdata[i], offset_ns, error);
	return written;
}

static void watch_tick(void *context)
{
	struct counters *counters = context;

	watch_start(&counters->tick.watch, counters->thread);
}

struct counters *counters_new(GError **error)
{
	struct counters *counters = g_new0(struct counters, 1);

	counters->posts = g_array_new(false, false, sizeof(struct post));
	g_array_set_clear_func(counters->posts, close_post);
	counters->ring = g_ptr_array_new_with_free_func(g_atomic_rc_box_release);
	counters->thread = thread_new("counters", error);
	if (!counters->thread || !timer_open(&counters->tick, tick, counters, error)) {
		counters_free(counters);
		return NULL;
	}
	thread_run(counters->thread, watch_tick, NULL, counters);
	return counters;
}

void counters_free(struct counters *counters)
{
	if (!counters)
		return;
	thread_free(counters->thread);
	counters->tick.watch.thread = NULL;
	timer_close(&counters->tick);
	g_array_unref(counters->posts);
	g_ptr_array_unref(counters->ring);
	g_free(counters->totals);
	config_free(counters->config);
	g_free(counters);
}
