#include "daemon/worker/decode/follow/packets.h"

#include <string.h>

#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/decode/follow/scanner.h"
#include "daemon/worker/decode/follow/spool.h"
#include "daemon/worker/decode/guard.h"

#define ETE_IGNORE 0x70
#define ETE_INSTRUMENTATION 0x09
#define INSTRUMENTATION_SIZE 10
#define ADDRESS_IS_TARGET 2
/* Bytes fed at a time when only the start is wanted. */
#define NIBBLE 32

enum parser_state { WANTS_ASYNC, WANTS_INFO, IN_SYNC, WANTS_EXCEPTION_ADDRESS };

struct parser {
	dcd_tree_handle_t tree;
	struct raw_unit unit;
	struct packets packets;
	uint8_t *bytes;
	size_t size;
	enum parser_state state;
	struct packet exception;
	uint32_t sync_offset, last_async; /* of the first A-sync, and of the latest */
	bool from_linux, may_scan;
	struct packet_scanner scanner;
};

void packets_reserve(struct packets *packets, size_t more)
{
	if (packets->count + more <= packets->room)
		return;
	packets->room = MAX(2 * packets->room, packets->count + more);
	packets->items = g_renew(struct packet, packets->items, packets->room);
	packets->times = g_renew(uint32_t, packets->times, packets->room);
}

inline struct packet *packets_add(struct packets *packets, enum packet_type type, uint32_t offset,
				  uint64_t value)
{
	if (G_UNLIKELY(packets->count == packets->room))
		packets_reserve(packets, KIB);
	if (type == PACKET_SYNC)
		packets->after_context = 0;
	packets->items[packets->count] =
		(struct packet){ .type = (uint8_t)type, .offset = offset, .value = value };
	return &packets->items[packets->count++];
}

static void lose(struct parser *parser, enum gap_reason reason, uint32_t offset)
{
	if (parser->state >= IN_SYNC)
		packets_add(&parser->packets, PACKET_LOSS, offset, reason);
	parser->state = WANTS_ASYNC;
}

static void on_fatal_error(void *context, uint32_t offset, bool own_fault)
{
	struct parser *parser = context;

	/* Also before the first sync, which may be what it has just lost. */
	if (own_fault) {
		packets_add(&parser->packets, PACKET_LOSS, offset, GAP_DECODER);
		parser->state = WANTS_ASYNC;
	}
	lose(parser, GAP_DAMAGED, offset);
}

/* Atom packets in a row become one. A PACKET_SYNC always precedes them. */
static inline void add_atoms(struct packets *packets, const ocsd_pkt_atom *atoms, uint32_t offset)
{
	struct packet *last = &packets->items[packets->count - 1];

	if (last->type != PACKET_ATOMS || last->count + atoms->num > MAX_ATOMS)
		last = packets_add(packets, PACKET_ATOMS, offset, 0);
	last->value |= (atoms->En_bits & ((UINT64_C(1) << atoms->num) - 1)) << last->count;
	last->count = (uint16_t)(last->count + atoms->num);
}

static bool changes_context(const struct packet *before, const struct packet *after)
{
	const unsigned both = before->count & after->count;
	const uint64_t ids = (both & CONTEXT_HAS_ID ? UINT32_MAX : 0) |
			     (both & CONTEXT_HAS_VMID ? ~(uint64_t)UINT32_MAX : 0);

	return (before->count ^ after->count) & (CONTEXT_LEVEL | CONTEXT_A64) ||
	       (before->value ^ after->value) & ids;
}

bool packets_rule_out(const struct packets *packets, const struct packet *context)
{
	const struct packet *before, *last;

	if (!packets->after_context)
		return false;
	before = &packets->items[packets->after_context - 1];
	for (last = &packets->items[packets->count - 1];
	     last->type == PACKET_TIME || last->type == PACKET_ADDRESS;)
		last--;
	return last->type == PACKET_ATOMS && !(before->count & CONTEXT_LEVEL) &&
	       changes_context(before, context);
}

