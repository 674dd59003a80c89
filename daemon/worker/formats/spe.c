#include "daemon/worker/formats/spe.h"

#define LONGEST_HEADED_PACKET 10
#define N_ADDRESSES (SPE_PREVIOUS_TARGET + 1)
#define N_COUNTERS 3

static inline enum spe_packet_type type_of(uint8_t header)
{
	if ((header & 0xf8) == 0xb0)
		return SPE_ADDRESS;
	if ((header & 0xf8) == 0x98)
		return SPE_COUNTER;
	if ((header & 0xfc) == 0x64)
		return SPE_CONTEXT;
	if ((header & 0xfc) == 0x48)
		return SPE_OPERATION;
	if ((header & 0xce) == 0x42)
		return header & 1 ? SPE_SOURCE : SPE_EVENTS;
	return header == 0x71 ? SPE_TIMESTAMP : SPE_BAD;
}

static inline size_t count_zeros(const uint8_t *bytes, size_t size)
{
	size_t count = 0;
	uint64_t word;

	do {
		memcpy(&word, bytes + count, sizeof(word));
		count += word ? (size_t)__builtin_ctzll(word) / 8 : sizeof(word);
	} while (!word && count < size);
	return MIN(count, size);
}

G_ALWAYS_INLINE static inline struct spe_packet read_packet(const uint8_t *bytes, size_t size,
							    uint64_t offset)
{
	const struct spe_packet bad = { SPE_BAD, .size = 1 };
	const bool is_extended = (bytes[0] & 0xfc) == 0x20 && size > 1;
	const uint8_t header = bytes[is_extended];
	const size_t length = (size_t)1 << (header >> 4 & 3);
	struct spe_packet packet = { type_of(header), .size = 1 + is_extended + length };

	if (bytes[0] <= 1)
		return bytes[0] ? (struct spe_packet){ SPE_END, .size = 1 }
				: (struct spe_packet){ SPE_PADDING,
						       .size = count_zeros(bytes, size) };
	if (is_extended && !header) {
		const size_t alignment = (size_t)2 << (bytes[0] & 3);

		return size < alignment
			       ? bad
			       : (struct spe_packet){ SPE_PADDING,
						      .size = alignment - offset % alignment };
	}
	if (packet.type == SPE_ADDRESS || packet.type == SPE_COUNTER)
		packet.index = (is_extended ? (bytes[0] & 3U) << 3 : 0) | (header & 7);
	else if (is_extended)
		return bad;
	else
		packet.index = header & 3;
	if (packet.type == SPE_BAD || packet.size > size)
		return bad;
	memcpy(&packet.payload, bytes + 1 + is_extended, sizeof(packet.payload));
	packet.payload &= UINT64_MAX >> (64 - 8 * length);
	return packet;
}

struct spe_packet spe_packet_at(const uint8_t *bytes, size_t size, uint64_t offset)
{
	return read_packet(bytes, size, offset);
}

static inline void set_field(struct spe_record *record, unsigned field, uint64_t value)
{
	record->is_spoilt |= spe_has(record, field);
	record->fields |= 1U << field;
	record->values[field] = value;
}

/* Addresses and counters of indexes that are not known are passed over. */
static inline bool add_packet(struct spe_record *record, const struct spe_packet *packet)
{
	switch (packet->type) {
	case SPE_BAD:
		record->is_spoilt = true;
		break;
	case SPE_PADDING:
		break;
	case SPE_TIMESTAMP:
		set_field(record, SPE_TICKS, packet->payload);
		return true;
	case SPE_END:
		return true;
	case SPE_ADDRESS:
		if (packet->index < N_ADDRESSES)
			set_field(record, SPE_PC + packet->index, packet->payload);
		break;
	case SPE_COUNTER:
		if (packet->index < N_COUNTERS)
			set_field(record, SPE_TOTAL_CYCLES + packet->index, packet->payload);
		break;
	case SPE_CONTEXT:
		if (!(record->contexts >> packet->index & 1))
			record->fields &= ~(1U << SPE_THREAD);
		record->contexts |= 1U << packet->index;
		set_field(record, SPE_THREAD, packet->payload);
		break;
	case SPE_OPERATION:
		set_field(record, SPE_KIND, packet->index << 8 | packet->payload);
		break;
	case SPE_EVENTS:
		set_field(record, SPE_EVENT_BITS, packet->payload);
		break;
	case SPE_SOURCE:
		set_field(record, SPE_DATA_SOURCE, packet->payload);
		break;
	}
	return false;
}

