/* Holds the scanner to OpenCSD. */
#pragma once

#include "daemon/worker/decode/follow/packets.h"

/* Parse @bytes, as source_read_piece() gives them, in both ways, and abort if any packet differs.
 * Returns false if the scanner left them to OpenCSD.
 */
bool assert_same_packets(const struct piece *piece, uint8_t *bytes);
