/* The packets of a session's trace, as OpenCSD describes them. */
#include <opencsd/c_api/opencsd_c_api.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/cli/terminal.h"
#include "daemon/worker/replay/replay.h"
#include "daemon/worker/verbs/verbs.h"

#define DESCRIPTION_SIZE 1024
#define SHOWN_BYTES 12

struct packet_listing {
	struct session *session;
	struct json_stream *json; /* NULL for text */
	int64_t stream, left;
};

static void print_heading(struct packet_listing *listing)
{
	g_autoptr(sqlite3_stmt) row = session_query(
		listing->session, "SELECT buffer, trace_id, cpu FROM streams WHERE id = ?", "l",
		listing->stream);
	g_autofree char *buffer = NULL;

	if (!session_next(listing->session, row))
		return;
	buffer = text_escape(sql_text(row, 0, ""));
	printf("stream %" PRId64 ": buffer %s, trace id 0x%02x", listing->stream, buffer,
	       sql_int(row, 1, 0));
	if (sql_int(row, 2, -1) >= 0)
		printf(", CPU %d", sql_int(row, 2, -1));
	putchar('\n');
}

static void print_json(struct json_stream *json, const struct replay_packet *packet,
		       const char *description)
{
	g_autofree char *bytes = text_hex(packet->bytes, packet->size);
	g_autofree char *type = g_strndup(description, strcspn(description, " :;"));
	json_object *object = json_object_new_object();

	json_set_int(object, "stream", packet->stream);
	json_set_count(object, "offset", packet->offset);
	json_set_count(object, "size", packet->size);
	json_set_text(object, "bytes", bytes);
	json_set_text(object, "type", type);
	json_set_text(object, "text", description);
	json_stream_add(json, object);
}

static bool take_packet(void *context, const struct replay_packet *packet)
{
	struct packet_listing *listing = context;
	char description[DESCRIPTION_SIZE] = "";
	g_autofree char *bytes = NULL;

	ocsd_pkt_str(OCSD_PROTOCOL_ETMV4I, packet->packet, description, sizeof(description));
	g_strchomp(description);
	if (listing->json) {
		print_json(listing->json, packet, description);
	} else {
		if (listing->stream != packet->stream) {
			listing->stream = packet->stream;
			print_heading(listing);
		}
		bytes = text_hex(packet->bytes, MIN(packet->size, SHOWN_BYTES));
		printf("%10" PRIu64 "  %-*s%s %s\n", packet->offset, 2 * SHOWN_BYTES, bytes,
		       packet->size > SHOWN_BYTES ? "+" : " ", description);
	}
	return !ferror(stdout) && --listing->left != 0;
}

static bool list_packets(const struct command *command, int64_t stream, int64_t limit,
			 GError **error)
{
	AUTO(session)
	struct session *session = session_open(command->store, command->argv[1], error);
	AUTO(replay) struct replay *replay = NULL;
	struct json_stream json = { .out = stdout };
	struct packet_listing listing = { session, command->json ? &json : NULL, 0, limit };

	if (!session || !check_has_trace(session, error) || !check_stream(session, stream, error))
		return false;
	replay = replay_open(session->store, session->id, error);
	if (replay)
		terminal_begin(command);
	if (!replay || !replay_packets(replay, MAX(stream, 0), take_packet, &listing, error))
		return false;
	if (command->json)
		json_stream_end(&json);
	if (listing.left == limit)
		log_warning("there are no packets");
	return session_check(session, error);
}

int verb_packets(struct command *command)
{
	gint64 stream = ALL_STREAMS, limit = 0;
	const GOptionEntry entries[] = {
		{ "stream", 0, 0, G_OPTION_ARG_INT64, &stream, "Only this row of 'streams'", "ID" },
		{ "lines", 'n', 0, G_OPTION_ARG_INT64, &limit, "Stop after this many packets",
		  "N" },
		{ 0 },
	};
	g_autoptr(GError) error = NULL;

	command->details =
		"Each line has the packet's offset among its stream's bytes, those bytes, and what they mean.";
	if (!command_parse(command, entries, 1, 1))
		return EXIT_USAGE;
	if (limit < 0)
		return command_misused(command, "--lines cannot be negative");
	return list_packets(command, stream, limit, &error) ? EXIT_SUCCESS
							    : worker_failed(command, error);
}