void packets_add_context(struct packets *packets, const struct packet *context)
{
	*packets_add(packets, PACKET_CONTEXT, 0, 0) = *context;
	packets->after_context = packets->count;
}

/* A CPU with ETE runs 32-bit code only in user space. */
static bool is_impossible(const struct parser *parser, const struct packet *context)
{
	if (!parser->from_linux)
		return false;
	if (parser->unit.ete && !(context->count & CONTEXT_A64) && context->count & CONTEXT_LEVEL)
		return true;
	return parser->state == IN_SYNC && packets_rule_out(&parser->packets, context);
}

/* Returns false if it is damage. OpenCSD does not set the ids that it has never seen. */
static bool add_context(struct parser *parser, const etmv4_context_t *context, uint32_t offset)
{
	const struct packet packet = {
		.type = PACKET_CONTEXT,
		.count = (uint16_t)(context->EL | (context->SF ? CONTEXT_A64 : 0) |
				    (context->updated_c ? CONTEXT_HAS_ID : 0) |
				    (context->updated_v ? CONTEXT_HAS_VMID : 0)),
		.offset = offset,
		.value = (uint64_t)(context->updated_v ? context->VMID : 0) << 32 |
			 (context->updated_c ? context->ctxtID : 0),
	};

	if (!context->updated)
		return true;
	if (is_impossible(parser, &packet)) {
		lose(parser, GAP_DAMAGED, offset);
		return false;
	}
	packets_add_context(&parser->packets, &packet);
	parser->packets.needs_opencsd |= !context->SF;
	return true;
}

static void add_address(struct parser *parser, const ocsd_etmv4_i_pkt *packet, uint32_t offset)
{
	struct packet *added = packets_add(&parser->packets, PACKET_ADDRESS, offset, 0);

	if (parser->state == WANTS_EXCEPTION_ADDRESS)
		*added = parser->exception;
	added->value = packet->v_addr.val;
	parser->state = IN_SYNC;
}

static bool is_atom(ocsd_etmv4_i_pkt_type type)
{
	return type >= ETM4_PKT_I_ATOM_F6 && type <= ETM4_PKT_I_ATOM_F3;
}

static bool is_address(ocsd_etmv4_i_pkt_type type)
{
	return type >= ETM4_PKT_I_ADDR_MATCH && type <= ETM4_PKT_I_ADDR_L_64IS1;
}

static bool is_address_with_context(ocsd_etmv4_i_pkt_type type)
{
	return type >= ETM4_PKT_I_ADDR_CTXT_L_32IS0 && type <= ETM4_PKT_I_ADDR_CTXT_L_64IS1;
}

/* Packets that a sound trace may hold and that only OpenCSD's own decoder follows. */
static bool is_for_opencsd(const struct raw_unit *unit, ocsd_etmv4_i_pkt_type type)
{
	if (type >= ETM4_PKT_I_COMMIT && type <= ETM4_PKT_I_CANCEL_F3)
		return unit->idr8 > 0;
	if (type == ETM4_PKT_I_Q)
		return unit->configr & CONFIGR_Q_ELEMENTS;
	if (type == ETM4_PKT_I_FUNC_RET)
		return unit->profile == 'M';
	return (type >= ETE_PKT_I_SRC_ADDR_MATCH && type <= ETE_PKT_I_SRC_ADDR_L_64IS1) ||
	       type == ETE_PKT_I_TRANS_ST || type == ETE_PKT_I_TRANS_COMMIT ||
	       type == ETE_PKT_I_TRANS_FAIL || type == ETE_PKT_I_PE_RESET;
}

/* Linux switches on neither a unit's events nor transactional memory. */
static bool is_unknown_to_linux(ocsd_etmv4_i_pkt_type type)
{
	return type == ETM4_PKT_I_EVENT || type == ETE_PKT_I_TRANS_ST ||
	       type == ETE_PKT_I_TRANS_COMMIT;
}

