#include "daemon/worker/gdb/server.h"

#include <string.h>

#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/gdb/motion.h"
#include "daemon/worker/gdb/packet_link.h"
#include "daemon/worker/gdb/registers.h"

#define REFUSED "E01"
#define MAX_READ (LINK_PACKET_SIZE / 4)

/* Sending a packet from Python makes gdb forget its frames, which it does not survive while it
 * unwinds. So two requests are accesses to addresses that no process can have. A read of just
 * CALLER_SIZE bytes asks for the caller of a frame, and a write gives the user's breakpoints.
 */
#define CALLER_WINDOW (UINT64_C(1) << 54)
#define CALLER_SIZE 17
#define USERS_WINDOW (UINT64_C(3) << 53)
#define USERS_WINDOW_SIZE (64 * MIB)

struct gdb_server {
	struct debuggee *debuggee;
	struct packet_link link;
	GString *reply;
	GString *document; /* that gdb is reading in parts */

	struct debuggee_thread *examined;
	struct debuggee_thread *resumed; /* NULL for all */
	struct debuggee_thread *moved;	 /* since the user last had a stop, or NULL */
	bool was_interrupted;		 /* by new code */
	GArray *breakpoints, *users, *ever_set;
	int64_t searched_from_ns; /* by runs of all threads for the user's breakpoints, or NO_TIME
				   */
};

/* Takes a hexadecimal number and the separator after it. */
static uint64_t take_number(const char **text)
{
	char *end;
	const uint64_t number = g_ascii_strtoull(*text, &end, 16);

	*text = end + (*end != '\0');
	return number;
}

static struct debuggee_thread *take_thread(const struct gdb_server *server, const char **text)
{
	return debuggee_find(server->debuggee, (int64_t)take_number(text));
}

static void answer(const struct gdb_server *server, const char *text)
{
	g_string_assign(server->reply, text);
}

static void add_address(GArray *addresses, uint64_t address)
{
	if (!addresses_hold(addresses, address))
		g_array_insert_val(addresses, address_index(addresses, address), address);
}

static void on_supported(struct gdb_server *server, UNUSED const char *text)
{
	g_string_printf(server->reply,
			"PacketSize=%zx;QStartNoAckMode+;ReverseStep+;ReverseContinue+;swbreak+;"
			"qXfer:features:read+;qXfer:threads:read+;qXfer:libraries:read+",
			LINK_PACKET_SIZE);
}

static void on_no_acks(struct gdb_server *server, UNUSED const char *text)
{
	server->link.omits_acks = true;
	answer(server, "OK");
}

static void list_gdb_threads(const struct debuggee *debuggee, GString *xml)
{
	g_string_append(xml, "<threads>");
	for (unsigned i = 0; i < debuggee->threads->len; i++) {
		const struct debuggee_thread *thread = debuggee->threads->pdata[i];
		g_autofree char *doubt = debuggee_doubt(debuggee, thread);
		g_autofree char *safe_doubt = text_escape(doubt ?: "");
		g_autofree char *name = text_escape(thread->thread->comm ?: "?");
		/* XML refuses some characters that are valid in UTF-8. */
		g_auto(GStrv) parts = g_regex_split_simple("[\\x{fffe}\\x{ffff}]", name, 0, 0);
		g_autofree char *legal_name = g_strjoinv("?", parts);
		g_autofree char *element =
			g_markup_printf_escaped("<thread id=\"%x\" name=\"%s\">%s</thread>",
						(unsigned)thread->id, legal_name, safe_doubt);

		g_string_append(xml, element);
	}
	g_string_append(xml, "</threads>");
}

static bool make_document(const struct gdb_server *server, const char *object)
{
	g_autoptr(GError) error = NULL;

	g_string_truncate(server->document, 0);
	if (g_str_has_prefix(object, "features:"))
		registers_describe(server->debuggee, server->document);
	else if (g_str_has_prefix(object, "threads:"))
		list_gdb_threads(server->debuggee, server->document);
	else if (g_str_has_prefix(object, "libraries:") &&
		 !code_map_list(server->debuggee->code, server->document, &error))
		log_error("%s", error->message);
	return server->document->len && !error;
}

