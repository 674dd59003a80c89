/* An operation that SPE sampled, and the chunks in which ID.db keeps them. A row of SQL for each
 * would take most of an import's time.
 */
#pragma once

#include "common/base/util.h"

#define OPERATIONS_PER_CHUNK 4096

/* These numbers are stored. */
enum operation_kind { OPERATION_OTHER, OPERATION_LOAD, OPERATION_STORE, OPERATION_BRANCH };
enum latency_kind { LATENCY_TOTAL, LATENCY_ISSUE, LATENCY_TRANSLATION, N_LATENCY_KINDS };

enum operation_flag {
	OPERATION_HAS_CYCLES = 1 << 0, /* shifted by the kind of latency */
	OPERATION_HAS_OPERAND = 1 << 3,
	OPERATION_HAS_SOURCE = 1 << 4,
	OPERATION_CONDITIONAL = 1 << 5,
	OPERATION_INDIRECT = 1 << 6,
	OPERATION_ATOMIC = 1 << 7, /* it writes, even if it is a load */
};

/* The architecture's bits. */
enum operation_event {
	EVENT_RETIRED = 1 << 1,
	EVENT_L1_ACCESS = 1 << 2,
	EVENT_L1_REFILL = 1 << 3,
	EVENT_TLB_WALK = 1 << 5,
	EVENT_NOT_TAKEN = 1 << 6,
	EVENT_MISPREDICTED = 1 << 7,
	EVENT_LAST_LEVEL_ACCESS = 1 << 8,
	EVENT_LAST_LEVEL_MISS = 1 << 9,
	EVENT_REMOTE = 1 << 10,
	EVENT_SNOOPED = 1 << 23,
};

struct operation {
	int64_t at_ns;	  /* or NO_TIME */
	uint64_t operand; /* the data's address, or a branch's target */
	uint64_t events;
	uint32_t thread_id, site_id, object_id; /* rows of ID.db; the last may be 0 */
	uint16_t cycles[N_LATENCY_KINDS];
	uint16_t source;
	uint16_t kind, flags;
};

static inline bool operation_is_access(const struct operation *operation)
{
	return operation->kind == OPERATION_LOAD || operation->kind == OPERATION_STORE;
}

/* A counter of 12 or 16 bits sticks at its limit. */
static inline bool operation_is_saturated(const struct operation *operation)
{
	return operation->cycles[LATENCY_TOTAL] == 0xfff ||
	       operation->cycles[LATENCY_TOTAL] == 0xffff;
}

/* Some cores report unconditional branches as not taken. */
static inline bool operation_is_taken(const struct operation *branch)
{
	return !(branch->flags & OPERATION_CONDITIONAL && branch->events & EVENT_NOT_TAKEN);
}

const char *operation_kind_name(unsigned kind);

struct data_origin {
	const char *name; /* NULL if it is not known; it is never freed */
	bool is_peer;	  /* another core's cache */
};

/* Where the data came from, by the table of the CPU @midr or else by the events. */
struct data_origin operation_origin(const struct operation *operation, int64_t midr);
bool cpu_tells_peers(int64_t midr);

/* At most OPERATIONS_PER_CHUNK. */
GBytes *operations_pack(const struct operation *operations, size_t count);
/* Returns how many there are, or 0 on failure. */
size_t operations_unpack(const void *bytes, size_t size,
			 struct operation ret_operations[OPERATIONS_PER_CHUNK], GError **error);
