/* Our own reader of packets, for what Linux makes an A64 trace unit emit. It gives exactly what
 * OpenCSD would, or gives up: at anything else, and so at all damage that shows in the bytes.
 */
#pragma once

#include "daemon/worker/decode/follow/packets.h"

struct packet_scanner {
	struct packets *packets;
	const uint8_t *bytes;
	uint32_t at, size;
	bool is_synced, has_given_up;
	uint32_t first_async, last_async; /* the first is UINT32_MAX until there is one */

	unsigned version, vmid_size, id_size;
	uint64_t addresses[3], ticks; /* what packets leave out */
	bool has_context;
};

/* The scanner may read this far past its bytes. */
#define SCANNER_SLACK 32

void packet_scanner_init(struct packet_scanner *scanner, const struct raw_unit *unit,
			 struct packets *packets, const uint8_t *bytes, uint32_t size);
/* Forget all, and look for a sync point from @at on. */
void packet_scanner_restart(struct packet_scanner *scanner, uint32_t at);
/* Add the packets that end by @until. */
void packet_scanner_run(struct packet_scanner *scanner, uint32_t until);