/* Packets that say nothing about the path. */
static bool is_harmless(const struct raw_unit *unit, ocsd_etmv4_i_pkt_type type)
{
	if (type >= ETM4_PKT_I_CCNT_F2 && type <= ETM4_PKT_I_CCNT_F3)
		return unit->configr & CONFIGR_CYCLE_COUNTS;
#if OCSD_VER_NUM >= 0x010400
	if (type == ETE_PKT_I_ITE)
		return true;
#endif
	return type == ETM4_PKT_I_IGNORE || type == ETM4_PKT_I_EVENT ||
	       type == ETM4_PKT_I_EXCEPT_RTN || type == ETE_PKT_I_TS_MARKER ||
	       type == ETM4_PKT_I_ASYNC || type == ETM4_PKT_I_INCOMPLETE_EOT;
}

/* OpenCSD before 1.4 takes the header for a reserved one, and has yet to read the payload. */
static bool blank_instrumentation(struct parser *parser, const ocsd_etmv4_i_pkt *packet,
				  uint32_t offset)
{
	if (packet->type != ETM4_PKT_I_RESERVED || !unit_has_instrumentation(&parser->unit) ||
	    offset >= parser->size || parser->bytes[offset] != ETE_INSTRUMENTATION)
		return false;
	memset(parser->bytes + offset, ETE_IGNORE,
	       MIN(INSTRUMENTATION_SIZE, parser->size - offset));
	return true;
}

static void take_in_sync(struct parser *parser, const ocsd_etmv4_i_pkt *packet, uint32_t offset)
{
	bool ruled_out;

	switch (packet->type) {
	case ETM4_PKT_I_TIMESTAMP:
		packets_add(&parser->packets, PACKET_TIME, offset, packet->ts.timestamp);
		parser->packets.times[parser->packets.n_times++] =
			(uint32_t)parser->packets.count - 1;
		return;
	case ETM4_PKT_I_CTXT:
		add_context(parser, &packet->context, offset);
		return;
	case ETM4_PKT_I_EXCEPT:
		parser->exception = (struct packet){
			.type = PACKET_EXCEPTION,
			.is_target = packet->exception_info.addr_interp == ADDRESS_IS_TARGET,
			.count = packet->exception_info.exceptionType,
			.offset = offset,
		};
		parser->state = WANTS_EXCEPTION_ADDRESS;
		return;
	case ETM4_PKT_I_TRACE_ON:
		packets_add(&parser->packets, PACKET_TRACE_ON, offset, 0);
		return;
	case ETM4_PKT_I_TRACE_INFO:
		packets_add(&parser->packets, PACKET_SYNC, offset, 0);
		return;
	case ETM4_PKT_I_OVERFLOW:
		lose(parser, GAP_OVERFLOW, offset);
		return;
	case ETM4_PKT_I_DISCARD:
		lose(parser, GAP_UNSYNCED, offset);
		return;
	default:
		break;
	}
	ruled_out = parser->from_linux && is_unknown_to_linux(packet->type);
	if (!ruled_out && is_for_opencsd(&parser->unit, packet->type))
		parser->packets.needs_opencsd = true;
	else if (ruled_out || (!is_harmless(&parser->unit, packet->type) &&
			       !blank_instrumentation(parser, packet, offset)))
		lose(parser, GAP_DAMAGED, offset);
}

G_GNUC_NO_INLINE static void take_rare(struct parser *parser, const ocsd_etmv4_i_pkt *packet,
				       uint32_t offset)
{
	if (packet->type == ETM4_PKT_I_ASYNC)
		parser->last_async = offset;
	if (parser->state < IN_SYNC) {
		if (packet->type == ETM4_PKT_I_ASYNC) {
			parser->state = WANTS_INFO;
			parser->sync_offset = MIN(parser->sync_offset, offset);
		} else if (parser->state == WANTS_INFO && packet->type == ETM4_PKT_I_TRACE_INFO) {
			parser->state = IN_SYNC;
			take_in_sync(parser, packet, offset);
		}
	} else if (is_address_with_context(packet->type)) {
		if (add_context(parser, &packet->context, offset))
			add_address(parser, packet, offset);
	} else if (is_address(packet->type)) {
		add_address(parser, packet, offset);
	} else if (parser->state == IN_SYNC) {
		take_in_sync(parser, packet, offset);
	} else if (packet->type != ETM4_PKT_I_INCOMPLETE_EOT) {
		lose(parser, GAP_DAMAGED, offset);
	}
}

