/* One thread's means to turn pieces into paths. */
#pragma once

#include "daemon/worker/decode/follow/path.h"
#include "daemon/worker/decode/raw_input.h"

struct follower;

struct follower *follower_new(const struct raw_input *source, enum engine engine);
void follower_free(struct follower *follower);
DEFINE_AUTO(follower)

/* The path, and the blocks in it, last until the next call. It depends on the piece alone. */
const struct path *follower_follow(struct follower *follower, const struct piece *piece,
				   GError **error);
