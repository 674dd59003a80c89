/* Which thread was on which CPU, as the kernel's switch records tell. */
#pragma once

#include "common/base/sql.h"

struct switches;

/* A thread's stay on a CPU. */
struct turn {
	int64_t from_ns, until_ns;
	int tid, cpu;
};

struct switches *switches_load(sqlite3 *raw, GError **error);
void switches_free(struct switches *switches);

/* The turns on @cpu that touch [@from, @until], in order. Unknown times lie between some. */
const struct turn *switches_turns(const struct switches *switches, int cpu, int64_t from,
				  int64_t until, size_t *ret_count);

/* The thread on @cpu at @time, or -1 if it is not known. */
int switches_thread_at(const struct switches *switches, int cpu, int64_t time);

/* Is every switch of @cpu in [@from, @until] known? */
bool switches_cover(const struct switches *switches, int cpu, int64_t from, int64_t until);

/* From when on every switch of @cpu up to @time is known; @time itself if none is. */
int64_t switches_known_since(const struct switches *switches, int cpu, int64_t time);

/* The turns of @tid that reach into (@from, @until), in order. */
const struct turn *switches_turns_of(const struct switches *switches, int tid, int64_t from,
				     int64_t until, size_t *ret_count);

/* The time within [@from, @until] for which @tid is known to have been on @cpu, or on any if -1. */
int64_t switches_time_on(const struct switches *switches, int tid, int cpu, int64_t from,
			 int64_t until);

/* Is @tid known to have been on another CPU than @cpu within (@from, @until)? */
bool switches_ran_elsewhere(const struct switches *switches, int tid, int cpu, int64_t from,
			    int64_t until);

/* The int numbers of the CPUs that have any. */
GArray *switches_cpus(const struct switches *switches);
