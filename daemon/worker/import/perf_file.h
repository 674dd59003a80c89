/* The container of a perf.data: its events, its feature sections and its records, in the file and
 * the pipe form, compressed or not. Memory does not grow with the file.
 */
#pragma once

#include "common/base/util.h"
#include "daemon/worker/formats/perf_format.h"

/* Bytes that are read from the front. Reading past the end gives zeros and sets `overrun`. */
struct file_cursor {
	const uint8_t *at;
	size_t left;
	bool overrun;
};

/* @bytes may be NULL. */
struct file_cursor cursor_over(GBytes *bytes);
void cursor_take(struct file_cursor *cursor, void *out, size_t size);
void cursor_skip(struct file_cursor *cursor, size_t size);
uint64_t cursor_u64(struct file_cursor *cursor);
uint32_t cursor_u32(struct file_cursor *cursor);

struct file_record {
	uint32_t type;
	uint16_t misc;
	const struct perf_event_header *whole; /* aligned to 8 bytes */
	struct file_cursor body;

	/* Of a record from the kernel. What its sample id lacks is -1, 0 or NO_TIME. */
	const struct perf_event_attr *attr;
	uint64_t id;
	int64_t time;
	int tid, cpu;

	/* Of AUXTRACE: where its bytes are, and how many of them the file holds. */
	struct perf_section payload;
};

struct perf_file {
	FILE *stream;
	uint64_t size;
	struct perf_section data;
	GPtrArray *attrs; /* struct perf_event_attr */
	GHashTable *attrs_by_id;
	struct perf_section features[PERF_FEATURE_BITS];
	bool pipe, compressed;

	/* Why the records end early, as a clause that follows "the file", or NULL. */
	char *damage;
	bool lacks_records; /* and not just what follows them */
};

struct perf_file *perf_file_open(const char *path, GError **error);
void perf_file_free(struct perf_file *file);
DEFINE_AUTO(perf_file)

/* Hand every record to @take, in the file's order. Damage ends the walk, and is no failure. */
typedef bool perf_record_fn(void *context, struct file_record *record, GError **error);
bool perf_file_walk(struct perf_file *file, perf_record_fn *take, void *context, GError **error);

/* A feature's bytes, or NULL. In the pipe form they are known only after a walk. */
GBytes *perf_file_feature(const struct perf_file *file, enum perf_feature feature);
/* The same for one that is a string. */
char *perf_file_text(const struct perf_file *file, enum perf_feature which);
/* The largest value of the capability @wanted among those PMUs; 0 if the file has none. */
uint64_t perf_file_capability(const struct perf_file *file, const char *pmu_prefix,
			      const char *wanted);
/* Of one of a file's `attrs`. */
uint64_t perf_attr_config3(const struct perf_event_attr *attr);