static ocsd_datapath_resp_t on_packet(const void *context, ocsd_datapath_op_t operation,
				      ocsd_trc_index_t offset, const void *data)
{
	struct parser *parser = (struct parser *)context;
	const ocsd_etmv4_i_pkt *packet = data;
	BLAME(BLAME_CALLBACK);

	if (operation != OCSD_OP_DATA)
		return OCSD_RESP_CONT;
	if (parser->state == IN_SYNC && is_atom(packet->type))
		add_atoms(&parser->packets, &packet->atom, offset);
	else if (parser->state == IN_SYNC && is_address(packet->type))
		packets_add(&parser->packets, PACKET_ADDRESS, offset, packet->v_addr.val);
	else
		take_rare(parser, packet, offset);
	return OCSD_RESP_CONT;
}

struct parser *parser_new(bool may_scan)
{
	struct parser *parser = g_new0(struct parser, 1);

	parser->may_scan = may_scan;
	packets_reserve(&parser->packets, KIB);
	return parser;
}

void parser_free(struct parser *parser)
{
	ocsd_tree_free(parser->tree);
	g_free(parser->packets.items);
	g_free(parser->packets.times);
	g_free(parser);
}

static void restart(struct parser *parser, uint32_t at)
{
	parser->state = WANTS_ASYNC;
	if (parser->packets.was_scanned)
		packet_scanner_restart(&parser->scanner, at);
	else
		ocsd_reset(parser->tree);
}

static void feed(struct parser *parser, uint32_t from, uint32_t until)
{
	if (!parser->packets.was_scanned) {
		ocsd_feed(parser->tree, parser->bytes, from, until, on_fatal_error, parser);
		return;
	}
	packet_scanner_run(&parser->scanner, until);
	parser->sync_offset = MIN(parser->sync_offset, parser->scanner.first_async);
	parser->last_async = parser->scanner.last_async;
	parser->state = parser->scanner.is_synced ? IN_SYNC : WANTS_ASYNC;
}

static bool begin(struct parser *parser, const struct piece *piece, uint8_t *bytes, bool scans)
{
	struct packets *packets = &parser->packets;
	const struct raw_unit *unit = &piece->stream->unit;

	*packets = (struct packets){ packets->items, .room = packets->room, .times = packets->times,
				     .end_offset = piece->size, .was_scanned = scans };
	parser->from_linux = piece->stream->from_linux;
	if (!ocsd_same_configuration(&parser->unit, unit))
		g_clear_pointer(&parser->tree, ocsd_tree_free);
	parser->unit = *unit;
	if (!scans && !parser->tree)
		parser->tree = ocsd_packet_tree(unit, OCSD_C_API_CB_PKT_SINK, on_packet, parser);
	packet_scanner_init(&parser->scanner, unit, packets, bytes, piece->size + piece->overlap);
	if (piece->failure || (!scans && !parser->tree)) {
		packets_add(packets, PACKET_LOSS, 0, piece->failure ?: GAP_DECODER);
		return false;
	}
	parser->sync_offset = piece->size;
	parser->bytes = bytes;
	parser->size = piece->size + piece->overlap;
	parser->last_async = 0;
	restart(parser, 0);
	return true;
}

/* Where a piece that starts at packet @from, byte @base, takes over from the one before: at the
 * first timestamp after it knows its context and address, or at once if the trace has no
 * timestamps. Both pieces work this out from the same bytes. Returns the index of its first packet,
 * which is @from if there is no such point.
 */
