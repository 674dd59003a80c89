#include "daemon/sessions/save.h"

#include <sys/utsname.h>

#include "common/base/sysfs.h"
#include "daemon/capture/counters/counters.h"
#include "daemon/sessions/retention.h"

static int64_t perf_time(const struct clock_reading *clocks, int64_t monotonic_ns)
{
	return clocks->perf_ns + (monotonic_ns - clocks->monotonic_ns);
}

static char *wall_time(const struct clock_reading *clocks, int64_t monotonic_ns)
{
	int64_t us = clocks->wall_us + (monotonic_ns - clocks->monotonic_ns) / NS_PER_US;
	g_autoptr(GDateTime) epoch = g_date_time_new_from_unix_utc(0);
	g_autoptr(GDateTime) time = g_date_time_add(epoch, us);

	return time ? g_date_time_format(time, "%Y-%m-%dT%H:%M:%S.%fZ") : NULL;
}

static bool write_session(const struct incident *incident, const struct clock_reading *clocks,
			  int64_t id, sqlite3 *raw, GError **error)
{
	int64_t origin = incident->triggers[0].event_ns;
	g_autofree char *boot_id = sysfs_text("/proc/sys/kernel/random/boot_id");
	g_autofree char *time = wall_time(clocks, origin);
	struct utsname machine;
	const struct raw_session session = {
		.id = id,
		.host = uname(&machine) == 0 ? machine.nodename : NULL,
		.boot_id = boot_id,
		.wall_time = time,
		.source = snapshot_session_source(incident->snapshot),
		.origin_ns = perf_time(clocks, origin),
	};

	return raw_add_session(raw, &session, error);
}

static bool write_triggers(const struct incident *incident, const struct clock_reading *clocks,
			   sqlite3 *raw, GError **error)
{
	for (unsigned i = 0; i < incident_count(incident); i++) {
		const struct trigger *trigger = &incident->triggers[i];
		const struct raw_trigger row = {
			trigger->rule,
			trigger->reason,
			trigger->tid,
			trigger->cpu,
			perf_time(clocks, trigger->event_ns),
			perf_time(clocks, incident->freeze_ns),
			trigger->pid,
			trigger->function,
			trigger->began_ns ? perf_time(clocks, trigger->began_ns) : NO_TIME,
		};

		if (!raw_add_trigger(raw, &row, error))
			return false;
	}
	return true;
}

const char *save_step_awaits(enum save_step step)
{
	static const char *const texts[] = {
		[SAVE_MAKING_ROOM] = "retention to make room",
		[SAVE_TAKING_ID] =
			"its id: a process holds the lock on last-id, or the disk is slow",
		[SAVE_READING_CODE] = "the JIT code of processes",
		[SAVE_COPYING] = "its history, and the copies of its files",
		[SAVE_WRITING] = "the disk",
	};

	return texts[step];
}

/* The history comes after the snapshot, which tells what images are needed. */
bool save_incident(struct incident *incident, const struct stage *stage, struct save *save,
		   GError **error)
{
	const struct clock_reading *clocks = &incident->clocks;
	const struct snapshot *snapshot = incident->snapshot;
	const enum kernel_need kernel = snapshot_kernel_need(snapshot);
	const struct slice_options options = { kernel != NEEDS_NO_KERNEL,
					       snapshot->has_clock ? &snapshot->clock : NULL,
					       .symbols_only = kernel == NEEDS_KERNEL_SYMBOLS,
					       .only_needed = true,
					       .subject_pid = incident->triggers[0].pid };
	g_autoptr(sqlite3) raw = NULL;

	save->step = SAVE_READING_CODE;
	tracker_slice_read(incident->slice, &options);
	save->step = SAVE_WRITING;
	raw = raw_create(stage->raw, error);
	if (!raw || !write_session(incident, clocks, stage->id, raw, error) ||
	    !counters_write(incident->counters, raw, perf_time(clocks, 0), error) ||
	    !incident_write_snapshot(incident, raw, error))
		return false;
	save->step = SAVE_COPYING;
	if (!tracker_slice_write(incident->slice, stage, raw, &options, error))
		return false;
	save->step = SAVE_WRITING;
	return write_triggers(incident, clocks, raw, error) &&
	       sql_finish(g_steal_pointer(&raw), error) &&
	       retention_label(stage->store, stage->id, incident->triggers[0].rule, error) &&
	       stage_publish_raw(stage, error);
}
