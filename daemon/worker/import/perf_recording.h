/* What a perf.data says about its trace, gathered in one walk over the records. */
#pragma once

#include "common/store/raw.h"
#include "daemon/worker/import/perf_file.h"

struct perf_unit {
	struct raw_unit registers; /* with the CPU and the trace id */
	bool announced;		   /* by a HW_ID record, which overrules AUXTRACE_INFO */
	uint32_t sink;		   /* 0 if unknown */
};

/* An AUX record, or with `is_start` an ITRACE_START. */
struct aux_event {
	int64_t time, order;
	int cpu, tid;
	bool is_start;
	struct perf_aux aux;
};

/* Bytes of a ring that the file holds: those from `start`, on the ring's free-running count. */
struct aux_piece {
	int cpu, tid; /* the CPU is -1 in a thread's ring */
	uint64_t start, size;
	int fd;
	uint64_t file_offset;
};

struct spe_cpu {
	int cpu;
	int64_t midr; /* or -1 */
	uint64_t pmu_type, least_period;
};

struct perf_recording {
	struct perf_file *file;
	GArray *units;	/* struct perf_unit */
	GArray *events; /* struct aux_event, in order of time */
	GArray *pieces; /* struct aux_piece */
	int unpacked;	/* a scratch file for pieces that were compressed, or -1 */

	bool has_spe; /* in place of trace, and of units */
	uint64_t spe_pmu_type;
	GArray *spe_cpus; /* struct spe_cpu; none in version 1 of its header */

	struct raw_clock clock;
	bool has_clock;
	bool ordinal_times; /* a record's time is its number in the walk, from 1 */
	bool snapshots;
	bool announces_cpus;	/* HW_ID records say which CPU they are about */
	bool unknown_trace_ids; /* they are in a newer form than we know */
	bool lost_records;
};

/* Fails if the file was not made to hold ETMv4, ETE or SPE. Takes over @file in any case. */
struct perf_recording *perf_recording_scan(struct perf_file *file, GError **error);
void perf_recording_free(struct perf_recording *recording);
DEFINE_AUTO(perf_recording)

/* NULL if @cpu is not described. */
struct perf_unit *perf_recording_unit(const struct perf_recording *recording, int cpu);
