#include "daemon/worker/export/excerpt/trace_encoder.h"

#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/decode/follow/packet_headers.h"

#define ASYNC_ZEROS 11
#define EXTENSION_DISCARD 0x03
#define EXTENSION_OVERFLOW 0x05
#define SHORTEST_ATOM_RUN 4
#define LONGEST_ATOM_RUN 24
#define NON_SECURE_A64 0x30

static void put(struct trace_encoder *encoder, uint64_t byte)
{
	g_byte_array_append(encoder->bytes, &(uint8_t){ (uint8_t)byte }, 1);
	encoder->since_sync++;
}

static void put_bytes(struct trace_encoder *encoder, uint64_t value, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		put(encoder, value >> 8 * i);
}

/* A run is taken atoms, and then one of either kind. */
static void put_atoms(struct trace_encoder *encoder, uint64_t atoms, unsigned count)
{
	static const uint8_t headers[] = { 0, HEADER_ONE_ATOM, HEADER_TWO_ATOMS,
					   HEADER_THREE_ATOMS };

	while (count) {
		const unsigned taken =
			(unsigned)__builtin_ctzll(~atoms | 1U << (LONGEST_ATOM_RUN - 1));
		unsigned used = MIN(taken + 1, count);

		if (used >= SHORTEST_ATOM_RUN) {
			put(encoder, HEADER_ATOM_RUN | (~atoms >> (used - 1) & 1) << 5 |
					     (used - SHORTEST_ATOM_RUN));
		} else {
			used = MIN(count, SHORTEST_ATOM_RUN - 1);
			put(encoder, headers[used] | (atoms & ((1U << used) - 1)));
		}
		atoms >>= used;
		count -= used;
	}
}

static void put_address(struct trace_encoder *encoder, uint64_t address)
{
	const uint64_t changed = address ^ encoder->address;

	if (address & 2) {
		put(encoder, HEADER_HALFWORD_ADDRESS_64);
		put(encoder, address >> 1 & 0x7f);
		put_bytes(encoder, address >> 8, 7);
	} else if (!encoder->has_address || changed >> 17) {
		put(encoder, HEADER_ADDRESS_64);
		put(encoder, address >> 2 & 0x7f);
		put(encoder, address >> 9 & 0x7f);
		put_bytes(encoder, address >> 16, 6);
	} else {
		put(encoder, HEADER_SHORT_ADDRESS);
		put(encoder, (address >> 2 & 0x7f) | (changed >> 9 ? MORE : 0));
		put_bytes(encoder, address >> 9, changed >> 9 != 0);
	}
	encoder->address = address;
	encoder->has_address = !(address & 2);
}

/* Eight bytes have seven bits each, and a ninth has eight. */
static void put_timestamp(struct trace_encoder *encoder, uint64_t ticks)
{
	const uint64_t changed = encoder->has_time ? ticks ^ encoder->ticks : UINT64_MAX;
	bool has_more = true;

	put(encoder, HEADER_TIMESTAMP);
	for (unsigned shift = 0; has_more && shift < 56; shift += 7) {
		has_more = changed >> (shift + 7);
		put(encoder, (ticks >> shift & 0x7f) | (has_more ? MORE : 0));
	}
	put_bytes(encoder, ticks >> 56, has_more);
	encoder->ticks = ticks;
	encoder->has_time = true;
}

static void put_sync(struct trace_encoder *encoder)
{
	for (unsigned i = 0; i < ASYNC_ZEROS; i++)
		put(encoder, HEADER_EXTENSION);
	put(encoder, MORE);
	put(encoder, HEADER_TRACE_INFO);
	put_bytes(encoder, 1, 2); /* it has an INFO section, in which nothing is on */
	encoder->has_address = encoder->has_time = false;
	encoder->since_sync = 0;
}

static void put_loss(struct trace_encoder *encoder, enum gap_reason reason)
{
	if (reason == GAP_DAMAGED) {
		put(encoder, HEADER_RESERVED);
		return;
	}
	put(encoder, HEADER_EXTENSION);
	put(encoder, reason == GAP_OVERFLOW ? EXTENSION_OVERFLOW : EXTENSION_DISCARD);
}

void trace_encode(struct trace_encoder *encoder, const struct packet *packet)
{
	switch ((enum packet_type)packet->type) {
	case PACKET_ATOMS:
		put_atoms(encoder, packet->value, packet->count);
		break;
	case PACKET_EXCEPTION:
		put(encoder, HEADER_EXCEPTION);
		put(encoder, (packet->count & 0x1fU) << 1 | (packet->is_target ? 0x40 : 1));
		put_address(encoder, packet->value);
		break;
	case PACKET_ADDRESS:
		put_address(encoder, packet->value);
		break;
	case PACKET_TIME:
		put_timestamp(encoder, packet->value);
		break;
	case PACKET_TRACE_ON:
		put(encoder, HEADER_TRACE_ON);
		break;
	case PACKET_SYNC:
		put_sync(encoder);
		break;
	case PACKET_LOSS:
		put_loss(encoder, (enum gap_reason)packet->value);
		break;
	default:
		g_assert_not_reached();
	}
}

/* TRCIDR2 gives the size of each id. */
void trace_encode_context(struct trace_encoder *encoder, unsigned level, int tid)
{
	const struct raw_unit *unit = &encoder->stream->unit;
	const bool is_in_vmid = unit_has_tid_in_vmid(unit);
	const unsigned size = tid < 0 ? 0 : MIN(unit->idr2 >> (is_in_vmid ? 10 : 5) & 0x1f, 4);

	put(encoder, HEADER_CONTEXT);
	put(encoder, level | NON_SECURE_A64 | (!size ? 0 : is_in_vmid ? 0x40 : 0x80));
	put_bytes(encoder, (uint64_t)tid, size);
}

void trace_encode_unsynced(struct trace_encoder *encoder)
{
	put(encoder, HEADER_ONE_ATOM);
}
