#include "daemon/worker/decode/follow/timestamps.h"

#define WILD_JUMP_NS (10 * NS_PER_S)

/* As they are kept, the indexes of timestamps move up in packets->times, beside their moments. */
struct dating {
	const struct piece *piece;
	struct packets *packets;
	struct raw_clock clock;
	int64_t earliest, latest;
	int64_t latest_in_overlap; /* where the next piece's first timestamp may come */
	struct clock_moment *moments;
	size_t next, kept;
	size_t first_fault,
		last_fault; /* indexes of packets; the first is SIZE_MAX if there is none */
};

static inline int64_t time_of(const struct dating *dating, size_t number)
{
	return raw_clock_time(&dating->clock,
			      dating->packets->items[dating->packets->times[number]].value);
}

static int64_t last_kept(const struct dating *dating)
{
	return dating->kept ? dating->moments[dating->kept - 1].ns : dating->earliest;
}

static void keep_in_order(struct dating *dating)
{
	const struct dating fixed = *dating;
	const struct raw_run run = dating->piece->run->raw;
	const bool is_counter = dating->piece->stream->time_source == TIME_COUNTER;
	uint32_t *const times = dating->packets->times;
	size_t next = dating->next, kept = dating->kept;

	for (int64_t earliest = last_kept(dating); next < fixed.packets->n_times; next++) {
		const int64_t ns = time_of(&fixed, next);

		if (G_UNLIKELY(ns < earliest || ns > fixed.latest))
			break;
		fixed.moments[kept] =
			(struct clock_moment){ ns, is_counter ? ns : run.from_ns,
					       is_counter ? ns : run.until_ns, false };
		times[kept++] = times[next];
		earliest = ns;
	}
	dating->next = next;
	dating->kept = kept;
}

/* A unit may begin with timestamps of zero. */
static void drop(struct dating *dating, size_t number)
{
	const size_t index = dating->packets->times[number];
	struct packet *packet = &dating->packets->items[index];

	if (packet->value) {
		dating->first_fault = MIN(dating->first_fault, index);
		dating->last_fault = MAX(dating->last_fault, index);
	}
	*packet = (struct packet){ .type = PACKET_ATOMS, .offset = packet->offset };
}

/* The clock has gone back to @ns. Either the timestamps that are later than that are wrong, or
 * those until it has caught up. Drop the fewer.
 */
static void settle_step_back(struct dating *dating, int64_t ns)
{
	const int64_t reached = last_kept(dating);

	for (size_t count = 1;; count++) {
		if (dating->next + count == dating->packets->n_times ||
		    time_of(dating, dating->next + count) >= reached) {
			while (count--)
				drop(dating, dating->next++);
			return;
		}
		if (count == dating->kept || dating->moments[dating->kept - 1 - count].ns <= ns) {
			while (count--)
				drop(dating, --dating->kept);
			return;
		}
	}
}

/* A timestamp that damage has made longer has swallowed the packets after it, so the rest of its
 * sync period is lost. Returns false if the next one is not like that.
 */
static bool lose_swallowed(struct dating *dating, int64_t ns)
{
	struct packets *packets = dating->packets;
	const size_t first = packets->times[dating->next];
	size_t end = first;

	if (!dating->kept || ns <= dating->latest ||
	    time_between(last_kept(dating), ns) < WILD_JUMP_NS || first <= packets->first ||
	    packets->items[first].offset >= dating->piece->size)
		return false;
	for (; end < packets->count && packets->items[end].type != PACKET_SYNC; end++)
		packets->items[end] =
			(struct packet){ PACKET_ATOMS, .offset = packets->items[end].offset };
	packets->items[first].type = PACKET_LOSS;
	packets->items[first].value = GAP_DAMAGED;
	while (dating->next < packets->n_times && packets->times[dating->next] < end)
		dating->next++;
	return true;
}

