/* What a session's packets are like, for `doctor --report`. */
#include <stdlib.h>

#include "common/base/json.h"
#include "common/session/session.h"
#include "daemon/worker/decode/follow/engines.h"
#include "daemon/worker/verbs/verbs.h"

static bool survey_stream(const struct raw_input *input, const struct stream *stream,
			  json_object *row, GError **error)
{
	AUTO(parser) struct parser *parser = parser_new(true);
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	uint64_t size = 0, fast_size = 0, timestamps = 0;
	const struct piece *piece;

	for (unsigned i = 0; (piece = stream_piece(stream, i)); i++) {
		const struct packets *packets;

		if (!source_read_piece(input, piece, bytes, error))
			return false;
		packets = parser_parse(parser, piece, bytes->data);
		size += piece->size;
		if (fast_applies(&stream->unit, packets))
			fast_size += piece->size;
		for (size_t k = packets->first; k < packets->count; k++)
			timestamps += packets->items[k].type == PACKET_TIME;
	}
	json_set_id(row, "cpu", stream->unit.cpu);
	json_set_count(row, "bytes", size);
	json_set_count(row, "fast_bytes", fast_size);
	json_set_count(row, "timestamps", timestamps);
	return true;
}

static bool survey(const struct command *command, GError **error)
{
	int64_t id;
	AUTO(store)
	struct store *store = session_locate(command->store, command->argv[1], &id, error);
	g_autofree char *path = store ? store_file(store, id, "raw") : NULL;
	AUTO(raw_input)
	struct raw_input *input = path ? raw_input_open(path, g_get_tmp_dir(), error) : NULL;
	g_autoptr(json_object) rows = json_object_new_array();

	if (!input)
		return false;
	for (unsigned i = 0; i < input->streams->len; i++)
		if (!survey_stream(input, input->streams->pdata[i], json_append_object(rows),
				   error))
			return false;
	json_print(stdout, g_steal_pointer(&rows));
	return true;
}

int verb_survey(struct command *command)
{
	g_autoptr(GError) error = NULL;

	if (!command_parse(command, NULL, 1, 1))
		return EXIT_USAGE;
	return survey(command, &error) ? EXIT_SUCCESS : worker_failed(command, error);
}
