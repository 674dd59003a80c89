/* A stretch is one wait, or successive samples that all have one function on their stacks. Nothing
 * tells a stall from waiting for work, so the longest and the latest are listed with their times.
 */
#include "client/views/stretches.h"

#include <stdlib.h>

#include "client/support/shared_path.h"
#include "client/support/view.h"
#include "client/views/account_text.h"
#include "client/views/stall.h"
#include "common/session/samples.h"
#include "common/session/thread_rank.h"

#define LEAST_NS (30 * NS_PER_MS)
#define LEAST_SAMPLES 3
/* A thread that is preempted goes unsampled for a while, and is still in the same call. */
#define MAX_PERIODS_BETWEEN 10
/* In per cent of a stretch's samples: a callee that has this many speaks for its callers. */
#define CALLEE_SHARE 80
#define MAX_ROWS 6
#define LATEST_ROWS 2
#define MAX_NAMES 8

/* The longest of those at one place, in any thread: a pool of idle threads takes one row. */
struct long_stretch {
	const struct session_thread *thread;
	int64_t from_ns, until_ns;
	uint32_t frame;
	unsigned samples; /* 0 for a wait */
	int waker_tid;
	unsigned count; /* of long ones at this place */
};

/* A function that successive samples have had so far. */
struct open_run {
	uint32_t function_id, frame;
	unsigned first, last;
};

struct run_finder {
	struct session *session;
	const struct session_thread *thread;
	const struct sample *samples;
	GArray *open, *closed; /* of struct open_run */
};

static int64_t length_of(const struct long_stretch *stretch)
{
	return time_between(stretch->from_ns, stretch->until_ns);
}

static struct long_stretch *stretch_at(const GArray *stretches, unsigned index)
{
	return &g_array_index(stretches, struct long_stretch, index);
}

/* @places holds the longest at each place so far. */
static void add_stretch(GHashTable *places, struct long_stretch new)
{
	void *place = GSIZE_TO_POINTER(2 * (size_t) new.frame + !new.samples);
	struct long_stretch *known;

	if (length_of(&new) < LEAST_NS)
		return;
	if (!(known = g_hash_table_lookup(places, place)))
		g_hash_table_insert(places, place, known = g_new0(struct long_stretch, 1));
	new.count = ++known->count;
	if (length_of(&new) >= length_of(known))
		*known = new;
}

static struct open_run *run_at(const GArray *runs, unsigned index)
{
	return &g_array_index(runs, struct open_run, index);
}

static unsigned samples_in(const struct open_run *run)
{
	return run->last - run->first + 1;
}

/* Callees are closed first, so one that speaks for @run is among the last that were closed. */
static void close_run(struct run_finder *finder, const struct open_run *run)
{
	if (samples_in(run) < LEAST_SAMPLES)
		return;
	for (unsigned i = finder->closed->len;
	     i-- > 0 && run_at(finder->closed, i)->last >= run->first;)
		if (run_at(finder->closed, i)->first >= run->first &&
		    100 * samples_in(run_at(finder->closed, i)) >= CALLEE_SHARE * samples_in(run))
			return;
	g_array_append_vals(finder->closed, run, 1);
}

/* Close those that sample @index does not go on with, the innermost first. */
static void close_runs(struct run_finder *finder, unsigned index)
{
	for (unsigned i = finder->open->len; i-- > 0;)
		if (run_at(finder->open, i)->last != index) {
			close_run(finder, run_at(finder->open, i));
			g_array_remove_index(finder->open, i);
		}
}

/* Its index, or UINT_MAX. Callers stand before their callees, so the search goes back from @near.
 */
static unsigned find_run(const GArray *open, uint32_t function_id, unsigned near)
{
	for (unsigned step = 1; step <= open->len; step++) {
		const unsigned i = (near + open->len - step) % open->len;

		if (run_at(open, i)->function_id == function_id)
			return i;
	}
	return UINT_MAX;
}

