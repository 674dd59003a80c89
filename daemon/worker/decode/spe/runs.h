/* The runs of SPE's bytes in ID.raw, read in bounded memory. Each is read from a fresh state. */
#pragma once

#include "common/store/raw.h"
#include "daemon/worker/decode/switches.h"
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

/* Both return false, with no error, if @take stopped them without one. */
bool spe_run_records(sqlite3 *raw, const struct spe_run *run, enum spe_reading reading,
		     spe_record_fn *take, void *context, GError **error);
bool spe_run_packets(sqlite3 *raw, const struct spe_run *run, spe_packet_fn *take, void *context,
		     GError **error);

/* How many of @run's first records the snapshot @before it holds too. *@ret_follows_on is false if
 * some may be missing between the two.
 */
bool spe_run_overlap(sqlite3 *raw, const struct spe_run *before, const struct spe_run *run,
		     uint64_t *ret_repeats, bool *ret_follows_on, GError **error);

bool spe_record_is_sound(const struct spe_record *record);
/* On the clock of ID.raw, or NO_TIME. */
int64_t spe_record_time(const struct spe_run *run, const struct spe_record *record);

/* Who made a record, or -1, and between which times. */
struct spe_origin {
	int tid;
	int64_t from_ns, until_ns;
};

struct spe_origin spe_record_origin(const struct switches *switches, const struct spe_run *run,
				    const struct spe_record *record);