static void settle_misfit(struct dating *dating)
{
	const struct packet *packet = &dating->packets->items[dating->packets->times[dating->next]];
	const int64_t ns = time_of(dating, dating->next);

	if (lose_swallowed(dating, ns))
		return;
	if (packet->offset >= dating->piece->size && dating->latest < dating->latest_in_overlap)
		dating->latest = dating->latest_in_overlap;
	else if (ns < dating->earliest || ns > dating->latest)
		drop(dating, dating->next++);
	else
		settle_step_back(dating, ns);
}

static int64_t start_of_later_piece(const struct piece *piece, unsigned distance, int64_t otherwise)
{
	const struct piece *later = stream_piece(piece->stream, piece->number + distance);

	return later && later->first_ns != NO_TIME ? later->first_ns : otherwise;
}

static size_t count_kept_before(const struct dating *dating, size_t index)
{
	size_t count = 0;

	while (count < dating->kept && dating->packets->times[count] < index)
		count++;
	return count;
}

static int64_t time_before(const struct dating *dating, size_t index)
{
	const size_t count = count_kept_before(dating, index);

	return count ? dating->moments[count - 1].ns : dating->earliest;
}

/* At a piece's end it may be the next one's first timestamp that is wrong. */
static int64_t time_after(const struct dating *dating, size_t index)
{
	const size_t count = count_kept_before(dating, index + 1);

	if (count < dating->kept &&
	    dating->packets->items[dating->packets->times[count]].offset < dating->piece->size)
		return dating->moments[count].ns;
	return start_of_later_piece(dating->piece, 2, NO_TIME);
}

/* A timestamp leaves out the bits that it shares with the one before, so damage to one may move the
 * rest of its sync period, and show only at the next period's first.
 */
static struct time_doubt find_doubt(const struct dating *dating)
{
	const struct packets *packets = dating->packets;
	const size_t sound = count_kept_before(dating, dating->first_fault);
	size_t from = sound ? packets->times[sound - 1] : 0, until = dating->last_fault;

	while (from && packets->items[from].type != PACKET_SYNC)
		from--;
	while (until < packets->count && packets->items[until].type != PACKET_SYNC)
		until++;
	return (struct time_doubt){ true, time_before(dating, from), time_after(dating, until),
				    time_before(dating, dating->first_fault),
				    time_after(dating, dating->last_fault) };
}

static void set_bounds(struct dating *dating, const struct raw_input *source)
{
	const struct piece *piece = dating->piece;
	int64_t end = TIME_MAX - 1;

	dating->clock = (struct raw_clock){ -source->first_ticks, 1, 0 };
	dating->earliest = MAX(piece->order, 0);
	if (piece->stream->time_source == TIME_COUNTER) {
		dating->clock = source->clock;
		dating->earliest =
			MAX(dating->earliest, MAX(piece->run->raw.from_ns, 0) - CLOCK_SLACK_NS);
		end = MIN(end, time_add(piece->run->raw.until_ns, CLOCK_SLACK_NS));
	}
	dating->latest = MIN(end, start_of_later_piece(piece, 1, end));
	dating->latest_in_overlap = MIN(end, start_of_later_piece(piece, 2, end));
}

struct time_doubt timestamps_date(const struct raw_input *source, const struct piece *piece,
				  struct packets *packets, GArray *moments)
{
	struct dating dating = { piece, packets, .first_fault = SIZE_MAX };

	if (piece->stream->time_source == TIME_NONE) {
		while (dating.next < packets->n_times)
			drop(&dating, dating.next++);
		return (struct time_doubt){ 0 };
	}
	set_bounds(&dating, source);
	g_array_set_size(moments, 1 + (unsigned)packets->n_times);
	dating.moments = &g_array_index(moments, struct clock_moment, 1);
	for (keep_in_order(&dating); dating.next < packets->n_times; keep_in_order(&dating))
		settle_misfit(&dating);
	packets->n_times = dating.kept;
	g_array_set_size(moments, 1 + (unsigned)dating.kept);
	return dating.first_fault == SIZE_MAX ? (struct time_doubt){ 0 } : find_doubt(&dating);
}
