/* Atoms and exceptions are the path, and each has an owner. The packets before one, its lead-in,
 * are held back until that owner is known. Of other owners' trace only losses stay, and the
 * timestamps next to the process's own, which bound its times as they did before.
 */
#include "daemon/worker/export/excerpt/trace_filter.h"

#include "daemon/worker/decode/follow/engines.h"
#include "daemon/worker/export/excerpt/trace_encoder.h"

#define SYNC_PERIOD (4 * KIB)

struct trace_filter {
	const struct excerpt *excerpt;
	struct parser *parser;
	struct walker walker; /* only to tell who runs */
	GByteArray *input;
	GArray *moments, *lead_in;
	struct trace_encoder encoder;

	unsigned level;
	bool is_on;	/* the last of the path was kept */
	bool is_synced; /* since the start of the run, or a loss */
	bool owes_time; /* the next timestamp is kept */
	struct packet unsent_time;
	bool has_unsent_time;
	int sent_tid;
};

struct trace_filter *trace_filter_new(const struct excerpt *excerpt)
{
	struct trace_filter *filter = g_new0(struct trace_filter, 1);

	filter->excerpt = excerpt;
	filter->parser = parser_new(true);
	filter->input = g_byte_array_new();
	filter->moments = g_array_new(false, false, sizeof(struct clock_moment));
	filter->lead_in = g_array_new(false, false, sizeof(struct packet));
	walker_init(&filter->walker, excerpt->input);
	return filter;
}

void trace_filter_free(struct trace_filter *filter)
{
	walker_clear(&filter->walker);
	g_array_unref(filter->lead_in);
	g_array_unref(filter->moments);
	g_byte_array_unref(filter->input);
	parser_free(filter->parser);
	g_free(filter);
}

static void send_plain(struct trace_filter *filter, enum packet_type type)
{
	trace_encode(&filter->encoder, &(struct packet){ .type = (uint8_t)type });
	filter->is_synced |= type == PACKET_SYNC;
}

static void need_sync(struct trace_filter *filter)
{
	if (!filter->is_synced)
		send_plain(filter, PACKET_SYNC);
}

static void send_context(struct trace_filter *filter, unsigned level, int tid)
{
	trace_encode_context(&filter->encoder, level, tid);
	filter->sent_tid = tid;
}

static void send_unsent_time(struct trace_filter *filter)
{
	need_sync(filter);
	if (filter->has_unsent_time)
		trace_encode(&filter->encoder, &filter->unsent_time);
	filter->has_unsent_time = false;
}

static void take_time(struct trace_filter *filter, const struct packet *time, bool is_needed)
{
	filter->unsent_time = *time;
	filter->has_unsent_time = true;
	if (is_needed || filter->owes_time)
		send_unsent_time(filter);
	filter->owes_time = false;
}

static const struct packet *lead_in_at(const struct trace_filter *filter, unsigned index)
{
	return &g_array_index(filter->lead_in, struct packet, index);
}

/* Or later timestamps would count as time that the process ran. */
static void turn_off(struct trace_filter *filter)
{
	if (filter->is_on)
		send_plain(filter, PACKET_TRACE_ON);
	filter->is_on = false;
}

static void drop_lead_in(struct trace_filter *filter)
{
	for (unsigned i = 0; i < filter->lead_in->len; i++)
		if (lead_in_at(filter, i)->type == PACKET_TIME)
			take_time(filter, lead_in_at(filter, i), filter->is_on);
		else if (lead_in_at(filter, i)->type == PACKET_TRACE_ON)
			turn_off(filter);
	g_array_set_size(filter->lead_in, 0);
}

/* The index of the last packet of @type in the lead-in, or -1. */
static int find_last(const struct trace_filter *filter, enum packet_type type)
{
	int index = (int)filter->lead_in->len - 1;

	while (index >= 0 && lead_in_at(filter, (unsigned)index)->type != type)
		index--;
	return index;
}

/* Which of a lead-in's packets are sent. Any before the last of their kind may be another's. */
struct lead_in_plan {
	int sync, trace_on, context, address;
};

static void send_lead_in(struct trace_filter *filter, struct lead_in_plan plan)
{
	const int count = (int)filter->lead_in->len;

	for (int i = 0; i <= count; i++) {
		const struct packet *packet = i < count ? lead_in_at(filter, (unsigned)i) : NULL;

		if (i == plan.sync)
			send_plain(filter, PACKET_SYNC);
		if (i == plan.trace_on)
			send_plain(filter, PACKET_TRACE_ON);
		if (i == plan.context)
			send_context(filter, filter->level, filter->walker.traced_tid);
		if (packet && i == plan.address)
			trace_encode(&filter->encoder, packet);
		if (packet && packet->type == PACKET_TIME)
			take_time(filter, packet, true);
	}
	g_array_set_size(filter->lead_in, 0);
}

/* Returns false if the path cannot be taken up here, for want of an address. */
static bool keep_lead_in(struct trace_filter *filter, const struct packet *path)
{
	struct lead_in_plan plan = { find_last(filter, PACKET_SYNC),
				     find_last(filter, PACKET_TRACE_ON),
				     find_last(filter, PACKET_CONTEXT),
				     find_last(filter, PACKET_ADDRESS) };

	if (plan.address < MAX(plan.trace_on, plan.sync))
		plan.address = -1;
	if (!filter->is_on) {
		if (plan.address < 0 && path->type != PACKET_EXCEPTION)
			return false;
		plan.context = plan.trace_on =
			plan.address < 0 ? (int)filter->lead_in->len : plan.address;
		plan.sync = filter->encoder.since_sync > SYNC_PERIOD ? plan.context : -1;
		send_unsent_time(filter);
	}
	send_lead_in(filter, plan);
	return true;
}

