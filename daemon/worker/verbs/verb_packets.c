/* The packets of a session's trace, as OpenCSD describes them, and those of SPE. */
#include <opencsd/c_api/opencsd_c_api.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/cli/terminal.h"
#include "daemon/worker/decode/spe/runs.h"
#include "daemon/worker/replay/replay.h"
#include "daemon/worker/verbs/verbs.h"

#define DESCRIPTION_SIZE 1024
#define SHOWN_BYTES 12

struct packet_listing {
	struct session *session;
	struct json_stream *json; /* NULL for text */
	int64_t stream, left;
	const struct spe_run *run; /* while SPE's are listed */
	GString *text;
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

/* Returns whether to go on. */
static bool print_packet(struct packet_listing *listing, const struct replay_packet *packet,
			 const char *description)
{
	g_autofree char *bytes = text_hex(
		packet->bytes, listing->json ? packet->size : MIN(packet->size, SHOWN_BYTES));

	if (listing->json) {
		g_autofree char *type = g_strndup(description, strcspn(description, " :;"));
		json_object *object = json_object_new_object();

		json_set_id(object, "stream", listing->run ? -1 : packet->stream);
		if (listing->run)
			json_set_id(object, "cpu", listing->run->cpu);
		json_set_count(object, "offset", packet->offset);
		json_set_count(object, "size", packet->size);
		json_set_text(object, "bytes", bytes);
		json_set_text(object, "type", type);
		json_set_text(object, "text", description);
		json_stream_add(listing->json, object);
	} else {
		printf("%10" PRIu64 "  %-*s%s %s\n", packet->offset, 2 * SHOWN_BYTES, bytes,
		       packet->size > SHOWN_BYTES ? "+" : " ", description);
	}
	return !ferror(stdout) && --listing->left != 0;
}

static bool take_packet(void *context, const struct replay_packet *packet)
{
	struct packet_listing *listing = context;
	char description[DESCRIPTION_SIZE] = "";

	ocsd_pkt_str(OCSD_PROTOCOL_ETMV4I, packet->packet, description, sizeof(description));
	if (!listing->json && listing->stream != packet->stream) {
		listing->stream = packet->stream;
		print_heading(listing);
	}
	return print_packet(listing, packet, g_strchomp(description));
}

static bool take_spe_packet(void *context, const struct spe_packet *packet, const uint8_t *bytes,
			    uint64_t offset)
{
	struct packet_listing *listing = context;

	spe_packet_describe(packet, listing->text);
	return print_packet(
		listing,
		&(struct replay_packet){ .offset = offset, .bytes = bytes, .size = packet->size },
		listing->text->str);
}

static bool list_spe(struct packet_listing *listing, GError **error)
{
	g_autofree char *path = store_file(listing->session->store, listing->session->id, "raw");
	g_autoptr(sqlite3) raw = sql_open(path, &raw_format, error);
	g_autoptr(GArray) runs = raw ? spe_runs_load(raw, error) : NULL;

	for (unsigned i = 0; runs && i < runs->len; i++) {
		listing->run = &g_array_index(runs, struct spe_run, i);
		if (!listing->json && listing->run->cpu >= 0)
			printf("SPE, CPU %d\n", listing->run->cpu);
		else if (!listing->json)
			puts("SPE");
		if (!spe_run_packets(raw, listing->run, take_spe_packet, listing, error))
			return !*error;
	}
	return runs;
}

static bool list_trace(struct packet_listing *listing, int64_t stream, GError **error)
{
	AUTO(replay)
	struct replay *replay = replay_open(listing->session->store, listing->session->id, error);

	return replay && replay_packets(replay, MAX(stream, 0), take_packet, listing, error);
}

static bool list_packets(const struct command *command, const char *source, int64_t stream,
			 int64_t limit, GError **error)
{
	AUTO(session)
	struct session *session = session_open(command->store, command->argv[1], error);
	g_autoptr(GString) text = g_string_new(NULL);
	struct json_stream json = { .out = stdout };
	struct packet_listing listing = { session, command->json ? &json : NULL, 0, limit,
					  .text = text };
	bool is_spe;

	if (!session ||
	    !choose_spe(session, stream == ALL_STREAMS ? source : "trace", &is_spe, error) ||
	    (!is_spe && !check_has_trace(session, error)) || !check_stream(session, stream, error))
		return false;
	terminal_begin(command);
	if (!(is_spe ? list_spe(&listing, error) : list_trace(&listing, stream, error)))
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
	g_autofree char *source = NULL;
	const GOptionEntry entries[] = {
		{ "stream", 0, 0, G_OPTION_ARG_INT64, &stream, "Only this row of 'streams'", "ID" },
		{ "lines", 'n', 0, G_OPTION_ARG_INT64, &limit, "Stop after this many packets",
		  "N" },
		{ "source", 0, 0, G_OPTION_ARG_FILENAME, &source,
		  "List these (default: trace, if there is any)", "trace|spe" },
		{ 0 },
	};
	g_autoptr(GError) error = NULL;

	command->details =
		"Each line has the packet's offset among its stream's bytes, those bytes, and what they mean.";
	if (!command_parse(command, entries, 1, 1))
		return EXIT_USAGE;
	if (limit < 0)
		return command_misused(command, "--lines cannot be negative");
	return list_packets(command, source, stream, limit, &error) ? EXIT_SUCCESS
								    : worker_failed(command, error);
}
