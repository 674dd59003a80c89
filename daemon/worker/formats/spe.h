/* The packets and records of Arm's Statistical Profiling Extension. */
#pragma once

#include <string.h>

#include "common/base/util.h"

#define SPE_MAX_PACKET 32 /* of alignment; any other has at most 10 bytes */

enum spe_packet_type {
	SPE_BAD,
	SPE_PADDING,
	SPE_END,
	SPE_TIMESTAMP,
	SPE_ADDRESS,
	SPE_COUNTER,
	SPE_CONTEXT,
	SPE_OPERATION,
	SPE_EVENTS,
	SPE_SOURCE,
};

struct spe_packet {
	enum spe_packet_type type;
	unsigned index; /* or an operation's class */
	uint64_t payload;
	size_t size;
};

/* The packet that starts the @size bytes at @bytes, which lie at @offset of their run. One that is
 * cut short is a bad byte. Eight bytes past the end must be readable.
 */
struct spe_packet spe_packet_at(const uint8_t *bytes, size_t size, uint64_t offset);
/* In the words of perf's dump. */
void spe_packet_describe(const struct spe_packet *packet, GString *text);

/* The addresses and the counters are in the order of their packets' indexes. */
enum spe_field {
	SPE_PC,
	SPE_TARGET,
	SPE_DATA_VIRTUAL,
	SPE_DATA_PHYSICAL,
	SPE_PREVIOUS_TARGET,
	SPE_TOTAL_CYCLES,
	SPE_ISSUE_CYCLES,
	SPE_TRANSLATION_CYCLES,
	SPE_THREAD,
	SPE_KIND, /* the class, above 8 bits of subclass */
	SPE_EVENT_BITS,
	SPE_DATA_SOURCE,
	SPE_TICKS,
	N_SPE_FIELDS
};

enum spe_class { SPE_CLASS_OTHER, SPE_CLASS_ACCESS, SPE_CLASS_BRANCH };

struct spe_record {
	uint64_t values[N_SPE_FIELDS]; /* of two like packets, the later */
	uint32_t fields;	       /* a bit for each that it has */
	uint32_t contexts;	       /* a bit for each index of those packets */
	bool is_spoilt;		       /* by a bad byte, or a packet that came twice */
};

static inline bool spe_has(const struct spe_record *record, enum spe_field field)
{
	return record->fields >> field & 1;
}

#define SPE_ADDRESS_BITS ((UINT64_C(1) << 56) - 1)

/* Without its tag or its exception level, and with the kernel's top byte. */
static inline uint64_t spe_address(uint64_t payload)
{
	return (payload >> 52 & 0xf) == 0xf ? payload | ~SPE_ADDRESS_BITS
					    : payload & SPE_ADDRESS_BITS;
}

enum spe_reading {
	/* From the first byte, and without a record that nothing ends. An unknown packet is bad. */
	SPE_AS_PERF,
	/* From the first byte that is certain to start a record; an unended one is spoilt. */
	SPE_CERTAIN,
};

/* Add packets to @record, from *@at on, until one ends it or *@at has reached @stop. Returns
 * whether it has ended. The other arguments are as for spe_packet_at().
 */
bool spe_record_read(struct spe_record *record, enum spe_reading reading, const uint8_t *bytes,
		     size_t size, uint64_t offset, size_t *at, size_t stop);

/* Of bytes that may begin anywhere within a record: the first place at which one certainly starts,
 * or @size.
 */
size_t spe_find_record(const uint8_t *bytes, size_t size);
