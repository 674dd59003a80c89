/* The kernel's tracepoints: their ids and the layout of their records. */
#pragma once

#include "common/base/util.h"

struct probe_record {
	int pid, tid, cpu;
	int tag; /* of the probe */
	int64_t at_ns;
	const uint8_t *raw; /* a tracepoint's fields */
	size_t raw_size;
};

struct tracepoint {
	char *name;
	uint64_t id;
	GArray *fields;
};

/* The root of tracefs, which need not be mounted; or -1. */
int tracefs_open(bool writable);

/* @name is "system:event". */
struct tracepoint *tracepoint_find(const char *name, GError **error);
void tracepoint_free(struct tracepoint *tracepoint);
DEFINE_AUTO(tracepoint)

/* An event that only keeps a tracepoint in use, for others that pause trace at it. */
struct tracepoint_hold {
	uint64_t id; /* 0 if it is not held, as on a machine whose trace cannot be paused */
	int fd;
};

struct tracepoint_hold tracepoint_hold(const char *name);
void tracepoint_release(struct tracepoint_hold *hold);

/* The integer field @name of @sample, or -1. */
int64_t tracepoint_integer(const struct tracepoint *tracepoint, const struct probe_record *sample,
			   const char *name);
/* Where that field is in a sample's `raw`; beyond any if there is none. */
size_t tracepoint_offset(const struct tracepoint *tracepoint, const char *name);
/* "oom:mark_victim pid=12 comm=server": with the fields that are integers or text. */
char *tracepoint_describe(const struct tracepoint *tracepoint, const struct probe_record *sample);