/* A guest's trace is that of the process that runs it. */
static bool is_own(struct trace_filter *filter)
{
	struct walker *walker = &filter->walker;
	enum gap_reason ignored;

	if (walker->context_is_stale)
		walker_region(walker, 0, &ignored);
	return history_excerpt_has_thread(filter->excerpt->history,
					  walker->context.context.thread) &&
	       (filter->excerpt->has_kernel || !walker->privileged || walker->in_guest);
}

/* Without timestamps, times come from lining up the changes of thread with the switch records. */
static void note_other_thread(struct trace_filter *filter)
{
	const struct walker *walker = &filter->walker;
	const int tid = walker->traced_tid > 0 ? ANOTHER_TID : walker->traced_tid;

	if (walker->piece->stream->time_source == TIME_COUNTER || tid < 0 ||
	    tid == filter->sent_tid ||
	    history_excerpt_has_thread(filter->excerpt->history, walker->context.context.thread))
		return;
	need_sync(filter);
	send_context(filter, filter->excerpt->has_kernel ? filter->level : 0, tid);
}

static bool take_path(struct trace_filter *filter, const struct packet *packet, bool is_trusted)
{
	if (!is_own(filter) || !is_trusted || !keep_lead_in(filter, packet)) {
		drop_lead_in(filter);
		turn_off(filter);
		note_other_thread(filter);
		return false;
	}
	trace_encode(&filter->encoder, packet);
	return filter->is_on = filter->owes_time = true;
}

/* At damage the decoder takes the path back to the last context, so one is put just before it. */
static void take_loss(struct trace_filter *filter, const struct packet *loss)
{
	drop_lead_in(filter);
	send_unsent_time(filter);
	if (loss->value == GAP_DAMAGED) {
		send_plain(filter, PACKET_TRACE_ON);
		send_context(filter, 0, -1);
		send_plain(filter, PACKET_ADDRESS);
	}
	trace_encode(&filter->encoder, loss);
	walker_loss(&filter->walker, (enum gap_reason)loss->value);
	filter->is_on = filter->is_synced = false;
	filter->owes_time = true;
}

static void hold(struct trace_filter *filter, const struct packet *packet)
{
	struct walker *walker = &filter->walker;

	if (packet->type == PACKET_TIME)
		walker_time(walker);
	else if (packet->type == PACKET_TRACE_ON)
		walker_trace_on(walker);
	else if (packet->type == PACKET_SYNC)
		walker_sync(walker);
	if (packet->type == PACKET_CONTEXT) {
		walker_context(walker, packet);
		filter->level = packet->count & CONTEXT_LEVEL;
	}
	if (packet->type != PACKET_TIME || walker->piece->stream->time_source != TIME_ESTIMATED)
		g_array_append_vals(filter->lead_in, packet, 1);
}

/* Is what follows @packet, up to the next context, cut off by damage? It may then be anybody's. */
static bool leads_to_damage(const struct packet *packet, const struct packet *end)
{
	while (++packet < end && packet->type != PACKET_CONTEXT)
		if (packet->type == PACKET_LOSS)
			return packet->value == GAP_DAMAGED;
	return false;
}

/* Returns whether any of the path was kept. The next piece has the packets of the overlap. */
static bool take_packets(struct trace_filter *filter, const struct packets *packets, uint32_t size)
{
	bool is_trusted = false, has_kept = false;

	for (size_t i = 0; i < packets->count; i++) {
		const struct packet *packet = &packets->items[i];

		if (packet->offset >= size + (packet->type == PACKET_LOSS))
			break;
		if (packet->type == PACKET_CONTEXT)
			is_trusted = !leads_to_damage(packet, packets->items + packets->count);
		if (packet->type == PACKET_LOSS) {
			take_loss(filter, packet);
			is_trusted = false;
		} else if (packet->type == PACKET_EXCEPTION ||
			   (packet->type == PACKET_ATOMS && packet->count)) {
			has_kept |= take_path(filter, packet, is_trusted);
		} else if (packet->type != PACKET_ATOMS) {
			hold(filter, packet);
		}
	}
	return has_kept;
}

static void begin_run(struct trace_filter *filter, const struct piece *piece,
		      const struct packets *packets)
{
	filter->encoder = (struct trace_encoder){ piece->stream, .bytes = filter->encoder.bytes };
	filter->is_on = filter->is_synced = filter->has_unsent_time = false;
	filter->owes_time = true;
	filter->sent_tid = -1;
	if (piece->loss == GAP_UNSYNCED || packets->starts_unsynced)
		trace_encode_unsynced(&filter->encoder);
}

bool trace_filter_take(struct trace_filter *filter, const struct piece *piece, GByteArray *bytes,
		       GError **error)
{
	const struct raw_input *input = filter->excerpt->input;
	struct packets *packets;

	if (!source_read_piece(input, piece, filter->input, error))
		return false;
	packets = parser_parse(filter->parser, piece, filter->input->data);
	clock_date(input, piece, packets, filter->moments);
	walker_begin(&filter->walker, piece, filter->moments);
	filter->encoder.bytes = bytes;
	if (!piece->continued)
		begin_run(filter, piece, packets);
	if (take_packets(filter, packets, piece->size) &&
	    !fast_applies(&piece->stream->unit, packets))
		return fail(
			error,
			"the process's trace in stream %" PRId64
			" cannot be encoded again: it lies among 32-bit code, or uses speculation, a return stack or other packets that Backtrail never asks for",
			piece->stream->id);
	if (!piece->continues) {
		drop_lead_in(filter);
		send_unsent_time(filter);
	}
	return true;
}
