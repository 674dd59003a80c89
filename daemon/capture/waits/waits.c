#include "daemon/capture/waits/waits.h"

#include "common/base/sql_row.h"
#include "daemon/capture/samples/recent_memory.h"
#include "daemon/capture/waits/sleep_record.h"
#include "daemon/capture/waits/wait_log.h"
#include "daemon/runtime/log.h"

struct waits_source {
	struct capture_source source;
	struct capture_setup setup;
	size_t memory;
	struct wait_log *log;
	GError *no_log;
	bool paused;
};

struct waits_part {
	struct snapshot_part part;
	int64_t until_ns;
	GArray *tiers; /* as wait_log_share() gives them */
};

static bool write_tier(const struct tier_waits *tier, int64_t until_ns, sqlite3 *raw,
		       GError **error)
{
	for (unsigned i = 0; i < tier->chunks->len; i++) {
		const struct packed_chunk *chunk = tier->chunks->pdata[i];

		if (!sql_add_row(raw, "wait_chunks", error,
				 column_blob("data", chunk->bytes, chunk->size)))
			return false;
	}
	return sql_add_row(raw, "wait_tiers", error, column_int("shortest_ns", tier->shortest_ns),
			   column_int("from_ns", MIN(tier->from_ns, until_ns)),
			   column_int("until_ns", until_ns));
}

static bool write_part(const struct snapshot_part *part, sqlite3 *raw, GError **error)
{
	const struct waits_part *waits = (const struct waits_part *)part;

	packer_await();
	for (unsigned i = 0; i < waits->tiers->len; i++)
		if (!write_tier(&g_array_index(waits->tiers, struct tier_waits, i), waits->until_ns,
				raw, error))
			return false;
	return true;
}

static void clear_part(struct snapshot_part *part)
{
	packer_unref(((struct waits_part *)part)->tiers);
}

static const char *problem_of(const struct waits_source *waits)
{
	return waits->log ? wait_log_problem(waits->log) : waits->no_log->message;
}

static size_t part_size(const struct capture_source *source)
{
	const struct waits_source *waits = (const struct waits_source *)source;

	return waits->log ? wait_log_size(waits->log) : 0;
}

static void collect(struct capture_source *source, struct snapshot *snapshot)
{
	const struct waits_source *waits = (const struct waits_source *)source;
	const char *problem = problem_of(waits);
	struct waits_part *part;

	if (problem) {
		snapshot_add_note(snapshot, "this session has no waits: %s", problem);
		return;
	}
	part = g_new(struct waits_part, 1);
	*part = (struct waits_part){
		.part = { write_part, clear_part,
			  .kernel = waits->setup.config.kernel ? NEEDS_KERNEL_SYMBOLS
							       : NEEDS_NO_KERNEL,
			  .used = part_size(source) },
		.until_ns = waits->setup.now(waits->setup.clock),
	};
	part->tiers = wait_log_share(waits->log);
	snapshot_add_part(snapshot, &part->part, NULL);
}

static void set_paused(struct capture_source *source, bool paused)
{
	struct waits_source *waits = (struct waits_source *)source;

	waits->paused = paused;
	if (waits->log)
		wait_log_set_paused(waits->log, paused);
	else if (!paused)
		capture_log(LOG_NOTICE,
			    g_strconcat("not recording waits: ", problem_of(waits), NULL));
}

static void retry(struct capture_source *source, UNUSED const struct host_state *host)
{
	const struct waits_source *waits = (const struct waits_source *)source;

	if (waits->log && !waits->paused && problem_of(waits))
		wait_log_set_paused(waits->log, false);
}

static void waits_status(struct capture_source *source, struct sheet status)
{
	const struct waits_source *waits = (const struct waits_source *)source;
	const char *problem = waits->paused ? "paused" : problem_of(waits);
	const int64_t from_ns = problem ? NO_TIME : wait_log_reach(waits->log);

	sheet_set_bool(status, "recording", !problem);
	sheet_set_text(status, "state",
		       waits->paused ? "paused"
		       : problem     ? "failed"
				     : "recording");
	sheet_set_text(status, "reason", problem);
	sheet_set_int(status, "threshold_ns", SHORTEST_WAIT_NS);
	sheet_set_time(status, "covers_ns",
		       from_ns == NO_TIME
			       ? NO_TIME
			       : MIN(waits->setup.now(waits->setup.clock) - from_ns, RECENT_NS));
	sheet_set_count(status, "max_bytes", waits->log ? waits->memory : 0);
}

static void waits_free(struct capture_source *source)
{
	struct waits_source *waits = (struct waits_source *)source;

	wait_log_free(waits->log);
	g_clear_error(&waits->no_log);
	g_free(waits);
}

static const struct source_operations operations = {
	.start = set_paused,
	.free = waits_free,
	.set_paused = set_paused,
	.retry = retry,
	.collect = collect,
	.part_size = part_size,
	.status = waits_status,
};

struct capture_source *waits_source_new(const struct capture_setup *setup)
{
	struct waits_source *waits = g_new(struct waits_source, 1);

	*waits = (struct waits_source){ { &operations },
					*setup,
					.memory = memory_for_waits(&setup->config) };
	if (waits->memory)
		waits->log = wait_log_new(setup, waits->memory, &waits->no_log);
	else
		set_error(&waits->no_log, 0, "they need a capture.memory of at least 4 MiB");
	return &waits->source;
}
