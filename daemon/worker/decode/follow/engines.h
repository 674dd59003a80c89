/* The two ways from a piece's packets to its path. Both start from walker_begin(). */
#pragma once

#include "daemon/worker/decode/follow/walker.h"

/* Our own follower, for A64 trace without speculation, a return stack or Q elements. */
bool fast_applies(const struct raw_unit *unit, const struct packets *packets);
void fast_follow(struct walker *walker, const struct packets *packets);

/* OpenCSD's full decoder. */
struct reference;
struct reference *reference_new(struct walker *walker);
void reference_free(struct reference *reference);
void reference_follow(struct reference *reference, const struct packets *packets,
		      const uint8_t *bytes);
