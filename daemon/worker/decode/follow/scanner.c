#include "daemon/worker/decode/follow/scanner.h"

#include <string.h>

#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/decode/follow/packet_headers.h"

#define VERSION_4_1 0x41
#define VERSION_4_3 0x43
#define VERSION_ETE 0x50
#define VERSION_ETE_1_1 0x51
#define ETE_RESET 0
#define ETE_TRANSACTION_FAILURE 0x18

/* The atoms of each header from 0xc0 on, the oldest in bit 0, and their number from bit 24 on. */
#define ATOMS(count, bits) ((count) << 24 | (bits))
#define RUN(n, last) ATOMS((n) + 4, ((1 << ((n) + 3)) - 1) | (last) << ((n) + 3))
#define SEVEN_RUNS(n, last)                                                       \
	RUN(n, last), RUN((n) + 1, last), RUN((n) + 2, last), RUN((n) + 3, last), \
		RUN((n) + 4, last), RUN((n) + 5, last), RUN((n) + 6, last)
#define RUNS(last) SEVEN_RUNS(0, last), SEVEN_RUNS(7, last), SEVEN_RUNS(14, last)

static const uint32_t atoms_of[64] = {
	RUNS(1),     ATOMS(5, 0x00), ATOMS(5, 0x0a), ATOMS(5, 0x15), ATOMS(2, 0),   ATOMS(2, 1),
	ATOMS(2, 2), ATOMS(2, 3),    ATOMS(4, 0xe),  ATOMS(4, 0x0),  ATOMS(4, 0xa), ATOMS(4, 0x5),
	RUNS(0),     ATOMS(5, 0x1e), ATOMS(1, 0),    ATOMS(1, 1),    ATOMS(3, 0),   ATOMS(3, 1),
	ATOMS(3, 2), ATOMS(3, 3),    ATOMS(3, 4),    ATOMS(3, 5),    ATOMS(3, 6),   ATOMS(3, 7),
};

void packet_scanner_init(struct packet_scanner *scanner, const struct raw_unit *unit,
			 struct packets *packets, const uint8_t *bytes, uint32_t size)
{
	const unsigned version = unit_version(unit), vmid_size = unit->idr2 >> 10 & 0x1f;
	const bool is_known_size =
		vmid_size == 1 || (version >= VERSION_4_1 && (vmid_size == 2 || vmid_size == 4));

	*scanner = (struct packet_scanner){ packets,
					    bytes,
					    .size = size,
					    .first_async = UINT32_MAX,
					    .version = version,
					    .vmid_size = is_known_size ? vmid_size : 0,
					    .id_size = (unit->idr2 >> 5 & 0x1f) == 4 ? 4 : 0 };
	scanner->has_given_up = unit->profile != 'A' || version >> 4 != (unit->ete ? 5U : 4U);
}

void packet_scanner_restart(struct packet_scanner *scanner, uint32_t at)
{
	scanner->at = at;
	scanner->is_synced = scanner->has_context = false;
}

static inline uint64_t word_at(const uint8_t *at)
{
	uint64_t word;

	memcpy(&word, at, sizeof(word));
	return GUINT64_FROM_LE(word);
}

static inline uint64_t low_bits(unsigned count)
{
	return UINT64_MAX >> (64 - count);
}

/* @at is after the header. Bits 2 to 15 come in two bytes of seven. */
static inline uint64_t long_address(const uint8_t *at)
{
	const uint64_t word = word_at(at);

	return (word & ~UINT64_C(0xffff)) | (word & 0x7f) << 2 | (word & 0x7f00) << 1;
}

/* Returns the size of the packet at @at, having updated @address; 0 if it is no plain address. */
static inline size_t read_address(const uint8_t *at, const uint64_t known[3], uint64_t *address)
{
	if (*at == HEADER_SHORT_ADDRESS) {
		const uint64_t has_more = at[1] >> 7, mask = 0x1ff | (0x1fe00 & -has_more);

		*address =
			(known[0] & ~mask) | (((at[1] & 0x7fU) << 2 | (unsigned)at[2] << 9) & mask);
		return 2 + has_more;
	}
	if (*at >= HEADER_SAME_ADDRESS && *at <= HEADER_SAME_ADDRESS + 2) {
		*address = *at == HEADER_SAME_ADDRESS	    ? known[0]
			   : *at == HEADER_SAME_ADDRESS + 1 ? known[1]
							    : known[2];
		return 1;
	}
	if (*at != HEADER_ADDRESS_32 && *at != HEADER_ADDRESS_64)
		return 0;
	*address = long_address(at + 1);
	if (*at == HEADER_ADDRESS_64)
		return 9;
	*address = (known[0] & ~low_bits(32)) | (uint32_t)*address;
	return 5;
}

static inline void remember(uint64_t known[3], uint64_t address)
{
	known[2] = known[1];
	known[1] = known[0];
	known[0] = address;
}

