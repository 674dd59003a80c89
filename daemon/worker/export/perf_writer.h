/* The container of a perf.data with two events: the trace, and a dummy for the sideband. Write
 * errors stay in the stream, for its owner to find.
 */
#pragma once

#include "common/base/util.h"
#include "daemon/worker/formats/perf_format.h"

#define PERF_WRITER_PMU 11

struct perf_writer {
	FILE *out; /* seekable */
	GByteArray *record;
	GArray *index; /* struct perf_section, of each AUXTRACE record */
};

/* Who and when a record of the kernel's is about. Times before 0 are written as 0. */
struct perf_stamp {
	int pid, tid, cpu;
	int64_t ns;
};

struct perf_writer *perf_writer_new(FILE *out);
void perf_writer_free(struct perf_writer *writer);
DEFINE_AUTO(perf_writer)

/* A record is begun, given its fields in order, and ended. */
void perf_record_begin(struct perf_writer *writer, uint32_t type, uint16_t misc);
void perf_record_bytes(struct perf_writer *writer, const void *bytes, size_t size);
void perf_record_u64(struct perf_writer *writer, uint64_t value);
void perf_record_pair(struct perf_writer *writer, int first, int second);
void perf_record_text(struct perf_writer *writer, const char *text);
/* @stamp is NULL for a record that perf itself would write. */
void perf_record_end(struct perf_writer *writer, const struct perf_stamp *stamp);

/* Write the features and the header. @config is that of the trace event; @host may be NULL. */
void perf_writer_finish(struct perf_writer *writer, uint64_t config, const char *host);