/* OBJECT:read:ANNEX:OFFSET,LENGTH */
static void on_transfer(struct gdb_server *server, const char *text)
{
	const char *window = (strrchr(text, ':') ?: text - 1) + 1;
	const uint64_t offset = take_number(&window), length = take_number(&window);
	const GString *document = server->document;
	size_t size;

	if ((!offset && !make_document(server, text)) || offset > document->len) {
		answer(server, REFUSED);
		return;
	}
	size = MIN(MIN(length, MAX_READ), document->len - offset);
	answer(server, offset + size < document->len ? "m" : "l");
	g_string_append_len(server->reply, document->str + offset, (gssize)size);
}

static void on_first_stop(struct gdb_server *server, UNUSED const char *text)
{
	g_string_printf(server->reply, "T05thread:%x;", (unsigned)server->debuggee->leader->id);
}

static void on_examine(struct gdb_server *server, const char *text)
{
	server->examined = take_thread(server, &text) ?: server->debuggee->leader;
	answer(server, "OK");
}

static void on_choose_resumed(struct gdb_server *server, const char *text)
{
	server->resumed = take_thread(server, &text);
	answer(server, "OK");
}

static void on_is_alive(struct gdb_server *server, const char *text)
{
	answer(server, take_thread(server, &text) ? "OK" : REFUSED);
}

static void on_registers(struct gdb_server *server, UNUSED const char *text)
{
	registers_encode(server->debuggee, server->examined, server->reply);
}

/* Its pc, which is 0 if unknown, its key, and whether the thread stands where the core has it. */
static void answer_caller(const struct gdb_server *server, struct debuggee_thread *thread,
			  uint64_t key)
{
	const uint8_t is_at_core = debuggee_core(server->debuggee, thread) != NULL;
	struct keyed_frame caller;

	if (!callers_next(thread->callers, key, &caller))
		caller = (struct keyed_frame){ .key = NO_FRAME_KEY + (key == NO_FRAME_KEY) };
	caller.key = debuggee_key(thread, caller.key);
	packet_add_hex(server->reply, &caller.pc, sizeof(caller.pc));
	packet_add_hex(server->reply, &caller.key, sizeof(caller.key));
	packet_add_hex(server->reply, &is_at_core, sizeof(is_at_core));
}

/* The past cannot be written. A long list of breakpoints comes in parts. */
static void on_write(struct gdb_server *server, const char *text)
{
	const uint64_t offset = take_number(&text) - USERS_WINDOW;
	const size_t digits = 2 * sizeof(uint64_t);

	answer(server, offset < USERS_WINDOW_SIZE ? "OK" : REFUSED);
	if (!offset)
		g_array_set_size(server->users, 0);
	for (take_number(&text); offset < USERS_WINDOW_SIZE && strnlen(text, digits) == digits;
	     text += digits) {
		g_autofree char *big_endian = g_strndup(text, digits);
		const uint64_t address = g_ascii_strtoull(big_endian, NULL, 16);

		if (address)
			add_address(server->users, address);
	}
}

static void on_memory(struct gdb_server *server, const char *text)
{
	const uint64_t address = take_number(&text), length = take_number(&text);
	const size_t wanted = MIN(length, MAX_READ);
	struct debuggee *debuggee = server->debuggee;
	const struct spot *spot = debuggee_spot(debuggee, server->examined);
	const uint64_t rank = (address - CALLER_WINDOW) / FRAME_KEYS;
	uint8_t bytes[MAX_READ];
	size_t size = 0;

	if (length == CALLER_SIZE && rank < debuggee->threads->len) {
		answer_caller(server, debuggee->threads->pdata[rank], address % FRAME_KEYS);
		return;
	}
	if (debuggee_core(debuggee, server->examined))
		size = core_file_read(debuggee->core, address, bytes, wanted);
	size = size
		       ?: code_map_read(debuggee->code, spot ? &spot->range : NULL, address, bytes,
					wanted);
	if (size)
		packet_add_hex(server->reply, bytes, size);
	else
		answer(server, REFUSED);
}

