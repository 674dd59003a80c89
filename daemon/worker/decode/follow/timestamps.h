/* Which of a piece's timestamps to believe. */
#pragma once

#include "daemon/worker/decode/follow/clock.h"

/* Add a moment for each timestamp that fits between its neighbours, and turn the others into
 * nothing. @moments has the one for the piece's start.
 */
struct time_doubt timestamps_date(const struct raw_input *source, const struct piece *piece,
				  struct packets *packets, GArray *moments);
