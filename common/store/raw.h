/* ID.raw: everything that capture or import knew, before any decoding. The tables are in raw.c.
 *
 * All its times are nanoseconds on one clock, that of the kernel's perf records.
 */
#pragma once

#include "common/base/sql.h"
#include "common/perf/spe_pmu.h"

extern const struct sql_format raw_format;

/* A table that only some files have, and no bundle, since it holds for the traced machine alone:
 * how to know the files of images without content, where they are still in place.
 */
#define RAW_STAMPS_SCHEMA                                                                  \
	"CREATE TABLE IF NOT EXISTS file_stamps(image INTEGER PRIMARY KEY, inode INTEGER," \
	" size INTEGER, modified_ns INTEGER)"

/* Trace is stored in zstd frames of at most this many bytes; only a run's last is shorter. */
#define RAW_CHUNK_SIZE (256 * KIB)

#define TRACE_SOURCE "trace"
/* The rule of a trigger that a user gave. */
#define MANUAL_RULE "manual"

struct raw_session {
	int64_t id;
	const char *host, *boot_id; /* NULL if unknown */
	const char *wall_time;	    /* ISO 8601 in UTC, at origin_ns; NULL if unknown */
	/* The most exact: "trace" or "sampled"; in an import "perf", "snapshot", "branch-list"
	 * or "spe".
	 */
	const char *source;
	const char *origin; /* the imported path, or NULL */
	int64_t origin_ns;  /* the trigger; NO_TIME in an import */
	bool ordinal_times; /* the times only count records: they order, and measure nothing */
};

/* ns = zero + (ticks * mult >> shift), as in perf's mmap page. */
struct raw_clock {
	uint64_t zero, mult, shift;
};

static inline int64_t raw_clock_time(const struct raw_clock *clock, uint64_t ticks)
{
	return (int64_t)(clock->zero +
			 (uint64_t)((__uint128_t)ticks * clock->mult >> clock->shift));
}

enum raw_framing {
	RAW_UNFRAMED, /* one unit's bytes, as TRBE writes them */
	RAW_FRAMES,   /* 16-byte formatter frames, as an ETR writes them */
	RAW_PORT,     /* frames with FSYNC and HSYNC between them, from a trace port */
	RAW_DSTREAM,  /* the same, with 8 bytes of the probe's own after every 504 */
	RAW_SPE,      /* no trace, but the records of one SPE unit */
};

/* A trace unit as one buffer sees it. It becomes a row of `streams`, under the same id. */
struct raw_unit {
	int64_t buffer;
	int trace_id;
	int cpu;	/* -1 if unknown */
	bool ete;	/* else ETMv4 */
	char profile;	/* 'A', 'R' or 'M' */
	int memory_tid; /* in a snapshot directory: the history thread that maps the dumps; else -1
			 */
	uint32_t configr, idr0, idr1, idr2, idr8, devarch, authstatus;
};

struct raw_spe_unit {
	int cpu;	 /* -1 if unknown */
	int64_t midr;	 /* likewise */
	uint64_t period; /* 0 if unknown */
	struct spe_filters filters;
	uint64_t collisions, losses; /* how often the driver reported each */
	struct raw_clock clock;	     /* all zeros if unknown */
};

/* What came before a run's first byte. */
enum raw_loss {
	RAW_LOSS_NONE, /* tracing began here, or went on where the traced thread had stopped */
	RAW_LOSS_OVERWRITTEN, /* older bytes of this run are gone */
	RAW_LOSS_WRAP,	      /* a TRBE stopped at the end of its ring, and was restarted */
	RAW_LOSS_TRUNCATED,   /* the sink was full, or failed */
	RAW_LOSS_SNAPSHOT,    /* tracing was off for an earlier snapshot */
};

/* Bytes that the hardware wrote without a break. A buffer's runs are added oldest first. */
struct raw_run {
	int64_t buffer;
	int64_t unit;		   /* in an unframed buffer; else 0 */
	int tid;		   /* the one thread that was traced, or -1 */
	int64_t from_ns, until_ns; /* no byte was written outside these; NO_TIME if unknown */
	enum raw_loss loss;
};

/* A time within a run in which a CPU's trace unit stood still. */
struct raw_pause {
	int cpu;
	int64_t from_ns, until_ns; /* until_ns is TIME_MAX if it lasted until the freeze */
	int tid;		   /* whose event began it, or -1 */
};

struct raw_trigger {
	const char *rule, *reason;
	int tid, cpu; /* -1 if none */
	int64_t event_ns, freeze_ns;
	int pid;	      /* of the process that the session is about, or -1 */
	const char *function; /* of a function rule, or NULL */
	int64_t began_ns;     /* of the slow call, or NO_TIME */
};

/* A new file, to be filled and then given to sql_finish(). */
sqlite3 *raw_create(const char *path, GError **error);

bool raw_add_session(sqlite3 *raw, const struct raw_session *session, GError **error);
/* Only if the trace's timestamps may be the CPU's counter. Decode checks that they are. */
bool raw_add_clock(sqlite3 *raw, const struct raw_clock *clock, GError **error);
bool raw_add_trigger(sqlite3 *raw, const struct raw_trigger *trigger, GError **error);
bool raw_add_pause(sqlite3 *raw, const struct raw_pause *pause, GError **error);
/* Trace was held to the cgroup @path, and those below it. */
bool raw_add_scope(sqlite3 *raw, const char *path, bool has_kernel, GError **error);
/* Something that the reader of the session should know. `show` prints it; so does import. */
bool raw_add_note(sqlite3 *raw, const char *text, GError **error);
/* One that is about a single process. */
bool raw_add_process_note(sqlite3 *raw, int pid, const char *text, GError **error);

/* These return the new row's id, or 0 on failure. */
int64_t raw_add_buffer(sqlite3 *raw, const char *name, enum raw_framing framing, GError **error);
int64_t raw_add_unit(sqlite3 *raw, const struct raw_unit *unit, GError **error);
/* With a buffer of its own, whose id it has. */
int64_t raw_add_spe_unit(sqlite3 *raw, const struct raw_spe_unit *unit, GError **error);
/* Compresses on @threads threads. */
int64_t raw_add_run(sqlite3 *raw, const struct raw_run *run, const uint8_t *bytes, size_t size,
		    unsigned threads, GError **error);
/* Append to a run, so that a long one can be added in parts: multiples of RAW_CHUNK_SIZE. */
bool raw_extend_run(sqlite3 *raw, int64_t id, const uint8_t *bytes, size_t size, unsigned threads,
		    GError **error);

/* Hand each chunk of run @id to @take, in order, until it returns false. */
typedef bool raw_chunk_fn(void *context, const uint8_t *bytes, size_t size, GError **error);
bool raw_read_run(sqlite3 *raw, int64_t id, raw_chunk_fn *take, void *context, GError **error);
