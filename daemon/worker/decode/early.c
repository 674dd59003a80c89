#include "daemon/worker/decode/early.h"

#include <errno.h>

#include "daemon/worker/decode/switches.h"

#define MIN_STREAMS 4
#define STREAMS_PER_CHOSEN 16
#define MAX_CHOSEN 4

/* The trigger's CPU, and then those that the thread was on, the latest first. */
static GHashTable *choose_cpus(const struct raw_input *source, int tid, int cpu, int64_t freeze_ns)
{
	const unsigned most = CLAMP(source->streams->len / STREAMS_PER_CHOSEN, 2, MAX_CHOSEN);
	GHashTable *cpus = g_hash_table_new(NULL, NULL);
	size_t count;
	const struct turn *turns =
		switches_turns_of(source->switches, tid, TIME_MIN, freeze_ns, &count);

	if (cpu >= 0)
		g_hash_table_add(cpus, GINT_TO_POINTER(cpu));
	while (count-- > 0 && g_hash_table_size(cpus) < most)
		g_hash_table_add(cpus, GINT_TO_POINTER(turns[count].cpu));
	return cpus;
}

bool early_narrow(struct raw_input *source, GError **error)
{
	g_autoptr(sqlite3_stmt) trigger = sql_query(
		source->raw, NULL,
		"SELECT * FROM (SELECT tid, cpu, freeze_ns, pid FROM triggers LIMIT 1) WHERE tid > 0",
		"");
	g_autoptr(GHashTable) cpus = NULL;

	if (!trigger || !sql_next(trigger) || source->streams->len < MIN_STREAMS) {
		set_error(error, ENOTSUP, "an early answer would save nothing");
		return false;
	}
	cpus = choose_cpus(source, sql_int(trigger, 0, 0), sql_int(trigger, 1, -1),
			   sql_int64(trigger, 2, TIME_MAX));
	for (unsigned i = source->streams->len; i-- > 0;)
		if (!g_hash_table_contains(
			    cpus, GINT_TO_POINTER(
					  ((struct stream *)source->streams->pdata[i])->unit.cpu)))
			g_ptr_array_remove_index(source->streams, i);
	source->is_early = true;
	source->early_pid = sql_int(trigger, 3, -1);
	return true;
}