/* Headers from 0x40 to 0xbf give their payload's size. Any other bad byte stays one. */
static struct spe_packet skip_unknown(const uint8_t *bytes, size_t size)
{
	const bool is_extended = (bytes[0] & 0xfc) == 0x20;
	const uint8_t header = bytes[is_extended];
	const size_t whole = 1U + is_extended + (1U << (header >> 4 & 3));

	return header >= 0x40 && header < 0xc0 && whole <= size
		       ? (struct spe_packet){ SPE_PADDING, .size = whole }
		       : (struct spe_packet){ SPE_BAD, .size = 1 };
}

bool spe_record_read(struct spe_record *record, enum spe_reading reading, const uint8_t *bytes,
		     size_t size, uint64_t offset, size_t *at, size_t stop)
{
	size_t next = *at;
	bool has_ended = false;

	while (next < stop && !has_ended) {
		struct spe_packet packet = read_packet(bytes + next, size - next, offset + next);

		if (G_UNLIKELY(packet.type == SPE_BAD) && reading == SPE_CERTAIN)
			packet = skip_unknown(bytes + next, size - next);
		has_ended = add_packet(record, &packet);
		next += packet.size;
	}
	*at = next;
	return has_ended;
}

/* There is no sync packet. But a true packet starts within the first ten bytes, so all ten readings
 * are followed, the hindmost first. One that meets a bad byte was false. Once a single reading is
 * left, it is the true one.
 */
size_t spe_find_record(const uint8_t *bytes, size_t size)
{
	uint64_t readings = (1 << LONGEST_HEADED_PACKET) - 1; /* by their distance from `at` */
	uint64_t within = readings; /* those that may be inside a record */

	for (size_t at = 0; at < size; at++, readings >>= 1, within >>= 1) {
		struct spe_packet packet;
		uint64_t next;

		if (readings == 1 && !(within & 1))
			return at;
		if (!(readings & 1))
			continue;
		packet = read_packet(bytes + at, size - at, at);
		next = UINT64_C(1) << (bytes[at] ? packet.size : 1);
		if (packet.type == SPE_BAD && readings != 1)
			continue;
		readings |= next;
		if (packet.type == SPE_PADDING
			    ? within & 1
			    : packet.type != SPE_END && packet.type != SPE_TIMESTAMP)
			within |= next;
	}
	return size;
}

static void describe_address(const struct spe_packet *packet, GString *text)
{
	static const char *const names[N_ADDRESSES] = { "PC", "TGT", "VA", "PA", "PBT" };
	const uint64_t payload = packet->payload;

	if (packet->index >= N_ADDRESSES)
		g_string_printf(text, "ADDRESS 0x%" PRIx64 " index=%u", payload, packet->index);
	else if (packet->index == SPE_DATA_VIRTUAL)
		g_string_printf(text, "VA 0x%" PRIx64, payload);
	else if (packet->index == SPE_DATA_PHYSICAL)
		g_string_printf(text, "PA 0x%" PRIx64 " ns=%u ch=%u pat=%x",
				payload & SPE_ADDRESS_BITS, (unsigned)(payload >> 63),
				(unsigned)(payload >> 62 & 1), (unsigned)(payload >> 56 & 0xf));
	else
		g_string_printf(text, "%s 0x%" PRIx64 " el%u ns=%u", names[packet->index],
				payload & SPE_ADDRESS_BITS, (unsigned)(payload >> 61 & 3),
				(unsigned)(payload >> 63));
}

/* @names are for the bits of @bits from the lowest up; NULL for one that has none. */
static void append_bits(GString *text, uint64_t bits, const char *const *names, size_t count)
{
	for (size_t bit = 0; bit < count; bit++)
		if (bits >> bit & 1 && names[bit])
			g_string_append_printf(text, " %s", names[bit]);
}

