/* The part of the live history that goes into one session. */
#pragma once

#include "daemon/images/copier.h"
#include "daemon/images/kernel_text.h"
#include "daemon/images/tracker.h"
#include "daemon/tracker/change_log.h"
#include "daemon/tracker/data_maps.h"

struct tracker_slice {
	struct log_view *log;
	GPtrArray *switches; /* of struct switch_copy */
	int64_t cut_ns, monotonic_offset_ns;
	int64_t unloaded_ns; /* when a BPF program that no record had told of last went */
	uint64_t max_jit_size;
	struct copier *copier;
	struct kernel_text *kernel;
	struct held_files *held_files;
	int64_t protection; /* of the copies, until they are linked; then 0 */

	struct state *end; /* these three are made while it is saved */
	struct data_maps *data_maps;
	GArray *data_changes;
	struct jit_code *jit;
	struct loan *loan;
};
