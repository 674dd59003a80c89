#include "daemon/worker/replay/replay.h"

#include <string.h>

#include "daemon/worker/decode/follow/clock.h"
#include "daemon/worker/decode/follow/follower.h"
#include "daemon/worker/decode/follow/interpolate.h"
#include "daemon/worker/decode/follow/ocsd.h"

struct replay {
	sqlite3 *db;
	struct raw_input *source;
	struct follower *follower;
	const struct piece *piece; /* whose ranges are in `ranges` */
	GArray *ranges;		   /* their start_instruction counts from the piece's start */
};

static bool load_failed_pieces(const struct replay *replay, GError **error)
{
	g_autoptr(sqlite3_stmt) query =
		sql_query(replay->db, error, "SELECT stream, piece FROM failed_pieces", "");

	if (!query)
		return false;
	while (sql_next(query)) {
		struct piece *piece =
			stream_piece(source_stream(replay->source, sql_int64(query, 0, 0)),
				     (uint64_t)sql_int64(query, 1, 0));

		if (piece)
			piece->failed = true;
	}
	return sql_done(query, error);
}

static bool start_follower(struct replay *replay, GError **error)
{
	g_autoptr(sqlite3_stmt) query =
		sql_query(replay->db, error, "SELECT engine = 'opencsd' FROM session", "");

	if (!query)
		return false;
	replay->follower = follower_new(replay->source, sql_next(query) && sql_int(query, 0, 0)
								? ENGINE_OPENCSD
								: ENGINE_FAST);
	return sql_done(query, error);
}

static struct replay *open_files(const struct store *store, int64_t id, GError **error)
{
	AUTO(replay) struct replay *replay = g_new0(struct replay, 1);
	g_autofree char *raw = store_file(store, id, "raw"), *db = store_file(store, id, "db");
	g_autofree char *images = store_file(store, id, "images");
	const struct decode_options options = { .previous_db = db };

	replay->ranges = g_array_new(false, false, sizeof(struct replay_range));
	if (store_state(store, id) != SESSION_DECODED) {
		set_error(error, 0, "session %" PRId64 " is %s, not decoded", id,
			  session_state_name(store_state(store, id)));
		return NULL;
	}
	replay->db = sql_open(db, &session_format, error);
	replay->source = replay->db ? raw_input_open(raw, g_get_tmp_dir(), error) : NULL;
	if (!replay->source)
		return NULL;
	replay->source->images =
		images_load(replay->source->raw, replay->source->history, images, &options, error);
	if (!replay->source->images || !load_failed_pieces(replay, error) ||
	    !clock_survey(replay->source, error) || !start_follower(replay, error))
		return NULL;
	return g_steal_pointer(&replay);
}

struct replay *replay_open(const struct store *store, int64_t id, GError **error)
{
	struct replay *replay = open_files(store, id, error);

	if (!replay)
		store_check_present(store, id, error);
	return replay;
}

void replay_free(struct replay *replay)
{
	g_clear_pointer(&replay->follower, follower_free);
	g_clear_pointer(&replay->source, raw_input_free);
	g_array_unref(replay->ranges);
	sqlite3_close_v2(replay->db);
	g_free(replay);
}

struct raw_input *replay_input(const struct replay *replay)
{
	return replay->source;
}

const struct replay_image *replay_image(struct replay *replay, int64_t id)
{
	struct image *image = images_find(replay->source->images, id);

	if (image)
		images_open(replay->source->images, image);
	return image && image->public.bytes ? &image->public : NULL;
}

static struct replay_range range_of(step_t step, const struct stream *stream)
{
	const struct block *block = step_block(step);
	const struct region *region = block->region;

	return (struct replay_range){
		.start = block->start,
		.end = block->end,
		.target = block->ending == ENDING_BARRIER ? 0 : block->target,
		.instructions = block->instructions,
		.ending = block->ending,
		.taken = step_taken(step),
		.a64 = block->a64,
		.image = &region->image->public,
		.offset = region->code.file_offset + (block->start - region->code.start),
		.stream = stream->id,
		.cpu = stream->unit.cpu,
	};
}

static void date_ranges(const struct replay *replay, size_t *undated, size_t until,
			struct interpolation line)
{
	for (; *undated < until; ++*undated) {
		struct replay_range *range =
			&g_array_index(replay->ranges, struct replay_range, *undated);

		range->time_ns =
			session_time(replay->source, interpolate(&line, range->start_instruction));
	}
}

static bool breaks_clock(const struct mark *mark)
{
	return mark->kind == MARK_TRACE_ON ||
	       (mark->kind == MARK_GAP && mark->scope == SCOPE_STREAM);
}

static void list_ranges(struct replay *replay, const struct path *path)
{
	const struct mark *mark = (const struct mark *)path->marks->data;
	struct interpolator clock = INTERPOLATOR_INIT;
	uint64_t instruction = 0;
	size_t undated = 0, marks_left = path->marks->len;
	bool kernel = false;
	int tid = -1;

	g_array_set_size(replay->ranges, (unsigned)path->n_steps);
	for (size_t i = 0; i <= path->n_steps; i++) {
		struct replay_range *range;

		for (; marks_left && mark->step == i; mark++, marks_left--) {
			if (mark->kind == MARK_CONTEXT) {
				tid = mark->context.tid;
				kernel = mark->context.privileged;
			} else if (mark->kind == MARK_TIME) {
				date_ranges(replay, &undated, i,
					    interpolator_time(&clock, instruction, mark->ns));
			} else if (breaks_clock(mark) && clock.ns != NO_TIME) {
				date_ranges(replay, &undated, i, interpolator_break(&clock));
			}
		}
		if (i == path->n_steps)
			break;
		range = &g_array_index(replay->ranges, struct replay_range, i);
		*range = range_of(path->steps[i], replay->piece->stream);
		range->tid = tid;
		range->kernel = kernel;
		range->start_instruction = instruction;
		instruction += range->instructions;
	}
	date_ranges(replay, &undated, path->n_steps, interpolator_break(&clock));
}

