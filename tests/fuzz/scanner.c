/* The scanner against OpenCSD's packet processor.
 *
 * The input is a byte of options, the unit's version, four of its registers, and the trace.
 */
#include <string.h>

#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/decode/follow/scanner.h"
#include "daemon/worker/decode/follow/spool.h"
#include "tests/fuzz/target.h"
#include "tests/support/same_packets.h"

enum scanner_option {
	IS_ETMV4 = 1 << 0,
	FROM_LINUX = 1 << 1,
	CONTINUED = 1 << 2,
	CONTINUES = 1 << 3, /* at its last sync point */
};

static void cut_at_last_sync(struct piece *piece, const uint8_t *bytes)
{
	for (uint32_t at = piece->size - MIN(piece->size, ASYNC_SIZE); at > 0; at--)
		if (memcmp(bytes + at, ocsd_async, ASYNC_SIZE) == 0) {
			piece->overlap = MIN(piece->size - at, PIECE_OVERLAP);
			piece->size = at;
			piece->continues = true;
			return;
		}
}

void fuzz_scanner(struct input input)
{
	const uint64_t options = input_number(&input, 1);
	const uint32_t minor = input_number(&input, 1) & 7;
	struct stream stream = {
		.unit = { .trace_id = 0x10, .profile = 'A', .ete = !(options & IS_ETMV4) },
		.from_linux = options & FROM_LINUX
	};
	struct raw_unit *unit = &stream.unit;
	uint32_t *const registers[] = { &unit->configr, &unit->idr0, &unit->idr2, &unit->idr8 };
	struct piece piece = { &stream, .continued = options & CONTINUED };
	g_autofree uint8_t *bytes = g_malloc0(input.size + SCANNER_SLACK);

	unit->idr1 = unit->ete ? 0x4100fff0 : 0x4100f400 | minor << 4;
	unit->devarch = unit->ete ? 0x47705a13 | minor << 16 : 0;
	for (size_t i = 0; i < G_N_ELEMENTS(registers); i++)
		*registers[i] = (uint32_t)input_number(&input, 4);
	if (input.size)
		memcpy(bytes, input.bytes, input.size);
	piece.size = (uint32_t)input.size;
	if (options & CONTINUES)
		cut_at_last_sync(&piece, bytes);
	memset(bytes + piece.size + piece.overlap, 0, SCANNER_SLACK);
	assert_same_packets(&piece, bytes);
}
