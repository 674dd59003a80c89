#include "daemon/worker/decode/follow/follower.h"

#include "daemon/worker/decode/follow/engines.h"
#include "daemon/worker/decode/guard.h"

struct follower {
	enum engine engine;
	GByteArray *bytes;
	GArray *moments;
	struct parser *parser;
	struct reference *reference;
	struct walker walker;
};

struct follower *follower_new(const struct raw_input *source, enum engine engine)
{
	struct follower *follower = g_new0(struct follower, 1);

	follower->engine = engine;
	follower->bytes = g_byte_array_new();
	follower->moments = g_array_new(false, false, sizeof(struct clock_moment));
	follower->parser = parser_new(engine == ENGINE_FAST);
	follower->reference = reference_new(&follower->walker);
	walker_init(&follower->walker, source);
	return follower;
}

void follower_free(struct follower *follower)
{
	walker_clear(&follower->walker);
	reference_free(follower->reference);
	parser_free(follower->parser);
	g_array_unref(follower->moments);
	g_byte_array_unref(follower->bytes);
	g_free(follower);
}

const struct path *follower_follow(struct follower *follower, const struct piece *piece,
				   GError **error)
{
	struct walker *walker = &follower->walker;
	struct packets *packets;

	if (!source_read_piece(walker->source, piece, follower->bytes, error))
		return NULL;
	guard_enter(piece);
	packets = parser_parse(follower->parser, piece, follower->bytes->data);
	walker->path.doubt = clock_date(walker->source, piece, packets, follower->moments);
	walker_begin(walker, piece, follower->moments);
	if (packets->starts_unsynced && piece->loss == GAP_NONE && !packets->first)
		walker_loss(walker, GAP_UNSYNCED);
	if (follower->engine == ENGINE_FAST && fast_applies(&piece->stream->unit, packets))
		fast_follow(walker, packets);
	else
		reference_follow(follower->reference, packets, follower->bytes->data);
	guard_leave();
	return &walker->path;
}
