/* The runs of SPE's bytes in ID.raw, read in bounded memory. Each is read from a fresh state. */
#pragma once

#include "common/store/raw.h"
#include "daemon/worker/formats/spe.h"

struct spe_run {
	int64_t id, unit; /* the second is its buffer's id */
	int cpu, tid;	  /* -1 if unknown */
	int64_t from_ns, until_ns;
	enum raw_loss loss; /* after RAW_LOSS_OVERWRITTEN it may begin within a record */
	bool has_clock;
	struct raw_clock clock;
};

/* Of struct spe_run, in the order in which they were added. */
GArray *spe_runs_load(sqlite3 *raw, GError **error);

/* These return false to stop. */
typedef bool spe_record_fn(void *context, const struct spe_record *record, GError **error);
typedef bool spe_packet_fn(void *context, const struct spe_packet *packet, const uint8_t *bytes,
			   uint64_t offset);

enum spe_reading {
	SPE_AS_PERF, /* from the first byte, and without a record that nothing ends */
	SPE_CERTAIN, /* from the first that is certain to start a record; an unended one is spoilt
		      */
};

/* Both return false, with no error, if @take stopped them without one. */
bool spe_run_records(sqlite3 *raw, const struct spe_run *run, enum spe_reading reading,
		     spe_record_fn *take, void *context, GError **error);
bool spe_run_packets(sqlite3 *raw, const struct spe_run *run, spe_packet_fn *take, void *context,
		     GError **error);