static void on_insert(struct gdb_server *server, const char *text)
{
	const uint64_t address = take_number(&text);

	if (address % A64_SIZE == 0)
		add_address(server->breakpoints, address);
	add_address(server->ever_set, address);
	answer(server, "OK");
}

static void on_remove(struct gdb_server *server, const char *text)
{
	const uint64_t address = take_number(&text);

	if (addresses_hold(server->breakpoints, address))
		g_array_remove_index(server->breakpoints,
				     address_index(server->breakpoints, address));
	answer(server, "OK");
}

/* gdb is not always told that history has run out. At its end, gdb promises to record more. And
 * some versions never again insert a breakpoint that they were stepping over then.
 */
static const char *halt_in_words(const struct gdb_server *server, const struct motion *motion,
				 struct halt halt)
{
	switch (halt.reason) {
	case HALT_STEP:
		return "T05";
	case HALT_BREAKPOINT:
		return "T05swbreak:;";
	case HALT_NEW_CODE:
		return "T05library:;";
	case HALT_END:
		if (motion->heading == BACKWARD &&
		    (!motion->is_step || !addresses_hold(server->ever_set, halt.thread->spot.pc)))
			return "T05replaylog:begin;";
		break;
	case HALT_GAP:
		break;
	}
	return "T00";
}

static void resume_gdb(struct gdb_server *server, enum heading heading, bool is_step)
{
	struct debuggee *debuggee = server->debuggee;
	const struct motion motion = { server->resumed ?: debuggee->leader,
				       heading,
				       is_step,
				       .is_alone = server->resumed,
				       .breakpoints = server->breakpoints,
				       .users = server->users };
	struct halt halt = { HALT_STEP, motion.thread };
	g_autoptr(GError) error = NULL;

	if (!is_step && !motion.is_alone && server->users->len &&
	    server->searched_from_ns == NO_TIME)
		server->searched_from_ns = debuggee->moment_ns;
	if (is_step && server->was_interrupted)
		motion.thread->unreported = NO_HEADING;
	else
		halt = motion_make(debuggee, &motion);
	if (!session_check(debuggee->session, &error)) {
		g_ptr_array_set_size(debuggee->remarks, 0);
		debuggee_remark(debuggee, "The trace cannot be followed: %s.", error->message);
		halt.reason = HALT_GAP;
	}
	for (unsigned i = 0; i < debuggee->remarks->len; i++)
		link_print(&server->link, debuggee->remarks->pdata[i]);
	g_ptr_array_set_size(debuggee->remarks, 0);
	server->was_interrupted = halt.reason == HALT_NEW_CODE;
	server->examined = server->moved = halt.thread;
	g_string_printf(server->reply, "%sthread:%x;", halt_in_words(server, &motion, halt),
			(unsigned)halt.thread->id);
}

static void on_step(struct gdb_server *server, UNUSED const char *text)
{
	resume_gdb(server, FORWARD, true);
}

static void on_continue(struct gdb_server *server, UNUSED const char *text)
{
	resume_gdb(server, FORWARD, false);
}

static void on_backward(struct gdb_server *server, const char *text)
{
	resume_gdb(server, BACKWARD, *text == 's');
}

/* When gdb resumes all threads, it does not say which one the user has selected. */
static void on_lead(struct gdb_server *server, const char *text)
{
	server->debuggee->leader = take_thread(server, &text) ?: server->debuggee->leader;
	answer(server, "OK");
}

/* Only the selected thread stops at its gaps. */
static void tell_passed_gaps(const struct gdb_server *server)
{
	struct debuggee *debuggee = server->debuggee;
	const int64_t from = MIN(server->searched_from_ns, debuggee->moment_ns);
	const int64_t until = MAX(server->searched_from_ns, debuggee->moment_ns);
	unsigned count = 0;

	for (unsigned i = 0; from != NO_TIME && i < debuggee->threads->len; i++) {
		const struct debuggee_thread *thread = debuggee->threads->pdata[i];

		for (unsigned k = 0; thread != debuggee->leader && debuggee_is_timed(thread) &&
				     k < thread->track->gaps->len;
		     k++) {
			const struct gap *gap = &track_gap_at(thread->track, k)->gap;

			count += gap->from_ns < until && gap->until_ns > from;
		}
	}
	if (count)
		debuggee_remark(
			debuggee,
			"Other threads had %u gap%s on the way, in which no breakpoint is seen.",
			count, count == 1 ? "" : "s");
}

