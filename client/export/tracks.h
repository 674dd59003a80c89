/* What a timeline draws: a track for each thread and each source that tells of it. All are walked
 * as nested calls, but only those of trace are calls.
 *
 * What `instructions` holds depends on the source: for samples it is their number, for a wait the
 * tid of the thread that ended it or else 0, and for a stack nothing. A frame of a stack has its
 * file and line as `detail`, for as long as it is being entered.
 */
#pragma once

#include "client/export/export.h"
#include "client/support/walk.h"

struct track {
	const struct session_thread *thread;
	enum source_kind source;
	int64_t from_ns; /* when it begins within the filter's window, or NO_TIME */
};

/* struct track, in the order of the job's threads, and within each the most exact source first. */
GArray *tracks_list(const struct export_job *job);

static inline const struct track *track_at(const GArray *tracks, unsigned index)
{
	return &g_array_index(tracks, struct track, index);
}

void track_walk(const struct export_job *job, const struct track *track,
		const struct walk_visitor *visitor, void *context);

/* As thread_describe(), but the idle threads, which share an id, are told apart by their CPU. */
char *track_describe_thread(const struct export_job *job, const struct session_thread *thread);
/* The thread, and the source unless that is the export's main one. */
char *track_describe(const struct export_job *job, const struct track *track);
