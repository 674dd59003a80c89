/* Reading the perf records that tell of threads and mappings, from a ring or from a file. */
#pragma once

#include "common/history/change.h"

#define BUILD_ID_MAX 20

/* From the attribute of the event that wrote the record. */
struct sideband_layout {
	uint64_t sample_type;
	bool sample_id_all;
	/* The event did not ask for build ids, so the flag that announces one is to be ignored:
	 * the kernel leaves it set when it has written the same record for an event that did.
	 */
	bool no_build_ids;
};

enum sideband_type {
	SIDEBAND_OTHER,	  /* only the trailer was read */
	SIDEBAND_DAMAGED, /* too short for its type, or a string has no end */
	SIDEBAND_CHANGE,  /* FORK, COMM or EXIT: `change` is complete */
	SIDEBAND_MAP,	  /* MMAP or MMAP2: `change` lacks only its image; see `file` */
	SIDEBAND_KSYMBOL, /* a CHANGE_MAP of the kernel; file.path is the symbol, NULL if removed */
	SIDEBAND_LOST,	  /* `change` lacks since_ns: the time of that ring's previous record */
	SIDEBAND_SWITCH,
};

struct sideband_file {
	const char *path;		    /* as the kernel gave it, with any " (deleted)" */
	uint64_t device, inode, generation; /* 0 where the record has none */
	uint8_t build_id[BUILD_ID_MAX];
	size_t build_id_size;
	bool executable, shared;
};

/* Strings point into the record. */
struct sideband {
	int64_t time_ns;   /* from the trailer, or NO_TIME; change.at_ns is the same */
	int cpu, pid, tid; /* from the trailer, or -1 */
	struct change change;
	struct sideband_file file;
	uint64_t lost;		/* how many records */
	int prev_tid, next_tid; /* -1 where a per-thread record does not say */
	bool switch_out;	/* a CPU-wide event reports each switch twice: out, then in */
};

/* @record starts with its perf_event_header and has @size bytes, in any alignment. It must be of a
 * kernel's type other than SAMPLE, since only those have a trailer. A FORK that perf made up for a
 * thread that already ran is a CHANGE_THREAD.
 */
enum sideband_type sideband_parse(const struct sideband_layout *layout, const void *record,
				  size_t size, struct sideband *ret);

/* Is @file memory that a process writes code into, rather than a file to be found? Its image is
 * of kind jit.
 */
bool sideband_is_anonymous(const struct sideband_file *file);

/* Is @path that of a jitdump, which a runtime maps only to announce it? */
bool sideband_is_jitdump(const char *path);