/* The user has a stop. Gives whether the libraries have changed, and then lines to print. */
static void on_settle(struct gdb_server *server, UNUSED const char *text)
{
	struct debuggee *debuggee = server->debuggee;
	bool lacked = false;

	if (server->moved) {
		debuggee_follow(debuggee, server->moved);
		tell_passed_gaps(server);
		lacked = debuggee_load_code(debuggee, server->moved);
		debuggee->leader = server->moved;
	}
	server->moved = NULL;
	server->was_interrupted = false;
	server->searched_from_ns = NO_TIME;
	g_string_printf(server->reply, "%d,", lacked);
	for (unsigned i = 0; i < debuggee->remarks->len; i++) {
		g_autofree char *line = text_escape(debuggee->remarks->pdata[i]);

		packet_add_hex(server->reply, line, strlen(line));
		packet_add_hex(server->reply, "\n", 1);
	}
	g_ptr_array_set_size(debuggee->remarks, 0);
}

/* The first whose prefix fits is taken. Any other packet gets the empty reply, for "unknown". */
static const struct {
	const char *prefix;
	void (*handle)(struct gdb_server *server, const char *text);
	const char *reply;
} packets[] = {
	{ "qSupported", .handle = on_supported },
	{ "QStartNoAckMode", .handle = on_no_acks },
	{ "qXfer:", .handle = on_transfer },
	{ "qAttached", .reply = "1" },
	{ "qbacktrail.lead:", .handle = on_lead },
	{ "qbacktrail.settle", .handle = on_settle },
	{ "?", .handle = on_first_stop },
	{ "Hg", .handle = on_examine },
	{ "Hc", .handle = on_choose_resumed },
	{ "T", .handle = on_is_alive },
	{ "g", .handle = on_registers },
	{ "m", .handle = on_memory },
	{ "M", .handle = on_write },
	{ "Z0,", .handle = on_insert },
	{ "Z1,", .handle = on_insert },
	{ "z0,", .handle = on_remove },
	{ "z1,", .handle = on_remove },
	{ "s", .handle = on_step },
	{ "S", .handle = on_step },
	{ "c", .handle = on_continue },
	{ "C", .handle = on_continue },
	{ "b", .handle = on_backward },
	{ "D", .reply = "OK" },
	/* Watchpoints would never fire, and registers cannot be written. */
	{ "Z", .reply = REFUSED },
	{ "G", .reply = REFUSED },
	{ "P", .reply = REFUSED },
};

static void handle_packet(struct gdb_server *server, const char *packet)
{
	answer(server, "");
	for (size_t i = 0; i < G_N_ELEMENTS(packets); i++) {
		if (!g_str_has_prefix(packet, packets[i].prefix))
			continue;
		if (packets[i].handle)
			packets[i].handle(server, packet + strlen(packets[i].prefix));
		else
			answer(server, packets[i].reply);
		return;
	}
}

void gdb_serve(struct debuggee *debuggee)
{
	g_autoptr(GString) packet = g_string_new(NULL), reply = g_string_new(NULL);
	g_autoptr(GString) document = g_string_new(NULL);
	g_autoptr(GArray) breakpoints = g_array_new(false, false, sizeof(uint64_t));
	g_autoptr(GArray) users = g_array_copy(breakpoints), ever_set = g_array_copy(breakpoints);
	struct gdb_server server = {
		debuggee,	{ .in = stdin, .out = stdout }, reply,
		document,	.examined = debuggee->leader,	.breakpoints = breakpoints,
		.users = users, .ever_set = ever_set,		.searched_from_ns = NO_TIME,
	};

	while (link_receive(&server.link, packet) && strcmp(packet->str, "k") != 0) {
		handle_packet(&server, packet->str);
		link_send(&server.link, reply);
	}
}
