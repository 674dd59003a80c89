/* The functions that ran, with sums that can be added up over sessions. One pass over the calls. */
#include <string.h>

#include "client/push/summary.h"
#include "common/session/calls.h"

/* Past these, the functions that ran least are left out, and counted. */
#define MAX_FUNCTIONS 65536
#define MAX_TEXT_BYTES (16 * MIB)

/* The first six are also the columns of the query. */
enum summary_column {
	NAME,
	IMAGE,
	BUILD_ID,
	CALLS,
	SELF_INSTRUCTIONS,
	SAMPLES,
	WHOLE_CALLS,
	WHOLE_INSTRUCTIONS,
	WHOLE_NS,
	MAX_NS,
	N_COLUMNS
};
#define QUERY_ID (SAMPLES + 1)

static const char *const column_names[N_COLUMNS] = {
	"functions.name",
	"functions.image",
	"functions.build_id",
	"functions.calls",
	"functions.self_instructions",
	"functions.samples",
	"functions.whole_calls",
	"functions.whole_instructions",
	"functions.whole_ns",
	"functions.max_ns",
};

/* Of the calls that were seen from entry to exit, as in `latency`. */
struct summary_totals {
	uint64_t calls, instructions, ns, max_ns;
};

/* By function id. */
static GHashTable *tally_calls(struct session *session)
{
	GHashTable *tallies = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	AUTO_CURSOR struct call_cursor cursor =
		call_cursor_open(session, call_query_ids(1, INT64_MAX));
	const bool has_ns = session->has_times && !session->has_only_ticks;
	const struct call *call;

	while ((call = call_cursor_next(&cursor))) {
		uint64_t ns = has_ns ? (uint64_t)MAX(call_duration(call), 0) : 0;
		void *key = GUINT_TO_POINTER(call->function_id);
		struct summary_totals *tally;

		if (!call_is_whole(call) || (has_ns && call->start_ns == NO_TIME))
			continue;
		if (!(tally = g_hash_table_lookup(tallies, key)))
			g_hash_table_insert(tallies, key, tally = g_new0(struct summary_totals, 1));
		tally->calls++;
		tally->instructions += call->instructions;
		tally->ns += ns;
		tally->max_ns = MAX(tally->max_ns, ns);
	}
	return tallies;
}

static void add_count(json_object *array, uint64_t count)
{
	json_object_array_add(array, json_object_new_uint64(count));
}

/* Returns the size of its texts. */
static size_t add_function(json_object **arrays, sqlite3_stmt *query, GHashTable *tallies)
{
	static const struct summary_totals none;
	const struct summary_totals *tally =
		g_hash_table_lookup(tallies, GINT_TO_POINTER(sql_int(query, QUERY_ID, 0))) ?: &none;
	size_t size = 0;

	for (int i = NAME; i <= BUILD_ID; i++) {
		json_object *text = summary_text(sql_text(query, i, NULL));

		size += (size_t)json_object_get_string_len(text);
		json_object_array_add(arrays[i], text);
	}
	for (int i = CALLS; i <= SAMPLES; i++)
		add_count(arrays[i], (uint64_t)sql_int64(query, i, 0));
	add_count(arrays[WHOLE_CALLS], tally->calls);
	add_count(arrays[WHOLE_INSTRUCTIONS], tally->instructions);
	add_count(arrays[WHOLE_NS], tally->ns);
	add_count(arrays[MAX_NS], tally->max_ns);
	return size;
}

void summary_add_functions(json_object *row, struct session *session)
{
	g_autoptr(GHashTable) tallies = tally_calls(session);
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT name, image, build_id, calls, self_instructions, samples, functions.id"
		" FROM functions LEFT JOIN images ON images.id = image_id LEFT JOIN"
		" (SELECT function_id, count(*) AS samples FROM sample_rows"
		"  JOIN frames ON frames.id = frame_id GROUP BY 1) ON function_id = functions.id"
		" ORDER BY self_instructions DESC, samples DESC, functions.id",
		"");
	json_object *arrays[N_COLUMNS];
	uint64_t omitted = 0;
	size_t size = 0;

	for (int i = 0; i < N_COLUMNS; i++)
		arrays[i] = json_set_array(row, column_names[i]);
	while (session_next(session, query)) {
		if (json_object_array_length(arrays[NAME]) < MAX_FUNCTIONS && size < MAX_TEXT_BYTES)
			size += add_function(arrays, query, tallies);
		else
			omitted++;
	}
	json_set_count(row, "functions_omitted", omitted);
}
