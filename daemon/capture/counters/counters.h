/* Counters on every CPU, with a short ring of what each interval added.
 *
 * Reading them interrupts the CPUs one by one, so they have a thread of their own. Any thread may
 * call here, except that the main one must not wait for counters_configure() or counters_write().
 */
#pragma once

#include "common/base/sql.h"
#include "daemon/config/config.h"

struct counters;
struct counter_history;

struct counters *counters_new(GError **error);
/* After jobs_finish(). */
void counters_free(struct counters *counters);

/* The ring is emptied only if `counters` differs from last time. */
void counters_configure(struct counters *counters, struct config *config);
/* Leave the PMU to another tool, or take it back. */
void counters_set_paused(struct counters *counters, bool paused);

/* End the current interval now, and keep the ring as it then is. */
struct counter_history *counters_freeze(struct counters *counters);
void counter_history_free(struct counter_history *history);
/* @offset_ns leads from now_ns() to the clock of ID.raw. */
bool counters_write(const struct counter_history *history, sqlite3 *raw, int64_t offset_ns,
		    GError **error);
