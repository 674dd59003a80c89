/* The kernel's tracepoints: their ids and the layout of their records. */
#pragma once

#include "daemon/trigger/probes.h"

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

void tracepoint_add_to(const struct tracepoint *tracepoint, struct probes *probes,
		       const char *filter, int tag);

/* The integer field @name of @sample, or -1. */
int64_t tracepoint_integer(const struct tracepoint *tracepoint, const struct sample *sample,
			   const char *name);
/* Where that field is in a sample's `raw`; beyond any if there is none. */
size_t tracepoint_offset(const struct tracepoint *tracepoint, const char *name);
/* "oom:mark_victim pid=12 comm=server": with the fields that are integers or text. */
char *tracepoint_describe(const struct tracepoint *tracepoint, const struct sample *sample);
