/* A piece's packets, read by our scanner or by OpenCSD, and boiled down to what following needs. */
#pragma once

#include "daemon/worker/decode/raw_input.h"

#define MAX_ATOMS 64

enum packet_type {
	PACKET_ATOMS, /* `count` of them, the oldest in bit 0; 1 is taken */
	PACKET_ADDRESS,
	PACKET_TIME,
	PACKET_CONTEXT,	  /* `count` has the CONTEXT_ bits; the value is VMID << 32 | context id, as
			     far as it has them */
	PACKET_EXCEPTION, /* `count` is its type, and the value its return address */
	PACKET_TRACE_ON,
	PACKET_SYNC, /* an A-sync and a Trace Info */
	PACKET_LOSS, /* the value is an enum gap_reason; a PACKET_SYNC comes next, if anything */
};

enum {
	CONTEXT_LEVEL = 3, /* the exception level */
	CONTEXT_A64 = 1 << 2,
	CONTEXT_HAS_ID = 1 << 3,
	CONTEXT_HAS_VMID = 1 << 4,
};

struct packet {
	uint8_t type;
	bool is_target; /* of an exception: its address is also the last branch's target */
	uint16_t count;
	uint32_t offset; /* in the piece */
	uint64_t value;
};

struct packets {
	struct packet *items;
	size_t count, room;
	uint32_t *times; /* the indexes of those that are timestamps */
	size_t n_times;
	size_t after_context; /* the index after the sync period's last context, or 0 */
	/* The piece's own packets start at this index and offset; those before only set the state.
	 * Its last ends at end_offset, which may be in the overlap.
	 */
	size_t first;
	uint32_t first_offset, end_offset;
	bool starts_unsynced; /* there is trace before its first sync point */
	bool needs_opencsd;   /* there are packets that the fast engine does not follow */
	bool was_scanned;     /* and not read by OpenCSD */
};

struct parser;

/* Unless it @may_scan, it leaves every piece to OpenCSD. */
struct parser *parser_new(bool may_scan);
void parser_free(struct parser *parser);
DEFINE_AUTO(parser)

/* Parse @bytes, from source_read_piece(). The result lasts until the next call. Packets that
 * this OpenCSD does not know, and that do not bear on the path, are overwritten with padding.
 */
struct packets *parser_parse(struct parser *parser, const struct piece *piece, uint8_t *bytes);
/* Only as far as the first timestamp that is not zero. */
struct packets *parser_peek(struct parser *parser, const struct piece *piece, uint8_t *bytes);

void packets_reserve(struct packets *packets, size_t more);
struct packet *packets_add(struct packets *packets, enum packet_type type, uint32_t offset,
			   uint64_t value);

/* Would code in user space have changed its own context, with no exception and no break in the
 * trace? */
bool packets_rule_out(const struct packets *packets, const struct packet *context);
void packets_add_context(struct packets *packets, const struct packet *context);

/* The thread id in a context packet, or -1 if it has none. */
int packet_tid(const struct packet *context, const struct stream *stream, bool bare_metal);
