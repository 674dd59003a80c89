#include "client/views/distribution.h"

#include <string.h>

#define RADIX_BITS 11
#define BAR_WIDTH 40

static const struct {
	const char *name;
	unsigned permille;
} percentiles[] = { { "min", 0 },   { "p50", 500 },   { "p90", 900 },
		    { "p99", 990 }, { "p99.9", 999 }, { "max", 1000 } };

static struct timed_call *samples_of(const GArray *samples)
{
	return (struct timed_call *)samples->data;
}

/* By radix, as a comparison sort of a million calls would take longer than reading them. */
static void sort_samples(GArray *samples)
{
	g_autofree struct timed_call *spare = g_new(struct timed_call, samples->len);
	struct timed_call *from = samples_of(samples), *to = spare, *swap;
	const uint64_t mask = (1 << RADIX_BITS) - 1;
	uint64_t bits = 0;

	for (unsigned i = 0; i < samples->len; i++)
		bits |= from[i].value;
	for (unsigned shift = 0; shift < 64 && bits >> shift; shift += RADIX_BITS) {
		unsigned starts[(1 << RADIX_BITS) + 1] = { 0 };

		for (unsigned i = 0; i < samples->len; i++)
			starts[(from[i].value >> shift & mask) + 1]++;
		for (unsigned digit = 0; digit < mask; digit++)
			starts[digit + 1] += starts[digit];
		for (unsigned i = 0; i < samples->len; i++)
			to[starts[from[i].value >> shift & mask]++] = from[i];
		swap = from;
		from = to;
		to = swap;
	}
	if (samples->len && from == spare)
		memcpy(samples->data, spare, samples->len * sizeof(*spare));
}

static void read_thread(struct distribution *distribution, const struct view *view,
			const struct session_thread *thread, int64_t *number)
{
	struct call_query query = call_query_thread(thread);
	const struct filter *filter = view->filter;
	const bool windowed = filter_has_window(filter);
	AUTO_CURSOR struct call_cursor cursor = { 0 };
	const struct call *call;

	query.functions = filter->functions;
	cursor = call_cursor_open(view->session, query);
	while ((call = call_cursor_next(&cursor))) {
		struct timed_call sample = { call->instructions, cursor.id,
					     call_was_entered(call) ? (*number)++ : -1 };
		bool whole = call_is_whole(call);

		if ((filter->cpus && !filter_takes_cpu(filter, call->cpu)) ||
		    (windowed &&
		     (call->start_ns > filter->until_ns || call_end(call) < filter->since_ns)))
			continue;
		if (call->flags & (CALL_SUSPENDED | CALL_RESUMED)) {
			distribution->parked += !(call->flags & CALL_RESUMED);
			distribution->resumed += !!(call->flags & CALL_RESUMED);
			continue;
		}
		if (distribution->by_time) {
			sample.value = (uint64_t)MAX(call_duration(call), 0);
			whole &= call->start_ns != NO_TIME;
		}
		g_array_append_val(whole ? distribution->whole : distribution->partial, sample);
	}
}

/* A probe's gap is one instruction, and hides no call. */
static uint64_t count_gaps(const struct view *view, const struct session_thread *thread)
{
	g_autoptr(sqlite3_stmt) query =
		session_query(view->session,
			      "SELECT count(*) FROM gaps WHERE thread_id = ? AND reason <> 'probe'",
			      "l", thread->id);

	return session_next(view->session, query) ? (uint64_t)sql_int64(query, 0, 0) : 0;
}

static int compare_thread_ids(const void *a, const void *b)
{
	const struct session_thread *x = *(void *const *)a, *y = *(void *const *)b;

	return (x->id > y->id) - (x->id < y->id);
}

struct distribution *distribution_read(const struct view *view, bool by_time)
{
	struct distribution *distribution = g_new0(struct distribution, 1);
	g_autoptr(GPtrArray) threads = g_ptr_array_copy(view->threads, NULL, NULL);
	int64_t number = 0;

