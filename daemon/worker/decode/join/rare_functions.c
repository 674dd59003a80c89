#include "daemon/worker/decode/join/rare_functions.h"

#include "common/base/sql_row.h"
#include "common/store/call_chunk.h"

/* Unpacking one chunk costs as much as reading the summaries of many. */
#define MAX_CHUNKS 128
#define MAX_SHARE 16

struct holder_list {
	unsigned count;
	GString *data_ids; /* each after a comma; of at most MAX_CHUNKS */
};

struct rare_functions {
	GArray *lists; /* struct holder_list, by the function's id */
};

struct rare_functions *rare_functions_new(void)
{
	struct rare_functions *rare = g_new(struct rare_functions, 1);

	rare->lists = g_array_new(false, true, sizeof(struct holder_list));
	return rare;
}

void rare_functions_free(struct rare_functions *rare)
{
	for (unsigned id = 0; id < rare->lists->len; id++)
		if (g_array_index(rare->lists, struct holder_list, id).count)
			g_string_free(g_array_index(rare->lists, struct holder_list, id).data_ids,
				      true);
	g_array_unref(rare->lists);
	g_free(rare);
}

void rare_functions_note(struct rare_functions *rare, int64_t data_id, GBytes *summary)
{
	g_autoptr(GArray) functions = call_chunk_summary(
		(struct blob){ g_bytes_get_data(summary, NULL), g_bytes_get_size(summary) },
		(struct blob){ 0 }, NULL);
	g_autofree char *item = g_strdup_printf(",%" PRId64, data_id);

	for (unsigned i = 0; i < functions->len; i++) {
		const uint32_t id = g_array_index(functions, struct call_summary, i).function_id;
		struct holder_list *list;

		g_array_set_size(rare->lists, MAX(rare->lists->len, id + 1));
		list = &g_array_index(rare->lists, struct holder_list, id);
		if (!list->count)
			list->data_ids = g_string_new(NULL);
		if (list->count++ < MAX_CHUNKS)
			g_string_append(list->data_ids, item);
	}
}

bool rare_functions_write(const struct rare_functions *rare, sqlite3 *db, int64_t all_chunks,
			  GError **error)
{
	AUTO_TABLE struct sql_table rows = { .db = db, .name = "rare_functions" };

	for (unsigned id = 0; id < rare->lists->len; id++) {
		const struct holder_list *list =
			&g_array_index(rare->lists, struct holder_list, id);
		g_autofree char *array = NULL;

		if (!list->count || list->count > MIN(MAX_CHUNKS, all_chunks / MAX_SHARE))
			continue;
		array = g_strdup_printf("[%s]", list->data_ids->str + 1);
		if (!sql_table_add(&rows, error, column_int("function_id", id),
				   column_text("data_ids", array)))
			return false;
	}
	return true;
}