static void extend_runs(struct run_finder *finder, unsigned index)
{
	const unsigned known = finder->open->len;
	unsigned callee = known;

	for (uint32_t id = finder->samples[index].frame; id;
	     id = sample_frame(finder->session, id)->parent) {
		const struct sample_frame *frame = sample_frame(finder->session, id);
		const struct open_run new = { frame->function_id, id, index, index };
		unsigned i;

		if (frame->kernel || frame_is_marker(finder->session, id))
			continue;
		i = find_run(finder->open, frame->function_id, callee);
		if (i == UINT_MAX) {
			g_array_insert_val(finder->open, known, new);
		} else {
			run_at(finder->open, i)->last = index;
			callee = i;
		}
	}
}

static void add_thread(GHashTable *places, struct session *session,
		       const struct session_thread *thread)
{
	g_autoptr(GArray) waits = waits_read(session, thread, TIME_MIN, 0);
	g_autoptr(GArray) samples =
		samples_read(session, thread, &(struct filter){ .since_ns = TIME_MIN });
	g_autoptr(GArray) open = g_array_new(false, false, sizeof(struct open_run));
	g_autoptr(GArray) closed = g_array_new(false, false, sizeof(struct open_run));
	struct run_finder finder = { session, thread, (struct sample *)samples->data, open,
				     closed };
	const struct wait *wait = (struct wait *)waits->data;
	unsigned next_wait = 0;

	for (unsigned i = 0; session->sample_hz && i < samples->len; i++) {
		const int64_t at_ns = finder.samples[i].at_ns;
		bool breaks = i && time_between(finder.samples[i - 1].at_ns, at_ns) >
					   MAX_PERIODS_BETWEEN * sample_period(session);

		for (; next_wait < waits->len && wait[next_wait].from_ns < at_ns; next_wait++)
			breaks = true;
		if (breaks)
			close_runs(&finder, i);
		extend_runs(&finder, i);
		close_runs(&finder, i);
	}
	close_runs(&finder, UINT_MAX);
	for (unsigned i = 0; i < closed->len; i++) {
		const struct open_run *run = run_at(closed, i);

		add_stretch(places,
			    (struct long_stretch){ thread, finder.samples[run->first].at_ns,
						   finder.samples[run->last].at_ns, run->frame,
						   samples_in(run), .waker_tid = -1 });
	}
	for (unsigned i = 0; i < waits->len; i++)
		add_stretch(places, (struct long_stretch){ thread, wait[i].from_ns,
							   MIN(wait[i].until_ns, 0), wait[i].frame,
							   .waker_tid = wait[i].waker_tid });
}

static int compare_by_length(const void *a, const void *b)
{
	return COMPARE(length_of(b), length_of(a));
}

static int compare_by_end(const void *a, const void *b)
{
	return COMPARE(((const struct long_stretch *)b)->until_ns,
		       ((const struct long_stretch *)a)->until_ns)
		       ?: compare_by_length(b, a);
}

/* The latest few, and the longest of the rest; the latest first. */
static GArray *find_stretches(struct session *session)
{
	GArray *stretches = g_array_new(false, false, sizeof(struct long_stretch));
	const GArray *threads = session_threads(session);
	g_autoptr(GHashTable) places = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	GHashTableIter iterator;
	void *longest;

	for (unsigned i = 0; i < threads->len; i++)
		if (thread_is_subject(session, &g_array_index(threads, struct session_thread, i)))
			add_thread(places, session,
				   &g_array_index(threads, struct session_thread, i));
	g_hash_table_iter_init(&iterator, places);
	while (g_hash_table_iter_next(&iterator, NULL, &longest))
		g_array_append_vals(stretches, longest, 1);
	g_array_sort(stretches, compare_by_end);
	if (stretches->len > MAX_ROWS) {
		qsort(stretch_at(stretches, LATEST_ROWS), stretches->len - LATEST_ROWS,
		      sizeof(struct long_stretch), compare_by_length);
		g_array_set_size(stretches, MAX_ROWS);
		g_array_sort(stretches, compare_by_end);
	}
	return stretches;
}

