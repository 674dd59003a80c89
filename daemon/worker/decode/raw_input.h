/* ID.raw as decode sees it: streams, cut into pieces that can be followed independently. */
#pragma once

#include "common/history/lookup.h"
#include "common/store/raw.h"
#include "common/store/session_schema.h"

/* From best to worst. */
enum time_source {
	TIME_COUNTER,	/* timestamps, converted to the clock of ID.raw */
	TIME_ESTIMATED, /* from switch records */
	TIME_TICKS,	/* timestamps of unknown rate and origin */
	TIME_NONE,
};

struct run {
	int64_t id;
	struct raw_run raw;
};

struct stream {
	int64_t id;
	struct raw_unit unit;
	char *buffer;
	enum raw_framing framing;
	bool from_linux; /* whose driver programmed the unit */
	GArray *pieces;	 /* struct piece, in order */
	uint64_t size;
	int64_t whole_from_ns, until_ns; /* of its first run, if that is whole, and of its last */
	enum time_source time_source;
	GArray *estimates;		 /* struct estimate, with TIME_ESTIMATED */
	enum gap_reason unreported_loss; /* after its last piece */
};

/* A piece starts a run or starts at a sync point. One that `continues` is followed, in the spool,
 * by the first bytes of the next, where it looks for the point at which to hand over.
 */
struct piece {
	struct stream *stream;
	const struct run *run;
	unsigned number;
	uint64_t offset, spool_offset;
	uint32_t size, overlap;
	bool continued, continues; /* from the piece before; in the next */
	enum gap_reason loss;	   /* what precedes it, unless it is continued */
	enum gap_reason failure;   /* if it crashed or hung the decoder: whose fault that was */
	int64_t first_ns;	   /* its first time, or NO_TIME */
	int64_t order;		   /* when it starts, as far as is known; never falls in a stream */
};

struct raw_input {
	sqlite3 *raw;
	int64_t trigger_ns; /* or NO_TIME */
	bool ordinal_times, bare_metal, has_clock;
	char *scope;		     /* the cgroup that trace was held to, or NULL */
	bool scope_shows_every_turn; /* since the kernel was traced too */
	bool is_excerpt;	     /* other processes were cut out of the trace */
	bool is_early;		     /* see early.h */
	int early_pid;		     /* the triggering process, or -1 */
	struct raw_clock clock;
	GArray *runs;	    /* struct run */
	GArray *pauses;	    /* struct raw_pause, without its thread */
	GPtrArray *streams; /* struct stream */
	struct history *history;
	struct switches *switches;
	struct images *images;
	struct taken_stacks *stacks; /* NULL in a replay */
	int spool;		     /* every piece's bytes, unpacked */

	/* Set by clock_survey(). */
	enum time_source time_source;
	uint64_t first_ticks;	     /* time 0 of TIME_TICKS */
	int64_t origin_ns;	     /* time 0 of the session, or NO_TIME */
	GHashTable *untimed_threads; /* tid to its untimed stream, or to this if several */
};

/* Read all but the images. The spool is an unnamed file in @scratch_directory. */
struct raw_input *raw_input_open(const char *raw_path, const char *scratch_directory,
				 GError **error);
/* The same, after early_narrow(). */
struct raw_input *raw_input_open_early(const char *raw_path, const char *scratch_directory,
				       GError **error);
void raw_input_free(struct raw_input *source);
DEFINE_AUTO(raw_input)

struct stream *source_stream(const struct raw_input *source, int64_t id);
/* NULL if there is no such piece. */
struct piece *stream_piece(const struct stream *stream, uint64_t number);
/* Fill @bytes with the piece and its overlap. Zeros follow them, for the scanner. */
bool source_read_piece(const struct raw_input *source, const struct piece *piece, GByteArray *bytes,
		       GError **error);

/* Are the stream's times on the clock of ID.raw? */
static inline bool stream_has_real_times(const struct stream *stream)
{
	return stream->time_source <= TIME_ESTIMATED;
}

/* @time as the session shows it. */
static inline int64_t session_time(const struct raw_input *source, int64_t time)
{
	if (time <= TIME_MIN || time == TIME_MAX || source->origin_ns == NO_TIME)
		return NO_TIME;
	return (int64_t)((uint64_t)time - (uint64_t)source->origin_ns);
}
