/* Stands in for daemon/worker/decode/ in a tree that lacks it. */
#include "daemon/worker/decode/decode.h"
#include "daemon/worker/decode/replay.h"

bool decode_stage(UNUSED const char *directory, UNUSED const struct decode_options *options,
		  GError **error)
{
	return fail(error, "this build has no decoder");
}

struct replay *replay_open(UNUSED const struct store *store, UNUSED int64_t id, GError **error)
{
	set_error(error, 0, "this build has no decoder");
	return NULL;
}

void replay_free(UNUSED struct replay *replay)
{
}

bool replay_stream(UNUSED struct replay *replay, UNUSED int64_t stream,
		   UNUSED replay_range_fn *take, UNUSED void *context, GError **error)
{
	return fail(error, "this build has no decoder");
}

bool replay_packets(UNUSED struct replay *replay, UNUSED int64_t stream,
		    UNUSED replay_packet_fn *take, UNUSED void *context, GError **error)
{
	return fail(error, "this build has no decoder");
}