static GPtrArray *path_of_stretch(struct session *session, const struct long_stretch *stretch)
{
	const struct filter window = { .since_ns = stretch->from_ns,
				       .until_ns = stretch->until_ns };
	g_autoptr(GArray) samples = NULL;

	if (!stretch->samples)
		return path_of_frame(session, stretch->frame, NULL);
	samples = samples_read(session, stretch->thread, &window);
	return path_of_samples(session, samples, sample_frame(session, stretch->frame)->function_id,
			       NULL, false);
}

/* A thread that naps or is preempted all the time has far fewer samples than periods. */
static char *describe_sparseness(struct session *session, const struct long_stretch *stretch)
{
	const int64_t sampled_ns = stretch->samples ? stretch->samples * sample_period(session) : 0;

	if (!sampled_ns || sampled_ns >= length_of(stretch) / 2)
		return NULL;
	return g_strdup_printf("on and off, for about %s, ", format_duration(sampled_ns).text);
}

static char *describe_stretch(struct session *session, const struct long_stretch *stretch)
{
	g_autoptr(GPtrArray) path = path_of_stretch(session, stretch);
	g_autofree char *where = path_describe(path, MAX_NAMES, 0);
	g_autofree char *waker = stretch->waker_tid > 0 ? tid_describe(session, stretch->waker_tid,
								       stretch->until_ns)
							: NULL;
	g_autofree char *sparse = describe_sparseness(session, stretch);

	return g_strconcat(sparse ?: "", stretch->samples ? "running" : "waiting", " in ", where,
			   waker ? ", woken by " : "", waker, NULL);
}

static void print_stretches(struct session *session, const GArray *stretches)
{
	AUTO(table)
	struct table *table = table_with_columns(">FROM|>UNTIL|>FOR|>TID|RESTS ON|WHERE");

	say(STYLE_BOLD, "\nLong stretches before the trigger, the latest first\n");
	for (unsigned i = 0; i < stretches->len; i++) {
		const struct long_stretch *stretch = stretch_at(stretches, i);
		g_autofree char *text = describe_stretch(session, stretch);

		table_row(table, STYLE_PLAIN);
		table_text(table, format_time(stretch->from_ns).text);
		table_text(table, format_time(stretch->until_ns).text);
		table_text(table, format_duration(length_of(stretch)).text);
		table_id(table, stretch->thread->tid);
		if (stretch->samples)
			table_cell(table, "%s samples", format_count(stretch->samples).text);
		else
			table_text(table, "1 wait");
		if (stretch->count > 1)
			table_cell(table, "%s  (the longest of %s)", text,
				   format_count(stretch->count).text);
		else
			table_text(table, text);
	}
}

static void stretch_to_json(json_object *row, struct session *session,
			    const struct long_stretch *stretch)
{
	g_autoptr(GPtrArray) path = path_of_stretch(session, stretch);

	thread_to_json(row, stretch->thread);
	json_set_text(row, "rests_on",
		      source_kind_name(stretch->samples ? SOURCE_SAMPLES : SOURCE_WAITS));
	json_set_time(row, "from_ns", stretch->from_ns);
	json_set_time(row, "until_ns", stretch->until_ns);
	json_set_id(row, "samples", stretch->samples ? (int64_t)stretch->samples : -1);
	json_set_id(row, "waker_tid", stretch->waker_tid);
	json_set_count(row, "count", stretch->count);
	path_to_json(row, path);
}

static void show_stall_of(struct session *session, const GArray *stretches, json_object *json)
{
	for (unsigned i = 0; i < stretches->len; i++) {
		const struct long_stretch *stretch = stretch_at(stretches, i);

		if (stretch->samples &&
		    show_stall(session, stretch->thread, stretch->from_ns, stretch->until_ns, json))
			break;
	}
}

bool show_stretches(struct session *session, json_object *json)
{
	g_autoptr(GArray) stretches = find_stretches(session);
	json_object *rows = json ? json_set_array(json, "stretches") : NULL;

	for (unsigned i = 0; rows && i < stretches->len; i++)
		stretch_to_json(json_append_object(rows), session, stretch_at(stretches, i));
	if (!rows && stretches->len)
		print_stretches(session, stretches);
	show_stall_of(session, stretches, json);
	return stretches->len;
}