static bool load_piece(struct replay *replay, const struct piece *piece, GError **error)
{
	const struct path *path;

	if (piece == replay->piece)
		return true;
	path = follower_follow(replay->follower, piece, error);
	if (!path)
		return false;
	replay->piece = piece;
	list_ranges(replay, path);
	return true;
}

static bool check_stream(const struct replay *replay, int64_t id, GError **error)
{
	return !id || source_stream(replay->source, id) ||
	       fail(error, "the session has no stream %" PRId64 "; `sql` lists them in `streams`",
		    id);
}

bool replay_stream(struct replay *replay, int64_t stream_id, replay_range_fn *take, void *context,
		   GError **error)
{
	const GPtrArray *streams = replay->source->streams;
	const struct piece *piece;

	for (unsigned i = 0; i < streams->len; i++) {
		const struct stream *stream = streams->pdata[i];

		for (unsigned k = 0;
		     (!stream_id || stream->id == stream_id) && (piece = stream_piece(stream, k));
		     k++) {
			if (!load_piece(replay, piece, error))
				return false;
			for (unsigned n = 0; n < replay->ranges->len; n++)
				if (!take(context,
					  &g_array_index(replay->ranges, struct replay_range, n)))
					return true;
		}
	}
	return check_stream(replay, stream_id, error);
}

/* The ranges of the loaded piece that hold its instructions [@from, @until). */
static bool take_part(const struct replay *replay, uint64_t from, uint64_t until, uint64_t shift,
		      replay_range_fn *take, void *context)
{
	const struct replay_range *ranges = (const struct replay_range *)replay->ranges->data;
	size_t low = 0, high = replay->ranges->len;

	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;

		if (ranges[middle].start_instruction <= from)
			low = middle;
		else
			high = middle;
	}
	for (; low < replay->ranges->len && ranges[low].start_instruction < until; low++) {
		struct replay_range range = ranges[low];

		range.start_instruction += shift;
		if (!take(context, &range))
			return false;
	}
	return true;
}

bool replay_thread(struct replay *replay, int64_t thread_id, uint64_t from, uint64_t until,
		   replay_range_fn *take, void *context, GError **error)
{
	g_autoptr(sqlite3_stmt) query = sql_query(
		replay->db, error,
		"SELECT stream, piece, from_instruction, instructions, skipped FROM slices WHERE thread_id = ?"
		" AND from_instruction + instructions > ? AND from_instruction < ? ORDER BY from_instruction",
		"lll", thread_id, MIN(from, INT64_MAX), MIN(until, INT64_MAX));

	if (!query)
		return false;
	while (from < until && sql_next(query)) {
		const struct piece *piece =
			stream_piece(source_stream(replay->source, sql_int64(query, 0, 0)),
				     (uint64_t)sql_int64(query, 1, 0));
		uint64_t start = (uint64_t)sql_int64(query, 2, 0),
			 end = start + (uint64_t)sql_int64(query, 3, 0);
		uint64_t shift = start - (uint64_t)sql_int64(query, 4, 0);

		if (!piece)
			return fail(
				error,
				"the session does not fit its trace; `backtrail decode` makes it again");
		if (!load_piece(replay, piece, error))
			return false;
		if (!take_part(replay, MAX(from, start) - shift, MIN(until, end) - shift, shift,
			       take, context))
			return true;
	}
	return sql_done(query, error);
}

struct packet_lister {
	replay_packet_fn *take;
	void *context;
	const struct piece *piece;
	bool stopped;
};

static void on_packet(const void *context, ocsd_datapath_op_t operation, ocsd_trc_index_t offset,
		      const void *data, uint32_t size, const uint8_t *bytes)
{
	struct packet_lister *lister = (struct packet_lister *)context;

	if (operation == OCSD_OP_DATA && !lister->stopped) {
		const struct piece *piece = lister->piece;
		const struct replay_packet packet = { piece->stream->id, piece->offset + offset,
						      bytes, size, data };

		lister->stopped = !lister->take(lister->context, &packet);
	}
}

static bool list_packets(const struct raw_input *source, const struct stream *stream,
			 struct packet_lister *lister, GError **error)
{
	dcd_tree_handle_t tree =
		ocsd_packet_tree(&stream->unit, OCSD_C_API_CB_PKT_MON, on_packet, lister);
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	bool read = true;

	for (unsigned i = 0;
	     tree && read && !lister->stopped && (lister->piece = stream_piece(stream, i)); i++) {
		read = source_read_piece(source, lister->piece, bytes, error);
		if (!read || lister->piece->failed)
			continue;
		ocsd_feed(tree, bytes->data, 0, lister->piece->size, NULL, NULL);
		ocsd_end(tree);
		ocsd_reset(tree);
	}
	ocsd_tree_free(tree);
	return read;
}

bool replay_packets(struct replay *replay, int64_t stream_id, replay_packet_fn *take, void *context,
		    GError **error)
{
	struct packet_lister lister = { .take = take, .context = context };

	for (unsigned i = 0; i < replay->source->streams->len; i++) {
		const struct stream *stream = replay->source->streams->pdata[i];

		if ((!stream_id || stream->id == stream_id) &&
		    !list_packets(replay->source, stream, &lister, error))
			return false;
	}
	return check_stream(replay, stream_id, error);
}