static size_t find_hand_over(const struct parser *parser, size_t from, uint32_t base)
{
	const struct packets *packets = &parser->packets;
	bool has_context = false, has_address = false;
	bool wants_time = parser->unit.configr & CONFIGR_TIMESTAMPS;

	for (size_t i = from; i < packets->count; i++) {
		const struct packet *packet = &packets->items[i];

		/* A packet that starts this late may be cut off in the overlap. */
		if (packet->type == PACKET_LOSS || packet->offset - base > PIECE_OVERLAP - NIBBLE)
			break;
		if (has_context && has_address && (!wants_time || packet->type == PACKET_TIME))
			return i;
		has_context |= packet->type == PACKET_CONTEXT;
		has_address |= packet->type == PACKET_ADDRESS;
	}
	return from;
}

/* The hand-over's packet is kept if it is a timestamp: it dates the end of this piece. */
static void parse_overlap(struct parser *parser, const struct piece *piece)
{
	struct packets *packets = &parser->packets;
	const uint32_t end = piece->size + piece->overlap;
	size_t from, next;

	feed(parser, piece->size, piece->size + ASYNC_SIZE);
	if (parser->last_async != piece->size) {
		lose(parser, GAP_DAMAGED, piece->size);
		parser->scanner.has_given_up = true;
	}
	restart(parser, piece->size);
	from = next = packets->count;
	for (uint32_t at = piece->size; at < end && next == from; at += NIBBLE) {
		feed(parser, at, MIN(at + NIBBLE, end));
		next = find_hand_over(parser, from, piece->size);
	}
	if (next != from)
		packets->end_offset = packets->items[next].offset;
	packets->count = next + (next != from && packets->items[next].type == PACKET_TIME);
	while (packets->n_times && packets->times[packets->n_times - 1] >= packets->count)
		packets->n_times--;
}

/* A run should start at a sync point, but a sink may pad it. */
static void note_skipped_bytes(struct parser *parser, const uint8_t *bytes)
{
	for (uint32_t at = 0; at < parser->sync_offset; at++)
		if (bytes[at] != ETE_IGNORE && bytes[at] != 0)
			parser->packets.starts_unsynced = true;
}

static void read_whole(struct parser *parser, const struct piece *piece)
{
	struct packets *packets = &parser->packets;

	feed(parser, 0, piece->size);
	note_skipped_bytes(parser, parser->bytes);
	if (piece->continued && packets->count) {
		packets->first = find_hand_over(parser, 0, 0);
		packets->first_offset = packets->first ? packets->items[packets->first].offset : 0;
	}
	if (piece->continues)
		parse_overlap(parser, piece);
}

static void read_start(struct parser *parser, const struct piece *piece)
{
	const struct packets *packets = &parser->packets;

	for (uint32_t at = 0; at < piece->size; at += NIBBLE) {
		feed(parser, at, MIN(at + NIBBLE, piece->size));
		if (packets->n_times && packets->items[packets->times[packets->n_times - 1]].value)
			break;
	}
}

static struct packets *parse(struct parser *parser, const struct piece *piece, uint8_t *bytes,
			     void (*read)(struct parser *parser, const struct piece *piece))
{
	if (begin(parser, piece, bytes, parser->may_scan))
		read(parser, piece);
	if (parser->may_scan && parser->scanner.has_given_up && begin(parser, piece, bytes, false))
		read(parser, piece);
	return &parser->packets;
}

struct packets *parser_parse(struct parser *parser, const struct piece *piece, uint8_t *bytes)
{
	return parse(parser, piece, bytes, read_whole);
}

struct packets *parser_peek(struct parser *parser, const struct piece *piece, uint8_t *bytes)
{
	return parse(parser, piece, bytes, read_start);
}

/* A kernel at EL2 keeps the thread id in CONTEXTIDR_EL2, which is traced as the VMID. */
int packet_tid(const struct packet *context, const struct stream *stream, bool bare_metal)
{
	if (!bare_metal && unit_has_tid_in_vmid(&stream->unit))
		return context->count & CONTEXT_HAS_VMID ? (int)(context->value >> 32 & INT_MAX)
							 : -1;
	return context->count & CONTEXT_HAS_ID ? (int)(context->value & INT_MAX) : -1;
}
