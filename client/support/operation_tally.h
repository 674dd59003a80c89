/* Sampled operations, added up in groups: by instruction, by variable, or by whatever has a key. */
#pragma once

#include "common/base/json.h"
#include "common/session/operations.h"

struct operation_tally {
	uint64_t key;
	uint32_t site_id, object_id, thread_id; /* of its first operation */
	uint16_t kind, flags;

	uint64_t samples, saturated;
	/* These are weighted, and so estimate all that ran. */
	double count, cycles[N_LATENCY_KINDS], taken, mispredicted, from_peers;
	GHashTable *parts[3]; /* groups within it, by whatever the caller wants; or NULL */
};

/* The group of @key in *@groups. Both are made if they are new. */
struct operation_tally *tally_find(GHashTable **groups, uint64_t key);
/* Add @operation, which is the @cursor's, to that group, and return the group. */
struct operation_tally *tally_operation(GHashTable **groups, uint64_t key,
					const struct operation_cursor *cursor,
					const struct operation *operation);

/* The groups, by the `double` at @offset of each, the largest first. @groups may be NULL. */
GPtrArray *tallies_rank(GHashTable *groups, size_t offset);
#define TALLY_CYCLES offsetof(struct operation_tally, cycles[LATENCY_TOTAL])
#define TALLY_COUNT offsetof(struct operation_tally, count)
#define TALLY_MISPREDICTED offsetof(struct operation_tally, mispredicted)
/* The first of those, or NULL. */
const struct operation_tally *tallies_top(GHashTable *groups, size_t offset);

/* The same for an instruction wherever its image is mapped. */
uint64_t site_key(struct session *session, uint32_t site_id);

/* "chase at list.c:12", or with the address if there is no line. */
char *site_describe(struct session *session, uint32_t site_id);
void site_to_json(json_object *object, struct session *session, uint32_t site_id);
/* "nodes", "[heap]", "anonymous memory at 0x...", or "unknown memory". */
char *object_describe(struct session *session, uint32_t object_id);
void object_to_json(json_object *object, struct session *session, uint32_t object_id);

static inline double percent_of(double part, double whole)
{
	return whole > 0 ? 100 * part / whole : 0;
}