/* Up to eight bytes of seven bits, and then a whole one. Returns the packet's size. */
static inline size_t read_timestamp(const uint8_t *at, uint64_t *ticks)
{
	uint64_t bits = 0;
	unsigned count = 0;

	if (G_LIKELY(!(at[1] & at[2] & MORE))) {
		const uint64_t has_more = at[1] >> 7, mask = 0x7f | (0x3f80 & -has_more);

		*ticks = (*ticks & ~mask) | (((at[1] & 0x7fU) | (unsigned)at[2] << 7) & mask);
		return 2 + has_more;
	}
	do
		bits |= (uint64_t)(at[1 + count] & 0x7f) << 7 * count;
	while (at[++count] & MORE && count < 8);
	if (at[count] & MORE) {
		*ticks = bits | (uint64_t)at[9] << 56;
		return 10;
	}
	*ticks = (*ticks & ~low_bits(7 * count)) | bits;
	return 1 + count;
}

/* Atoms, plain addresses and timestamps, which are nearly all. Each takes at most one item for each
 * of its bytes. Stops at any other packet, or one that does not end by @until.
 */
static void scan_common(struct packet_scanner *scanner, uint32_t until)
{
	struct packets *packets = scanner->packets;
	const uint8_t *const bytes = scanner->bytes, *const end = bytes + until;
	const uint8_t *at = bytes + scanner->at;
	struct packet *const items = packets->items, *out = items + packets->count;
	uint32_t *times = packets->times + packets->n_times;
	uint64_t known[3] = { scanner->addresses[0], scanner->addresses[1], scanner->addresses[2] };
	uint64_t ticks = scanner->ticks, value;
	size_t size;

	while (at < end) {
		uint32_t offset = (uint32_t)(at - bytes);

		if (*at >= HEADER_ATOM_RUN) {
			unsigned count = 0;

			value = 0;
			if (G_UNLIKELY(out[-1].type == PACKET_ATOMS) &&
			    out[-1].count + (atoms_of[*at & 63] >> 24) <= MAX_ATOMS) {
				out--;
				value = out->value;
				count = out->count;
				offset = out->offset;
			}
			do {
				const uint32_t atoms = atoms_of[*at & 63];

				if (G_UNLIKELY(count + (atoms >> 24) > MAX_ATOMS))
					break;
				value |= (uint64_t)(atoms & 0xffffff) << count;
				count += atoms >> 24;
			} while (*++at >= HEADER_ATOM_RUN && at < end);
			*out++ = (struct packet){ PACKET_ATOMS, false, (uint16_t)count, offset,
						  value };
		} else if (*at == HEADER_TIMESTAMP) {
			value = ticks;
			size = read_timestamp(at, &value);
			if (G_UNLIKELY(at + size > end))
				break;
			*times++ = (uint32_t)(out - items);
			*out++ = (struct packet){ PACKET_TIME, .offset = offset,
						  .value = ticks = value };
			at += size;
		} else {
			size = read_address(at, known, &value);
			if (G_UNLIKELY(!size || at + size > end || !scanner->has_context))
				break;
			remember(known, value);
			*out++ =
				(struct packet){ PACKET_ADDRESS, .offset = offset, .value = value };
			at += size;
		}
	}
	memcpy(scanner->addresses, known, sizeof(known));
	scanner->ticks = ticks;
	scanner->at = (uint32_t)(at - bytes);
	packets->count = (size_t)(out - items);
	packets->n_times = (size_t)(times - packets->times);
}

/* The functions below return the size of what they read, or 0 to give up. They work on a copy of
 * the scanner, which is dropped if the packet turns out to be cut short.
 */

static size_t scan_context(struct packet_scanner *scanner, const uint8_t *at, uint32_t offset)
{
	const bool has_vmid = *at & 0x40, has_id = *at & 0x80, is_a64 = *at & 0x10;
	const size_t id_at = 1 + (has_vmid ? scanner->vmid_size : 0);
	struct packet context = { PACKET_CONTEXT, .offset = offset,
				  .count = (uint16_t)((*at & CONTEXT_LEVEL) | CONTEXT_A64 |
						      (has_id ? CONTEXT_HAS_ID : 0) |
						      (has_vmid ? CONTEXT_HAS_VMID : 0)) };

	if (!is_a64 || (has_vmid && !scanner->vmid_size) || (has_id && !scanner->id_size))
		return 0;
	if (has_vmid)
		context.value = (word_at(at + 1) & low_bits(8 * scanner->vmid_size)) << 32;
	if (has_id)
		context.value |= (uint32_t)word_at(at + id_at);
	if (packets_rule_out(scanner->packets, &context))
		return 0;
	scanner->has_context = true;
	packets_add_context(scanner->packets, &context);
	return id_at + (has_id ? scanner->id_size : 0);
}

