/* The `mappings` relation: each mapping of each process, from when it came until it went. */
#include "common/base/sql_row.h"
#include "common/history/history.h"
#include "common/store/session_schema.h"

/* Forks share their mappings, but rows cannot. So what children inherit is listed within a total,
 * one for those that ran in the trace and one for the rest. A child that ran may always have
 * MAX_INHERITED, and another never more.
 */
#define MAX_INHERITED 1000
#define MAX_ALL_INHERITED 500000

struct mapping_listing {
	const struct history *history;
	struct sql_table *table;
	int64_t origin_ns;
	GHashTable *traced;  /* pids */
	GHashTable *since;   /* from the start address of each open row to its first version */
	size_t inherited[2]; /* mappings counted in children, by whether they ran */
};

typedef const struct space *layer_fn(const struct version *version);

static const struct space *maps_layer(const struct version *version)
{
	return version->maps;
}

static const struct space *code_layer(const struct version *version)
{
	return version->code;
}

static const struct space *data_layer(const struct version *version)
{
	return version->data;
}

static int64_t session_time(const struct mapping_listing *listing, int64_t time)
{
	int64_t relative;

	if (listing->origin_ns == NO_TIME || time <= 0 || time == TIME_MAX ||
	    __builtin_sub_overflow(time, listing->origin_ns, &relative))
		return NO_TIME;
	return relative;
}

static bool holds(const struct space *space, const struct mapping *mapping)
{
	const struct mapping *other = space_next(space, mapping->start);

	return other && other->start == mapping->start && other->end == mapping->end &&
	       other->image == mapping->image && other->offset == mapping->offset;
}

static bool close_row(const struct mapping_listing *listing, int pid, const struct mapping *mapping,
		      int64_t until_ns, GError **error)
{
	const struct version *first =
		g_hash_table_lookup(listing->since, GSIZE_TO_POINTER(mapping->start));
	int64_t from_ns = first->at_ns > listing->history->start_ns ? first->at_ns : TIME_MIN;

	return sql_table_add(listing->table, error, column_int("pid", pid),
			     column_unsigned("start_address", mapping->start),
			     column_unsigned("end_address", mapping->end),
			     column_unsigned("file_offset", mapping->offset),
			     column_text("path", mapping_image(mapping)->path),
			     column_text("build_id", mapping_image(mapping)->build_id),
			     column_time("from_ns", session_time(listing, from_ns)),
			     column_time("until_ns", session_time(listing, until_ns)));
}

static bool list_change(const struct mapping_listing *listing, int pid, const struct space *before,
			const struct space *after, const struct version *version, GError **error)
{
	/* A mapping that was cut leaves a new one that only touches the range. */
	uint64_t start = version->start - (version->start > 0);
	uint64_t end = version->end + (version->end < UINT64_MAX);

	SPACE_FOR_EACH_IN(mapping, before, start, end)
		if (!holds(after, mapping) &&
		    !close_row(listing, pid, mapping, version->at_ns, error))
			return false;
	SPACE_FOR_EACH_IN(mapping, after, start, end)
		if (!holds(before, mapping))
			g_hash_table_insert(listing->since, GSIZE_TO_POINTER(mapping->start),
					    (void *)version);
	return true;
}

static size_t first_listed(struct mapping_listing *listing, const struct process *process,
			   layer_fn *layer)
{
	bool ran = g_hash_table_contains(listing->traced, GINT_TO_POINTER(process->pid));
	size_t left = MAX_ALL_INHERITED - listing->inherited[ran], inherited = 0, first = 1;
	size_t limit = ran ? MAX(left, MAX_INHERITED) : MIN(left, MAX_INHERITED);

	if (!process->forked)
		return 0;
	SPACE_FOR_EACH(mapping, layer(process_version(process, 0)))
		if (++inherited > limit)
			break;
	listing->inherited[ran] += MIN(inherited, left);
	if (inherited <= limit)
		return 0;
	while (first < process_versions(process) &&
	       process_version(process, first)->end != UINT64_MAX)
		first++;
	return first;
}

static bool list_process(struct mapping_listing *listing, const struct process *process,
			 layer_fn *layer, GError **error)
{
	struct version exit = { .at_ns = process->exit_ns, .end = UINT64_MAX };
	const struct space *before = NULL;

	g_hash_table_remove_all(listing->since);
	for (size_t i = first_listed(listing, process, layer); i < process_versions(process); i++) {
		const struct version *version = process_version(process, i);

		if (layer(version) != before &&
		    !list_change(listing, process->pid, before, layer(version), version, error))
			return false;
		before = layer(version);
	}
	return list_change(listing, process->pid, before, NULL, &exit, error);
}

static bool read_traced(sqlite3 *db, GHashTable *traced, GError **error)
{
	g_autoptr(sqlite3_stmt) rows = sql_query(db, error, "SELECT pid FROM threads", "");

	while (rows && sql_next(rows))
		g_hash_table_add(traced, GINT_TO_POINTER(sql_int(rows, 0, 0)));
	return rows && sql_done(rows, error);
}

bool history_write_mappings(const struct history *history, sqlite3 *db, int64_t origin_ns,
			    GError **error)
{
	g_autoptr(GHashTable) traced = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) since = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
	AUTO_TABLE struct sql_table table = { .db = db, .name = "mappings" };
	AUTO_TABLE struct sql_table data_table = { .db = db, .name = "data_mappings" };
	struct mapping_listing listing = { history, &table, origin_ns, traced, since, { 0 } };
	struct mapping_listing data = { history, &data_table, origin_ns, traced, since, { 0 } };

	if (!read_traced(db, traced, error))
		return false;
	for (unsigned i = 0; i < history->lives->len; i++) {
		struct process *process = ((struct life *)history->lives->pdata[i])->process;

		if (g_hash_table_add(listed, process) &&
		    (!list_process(&listing, process, maps_layer, error) ||
		     !list_process(&data, process, data_layer, error)))
			return false;
	}
	return list_process(&listing, &history->state->kernel, maps_layer, error) &&
	       list_process(&listing, &history->state->kernel, code_layer, error);
}

static bool add_doubt(const struct mapping_listing *listing, struct loss span,
		      enum gap_reason reason, GError **error)
{
	int64_t until_ns = session_time(listing, span.until_ns);

	return until_ns == NO_TIME ||
	       sql_table_add(listing->table, error,
			     column_time("from_ns", session_time(listing, span.from_ns)),
			     column_time("until_ns", until_ns),
			     column_text("reason", gap_reason_name(reason)));
}

bool history_write_doubts(const struct history *history, sqlite3 *db, int64_t origin_ns,
			  GError **error)
{
	AUTO_TABLE struct sql_table table = { .db = db, .name = "mapping_doubts" };
	struct mapping_listing listing = { .history = history,
					   .table = &table,
					   .origin_ns = origin_ns };
	bool written = add_doubt(&listing, (struct loss){ TIME_MIN, history->start_ns },
				 GAP_BEFORE_HISTORY, error);

	for (unsigned i = 0; written && i < history->losses->len; i++)
		written = add_doubt(&listing, g_array_index(history->losses, struct loss, i),
				    GAP_LOST_SIDEBAND, error);
	return written;
}
