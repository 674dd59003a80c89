#include "daemon/sessions/progress.h"

#include "daemon/runtime/log.h"

#define REMEMBERED_SESSIONS 1024

static void progress_free(void *progress)
{
	g_free(((struct session_progress *)progress)->message);
	g_free(progress);
}

void progress_init(struct progress_table *table, void (*changed)(void *context, int64_t id),
		   void *context)
{
	*table = (struct progress_table){
		changed, context, .by_id = g_hash_table_new_full(NULL, NULL, NULL, progress_free)
	};
}

void progress_clear(struct progress_table *table)
{
	g_queue_clear(&table->finished);
	g_hash_table_unref(table->by_id);
	g_free(table->last_error);
}

void progress_set(struct progress_table *table, int64_t id, enum session_state state,
		  const char *message)
{
	const struct session_progress progress = { state, g_strdup(message) };

	g_hash_table_insert(table->by_id, GSIZE_TO_POINTER(id),
			    g_memdup2(&progress, sizeof(progress)));
	if (state != SESSION_SAVING && state != SESSION_SAVED)
		g_queue_push_tail(&table->finished, GSIZE_TO_POINTER(id));
	if (table->finished.length > REMEMBERED_SESSIONS)
		g_hash_table_remove(table->by_id, g_queue_pop_head(&table->finished));
	table->changed(table->context, id);
}

void progress_fail(struct progress_table *table, int64_t id, const char *rule,
		   enum session_state state, const GError *error)
{
	const char *what = state == SESSION_FAILED ? "decoded" : "saved";

	g_free(table->last_error);
	table->last_error =
		id ? g_strdup_printf("session %" PRId64 " could not be %s: %s", id, what,
				     error->message)
		   : g_strdup_printf("a session could not be %s: %s", what, error->message);
	log_session(LOG_ERR, (struct log_session){ MESSAGE_SESSION_FAILED, id, .rule = rule }, "%s",
		    table->last_error);
	progress_set(table, id, state, table->last_error);
}

const struct session_progress *progress_get(const struct progress_table *table, int64_t id)
{
	return g_hash_table_lookup(table->by_id, GSIZE_TO_POINTER(id));
}