static void describe_access(unsigned subclass, GString *text)
{
	static const char *const atomics[] = { NULL, NULL, "AT", "EXCL", "AR" };
	static const char *const vectors[] = { [2] = "PRED", [7] = "SG" };
	static const char *const kinds[] = {
		[0x00] = "GP-REG", [0x04] = "SIMD-FP", [0x10] = "UNSPEC-REG", [0x14] = "MTE-TAG",
		[0x20] = "MEMCPY", [0x24] = "MEMSET",  [0x30] = "NV-SYSREG"
	};

	g_string_assign(text, subclass & 1 ? "ST" : "LD");
	if ((subclass & 0xe2) == 2) {
		append_bits(text, subclass, atomics, G_N_ELEMENTS(atomics));
	} else if ((subclass & 0x0a) == 8) {
		g_string_append_printf(text, " EVLEN %u", 32U << (subclass >> 4 & 7));
		append_bits(text, subclass, vectors, G_N_ELEMENTS(vectors));
	} else if ((subclass & ~1U) < G_N_ELEMENTS(kinds) && kinds[subclass & ~1U]) {
		g_string_append_printf(text, " %s", kinds[subclass & ~1U]);
	}
}

static void describe_operation(const struct spe_packet *packet, GString *text)
{
	static const char *const branches[] = { "COND", "IND", "GCS" };
	static const char *const links[] = { "", " CR-BL", " CR-RET", " CR-NON-BL-RET" };
	const unsigned subclass = (unsigned)packet->payload;

	if (packet->index == SPE_CLASS_ACCESS) {
		describe_access(subclass, text);
	} else if (packet->index == SPE_CLASS_BRANCH) {
		g_string_assign(text, "B");
		append_bits(text, subclass, branches, G_N_ELEMENTS(branches));
		g_string_append(text, links[subclass >> 3 & 3]);
	} else if (packet->index != SPE_CLASS_OTHER) {
		g_string_printf(text, "OPERATION 0x%x class=%u", subclass, packet->index);
	} else if ((subclass & 0x89) == 8) {
		g_string_printf(text, "SVE-OTHER EVLEN %u", 32U << (subclass >> 4 & 7));
	} else {
		g_string_assign(text, subclass & 1 ? "OTHER COND-SELECT" : "OTHER INSN-OTHER");
	}
}

void spe_packet_describe(const struct spe_packet *packet, GString *text)
{
	static const char *const counters[N_COUNTERS] = { " TOT", " ISSUE", " XLAT" };
	static const char *const events[] = {
		"EXCEPTION-GEN", "RETIRED",	     "L1D-ACCESS",
		"L1D-REFILL",	 "TLB-ACCESS",	     "TLB-REFILL",
		"NOT-TAKEN",	 "MISPRED",	     "LLC-ACCESS",
		"LLC-REFILL",	 "REMOTE-ACCESS",    "ALIGNMENT",
		[16] = "TXN",	 "SVE-PARTIAL-PRED", "SVE-EMPTY-PRED",
		"L2D-ACCESS",	 "L2D-MISS",	     "HITM",
		"LFB",		 "SNOOPED",
	};

	switch (packet->type) {
	case SPE_BAD:
	case SPE_PADDING:
	case SPE_END:
		g_string_assign(text, packet->type == SPE_BAD	? "BAD"
				      : packet->type == SPE_END ? "END"
								: "PAD");
		break;
	case SPE_TIMESTAMP:
	case SPE_SOURCE:
		g_string_printf(text, "%s %" PRIu64,
				packet->type == SPE_SOURCE ? "DATA-SOURCE" : "TS", packet->payload);
		break;
	case SPE_ADDRESS:
		describe_address(packet, text);
		break;
	case SPE_COUNTER:
		g_string_printf(text, "LAT %" PRIu64, packet->payload);
		if (packet->index < N_COUNTERS)
			g_string_append(text, counters[packet->index]);
		else
			g_string_append_printf(text, " index=%u", packet->index);
		break;
	case SPE_CONTEXT:
		g_string_printf(text, "CONTEXT 0x%" PRIx64 " el%u", packet->payload,
				packet->index + 1);
		break;
	case SPE_OPERATION:
		describe_operation(packet, text);
		break;
	case SPE_EVENTS:
		g_string_assign(text, "EV");
		append_bits(text, packet->payload, events, G_N_ELEMENTS(events));
		break;
	}
}
