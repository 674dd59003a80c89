#include "client/support/counters.h"

#include <math.h>

#include "client/support/table.h"
#include "common/base/units.h"

/* Intervals that end within this of the trigger are the moments before it. */
#define RECENT_NS (100 * NS_PER_MS)

enum counter_column { NAME, FROM_NS, UNTIL_NS, CPU, VALUE, ENABLED_NS, RUNNING_NS };

static void series_free(void *series)
{
	g_array_unref(((struct counter_series *)series)->levels);
	g_free(series);
}

static struct counter_series *series_named(GPtrArray *all, const char *name)
{
	struct counter_series *series = all->len ? all->pdata[all->len - 1] : NULL;

	if (series && series->name == name)
		return series;
	series = g_new(struct counter_series, 1);
	*series = (struct counter_series){ name,
					   g_array_new(false, false, sizeof(struct counter_level)),
					   false };
	g_ptr_array_add(all, series);
	return series;
}

static void add_row(struct counter_series *series, sqlite3_stmt *row)
{
	const struct counter_level level = { sql_int64(row, FROM_NS, 0),
					     sql_int64(row, UNTIL_NS, 0), 0 };
	int64_t enabled_ns = sql_int64(row, ENABLED_NS, 0);
	GArray *levels = series->levels;

	series->scaled |= sql_int64(row, RUNNING_NS, 0) < enabled_ns;
	if (enabled_ns <= 0 || sqlite3_column_type(row, VALUE) == SQLITE_NULL)
		return;
	if (!levels->len || counter_level(series, levels->len - 1)->from_ns != level.from_ns)
		g_array_append_val(levels, level);
	g_array_index(levels, struct counter_level, levels->len - 1).rate +=
		sqlite3_column_double(row, VALUE) * (double)NS_PER_S / (double)enabled_ns;
}

GPtrArray *counters_read(struct session *session, const struct filter *filter)
{
	GPtrArray *all = g_ptr_array_new_with_free_func(series_free);
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT name, from_ns, until_ns, cpu, value, enabled_ns, running_ns FROM counters"
		" WHERE until_ns > ? AND from_ns < ? ORDER BY name, from_ns",
		"ll", filter->since_ns, filter->until_ns);

	while (session_next(session, query))
		if (filter_takes_cpu(filter, sql_int(query, CPU, -1)))
			add_row(series_named(all, session_text(session, query, NAME) ?: ""), query);
	return all;
}

char *counter_title(const struct counter_series *series)
{
	return g_strconcat(series->name, " per second", series->scaled ? ", scaled" : "", NULL);
}

/* NAN where there is nothing to go by. */
struct counter_comparison {
	double before, usual;
};

static int compare_rates(const void *a, const void *b)
{
	return COMPARE(*(const double *)a, *(const double *)b);
}

static struct counter_comparison compare_with_usual(const struct counter_series *series)
{
	g_autoptr(GArray) earlier = g_array_new(false, false, sizeof(double));
	double events = 0, span = 0;

	for (unsigned i = 0; i < series->levels->len; i++) {
		const struct counter_level *level = counter_level(series, i);
		double length = (double)time_between(level->from_ns, level->until_ns);

		if (level->until_ns <= -RECENT_NS) {
			g_array_append_val(earlier, level->rate);
		} else if (level->from_ns < 0) {
			events += level->rate * length;
			span += length;
		}
	}
	g_array_sort(earlier, compare_rates);
	return (struct counter_comparison){
		span > 0 ? events / span : NAN,
		earlier->len ? g_array_index(earlier, double, earlier->len / 2) : NAN
	};
}

static struct formatted format_rate(double rate)
{
	return rate >= 0 && rate < (double)INT64_MAX ? format_count((uint64_t)llround(rate))
						     : (struct formatted){ "-" };
}

static void add_table_row(struct table *table, const struct counter_series *series)
{
	struct counter_comparison rates = compare_with_usual(series);
	double change = rates.before / rates.usual;

	table_row(table, STYLE_PLAIN);
	table_text(table, format_rate(rates.before).text);
	table_text(table, format_rate(rates.usual).text);
	if (isfinite(change))
		table_cell(table, "x %.2f", change);
	else
		table_text(table, NULL);
	table_cell(table, "%s%s", series->name,
		   !series->levels->len ? "  (not counted)"
		   : series->scaled	? "  (scaled: it shared the PMU)"
					: "");
}

static void add_json_row(json_object *row, const struct counter_series *series)
{
	struct counter_comparison rates = compare_with_usual(series);

	json_set_text(row, "name", series->name);
	json_set(row, "before_per_second", json_real(rates.before));
	json_set(row, "usual_per_second", json_real(rates.usual));
	json_set_bool(row, "scaled", series->scaled);
}

void show_counters(struct session *session, const struct filter *filter, json_object *json)
{
	g_autoptr(GPtrArray) all = counters_read(session, filter);
	json_object *rows = json ? json_set_array(json, "counters") : NULL;
	AUTO(table) struct table *table = table_with_columns(">BEFORE|>USUAL|>CHANGE|COUNTER");

	if (!json && all->len)
		say(STYLE_BOLD, "\nCounters per second, just before the trigger and usually\n");
	for (unsigned i = 0; i < all->len; i++) {
		if (json)
			add_json_row(json_append_object(rows), all->pdata[i]);
		else
			add_table_row(table, all->pdata[i]);
	}
}