/* Until a context has said that the code is A64, OpenCSD takes 32 bits for a whole address. */
static size_t scan_address(struct packet_scanner *scanner, const uint8_t *at, uint32_t offset)
{
	const uint64_t upper = scanner->addresses[0] & ~low_bits(32);
	uint64_t address = long_address(at + 1);
	size_t size = *at == HEADER_ADDRESS_64_CONTEXT ? 9 : 5, context;

	if (upper && !scanner->has_context &&
	    (*at == HEADER_ADDRESS_32 || *at == HEADER_ADDRESS_32_CONTEXT))
		return 0;
	if (*at == HEADER_ADDRESS_32_CONTEXT || *at == HEADER_ADDRESS_64_CONTEXT) {
		address = size == 9 ? address : upper | (uint32_t)address;
		context = scan_context(scanner, at + size, offset);
		size = context ? size + context : 0;
	} else {
		size = read_address(at, scanner->addresses, &address);
	}
	remember(scanner->addresses, address);
	packets_add(scanner->packets, PACKET_ADDRESS, offset, address);
	return size;
}

static size_t scan_exception(struct packet_scanner *scanner, const uint8_t *at, uint32_t offset)
{
	const unsigned type = at[1] >> 1 & 0x1f;
	struct packet *added;
	size_t size;

	if (at[1] & MORE || (scanner->version >= VERSION_ETE &&
			     (type == ETE_RESET || type == ETE_TRANSACTION_FAILURE)))
		return 0;
	size = scan_address(scanner, at + 2, offset + 2);
	added = &scanner->packets->items[scanner->packets->count - 1];
	*added = (struct packet){ PACKET_EXCEPTION, (at[1] & 0x41) == 0x40, (uint16_t)type, offset,
				  added->value };
	return size ? 2 + size : 0;
}

/* With at most its first field, which says nothing of the path. */
static size_t scan_trace_info(struct packet_scanner *scanner, const uint8_t *at, uint32_t offset)
{
	if (at[1] > 1 || (at[1] && at[2] & MORE))
		return 0;
	memset(scanner->addresses, 0, sizeof(scanner->addresses));
	scanner->ticks = 0;
	scanner->is_synced = true;
	packets_add(scanner->packets, PACKET_SYNC, offset, 0);
	return 2 + (size_t)at[1];
}

static size_t scan_rare(struct packet_scanner *scanner, const uint8_t *at, uint32_t offset)
{
	size_t size;

	if (*at == HEADER_EXTENSION) {
		scanner->first_async = MIN(scanner->first_async, offset);
		scanner->last_async = offset;
		return memcmp(at, ocsd_async, ASYNC_SIZE) == 0 ? ASYNC_SIZE : 0;
	}
	if (*at == HEADER_TRACE_INFO)
		return scan_trace_info(scanner, at, offset);
	if (!scanner->is_synced)
		return 0;
	switch (*at) {
	case HEADER_TRACE_ON:
		packets_add(scanner->packets, PACKET_TRACE_ON, offset, 0);
		return 1;
	case HEADER_EXCEPTION:
		return scan_exception(scanner, at, offset);
	case HEADER_CONTEXT:
		size = scan_context(scanner, at + 1, offset);
		return size ? 1 + size : 0;
	case HEADER_SAME_CONTEXT:
		return 1;
	case HEADER_EXCEPTION_RETURN:
		return scanner->version < VERSION_ETE;
	case HEADER_IGNORE:
		return scanner->version >= VERSION_4_3;
	case HEADER_TIMESTAMP_MARKER:
		return scanner->version >= VERSION_ETE_1_1;
	case HEADER_TIMESTAMP:
		return SCANNER_SLACK; /* it is cut short, or scan_common() would have had it */
	default:
		return scan_address(scanner, at, offset);
	}
}

/* Returns false if it gives up, or if the packet at `at` does not end by @until. */
static bool take_rare_packet(struct packet_scanner *scanner, uint32_t until)
{
	struct packet_scanner after = *scanner;
	const struct packets before = *scanner->packets;
	const size_t size = scan_rare(&after, scanner->bytes + scanner->at, scanner->at);

	if (size && size <= until - scanner->at) {
		*scanner = after;
		scanner->at += (uint32_t)size;
		return true;
	}
	scanner->packets->count = before.count;
	scanner->packets->after_context = before.after_context;
	scanner->has_given_up = !size;
	return false;
}

/* To the last zeros of the first long row of them. If that is no A-sync, the scanner will give up.
 */
static void seek_async(struct packet_scanner *scanner)
{
	const uint8_t *const end = scanner->bytes + scanner->size;
	const uint8_t *at = memmem(scanner->bytes + scanner->at, scanner->size - scanner->at,
				   ocsd_async, ASYNC_SIZE - 1);

	while (at && at + ASYNC_SIZE <= end && !at[ASYNC_SIZE - 1])
		at++;
	scanner->at =
		at && at + ASYNC_SIZE <= end ? (uint32_t)(at - scanner->bytes) : scanner->size;
}

void packet_scanner_run(struct packet_scanner *scanner, uint32_t until)
{
	if (scanner->has_given_up || scanner->at >= until)
		return;
	packets_reserve(scanner->packets, until - scanner->at);
	if (scanner->first_async == UINT32_MAX)
		seek_async(scanner);
	do
		if (scanner->is_synced)
			scan_common(scanner, until);
	while (scanner->at < until && take_rare_packet(scanner, until));
}