	distribution->by_time = by_time;
	distribution->whole = g_array_new(false, false, sizeof(struct timed_call));
	distribution->partial = g_array_new(false, false, sizeof(struct timed_call));
	g_ptr_array_sort(threads, compare_thread_ids);
	for (unsigned i = 0; i < threads->len; i++) {
		read_thread(distribution, view, threads->pdata[i], &number);
		distribution->gaps += count_gaps(view, threads->pdata[i]);
	}
	sort_samples(distribution->whole);
	sort_samples(distribution->partial);
	return distribution;
}

void distribution_free(struct distribution *distribution)
{
	if (!distribution)
		return;
	g_array_unref(distribution->whole);
	g_array_unref(distribution->partial);
	g_free(distribution);
}

const struct timed_call *distribution_percentile(const struct distribution *distribution,
						 unsigned permille)
{
	uint64_t rank = ((uint64_t)distribution->whole->len * permille + 999) / 1000;

	return distribution->whole->len ? &samples_of(distribution->whole)[MAX(rank, 1) - 1] : NULL;
}

GArray *distribution_slowest(const struct distribution *distribution, unsigned count)
{
	const struct timed_call *whole = samples_of(distribution->whole),
				*partial = samples_of(distribution->partial);
	unsigned wholes = distribution->whole->len, partials = distribution->partial->len;
	GArray *slowest = g_array_new(false, false, sizeof(struct timed_call));

	while (slowest->len < count && (wholes || partials)) {
		bool take_whole = !partials || (wholes && whole[wholes - 1].value >=
								  partial[partials - 1].value);

		g_array_append_vals(slowest, take_whole ? &whole[--wholes] : &partial[--partials],
				    1);
	}
	return slowest;
}

struct formatted distribution_format(const struct distribution *distribution, uint64_t value)
{
	return distribution->by_time ? format_duration((int64_t)value) : format_count(value);
}

static void report_percentiles(const struct distribution *distribution, json_object *json)
{
	json_object *object = json ? json_set_object(json, "percentiles") : NULL;
	const struct timed_call *sample;

	for (size_t i = 0; i < G_N_ELEMENTS(percentiles); i++) {
		if (!(sample = distribution_percentile(distribution, percentiles[i].permille)))
			return;
		if (object)
			json_set_count(object, percentiles[i].name, sample->value);
		else
			printf("%s %s%s", percentiles[i].name,
			       distribution_format(distribution, sample->value).text,
			       i + 1 < G_N_ELEMENTS(percentiles) ? "   " : "\n\n");
	}
}

/* Bucket b holds the values of b bits. */
static unsigned bucket_of(uint64_t value)
{
	return value ? g_bit_storage(value) : 0;
}

static void report_bucket(const struct distribution *distribution, unsigned bucket, uint64_t count,
			  uint64_t most, struct table *table, json_object *rows)
{
	uint64_t below = bucket < 64 ? UINT64_C(1) << bucket : UINT64_MAX, from = below / 2;
	g_autofree char *bar = g_strnfill((count * BAR_WIDTH + most - 1) / most, '#');
	json_object *row = rows ? json_append_object(rows) : NULL;

	if (row) {
		json_set_count(row, "from", from);
		json_set_count(row, "below", below);
		json_set_count(row, "calls", count);
		return;
	}
	table_row(table, STYLE_PLAIN);
	table_text(table, distribution_format(distribution, from).text);
	table_text(table, distribution_format(distribution, below).text);
	table_text(table, format_count(count).text);
	table_text(table, bar);
}

void distribution_report(const struct distribution *distribution, json_object *json)
{
	AUTO(table) struct table *table = table_with_columns(">FROM|>BELOW|>CALLS|");
	const struct timed_call *whole = samples_of(distribution->whole);
	unsigned count = distribution->whole->len;
	uint64_t counts[65] = { 0 }, most = 1;
	json_object *rows;

	report_percentiles(distribution, json);
	rows = json ? json_set_array(json, "histogram") : NULL;
	if (!count)
		return;
	for (unsigned i = 0; i < count; i++) {
		uint64_t filled = ++counts[bucket_of(whole[i].value)];

		most = MAX(most, filled);
	}
	for (unsigned bucket = bucket_of(whole[0].value);
	     bucket <= bucket_of(whole[count - 1].value); bucket++)
		report_bucket(distribution, bucket, counts[bucket], most, table, rows);
}
