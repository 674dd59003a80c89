/* The records are varints, compressed and in base64. Each starts with its kind:
 *
 *   TRACK   three zeros. It starts a track, of which a thread has one for each source.
 *   ENTER   position, less the last; index of the name; flags
 *   LEAVE   position, less the last; instructions, as tracks.h has them; nanoseconds off the CPU
 *   GAP     position, less the last; length; index of the description
 *   OFF_CPU position; length; index of the track. These come after all tracks.
 */
#include "client/export/page_records.h"

#include <zlib.h>

#include "client/export/page_answer.h"
#include "client/views/missing.h"

#define BLOCK_SIZE (64 * KIB)
/* Lengths are classed by their leading bits, to choose which calls are too short to keep. */
#define CLASS_BITS 3
#define N_CLASSES ((64 + 1) << CLASS_BITS)

enum record { RECORD_TRACK, RECORD_ENTER, RECORD_LEAVE, RECORD_GAP, RECORD_OFF_CPU };

struct record_writer {
	struct export_job *job;
	const GArray *tracks;
	struct page_records *records;
	enum source_kind source; /* of the track that is being written */
	struct axis axis;
	uint64_t written; /* the last position that was */
	uint64_t classes[N_CLASSES];

	GByteArray *pending;
	z_stream deflater;
	int base64_state, base64_saved;

	GHashTable *indexes;   /* a text -> its index in `texts`, plus 1 */
	GHashTable *explained; /* the flags that `flag_words` has */
};

static void drain(struct record_writer *writer, int flush)
{
	uint8_t packed[BLOCK_SIZE];
	char text[2 * BLOCK_SIZE];

	writer->deflater.next_in = writer->pending->data;
	writer->deflater.avail_in = writer->pending->len;
	do {
		writer->deflater.next_out = packed;
		writer->deflater.avail_out = sizeof(packed);
		deflate(&writer->deflater, flush);
		fwrite(text, 1,
		       g_base64_encode_step(packed, sizeof(packed) - writer->deflater.avail_out,
					    false, text, &writer->base64_state,
					    &writer->base64_saved),
		       writer->job->output->stream);
	} while (!writer->deflater.avail_out);
	g_byte_array_set_size(writer->pending, 0);
	if (flush == Z_FINISH)
		fwrite(text, 1,
		       g_base64_encode_close(false, text, &writer->base64_state,
					     &writer->base64_saved),
		       writer->job->output->stream);
}

static void write_record(struct record_writer *writer, enum record kind, uint64_t position,
			 uint64_t first, uint64_t second)
{
	uint64_t fields[] = { kind, position - writer->written, first, second };
	uint8_t bytes[10 * G_N_ELEMENTS(fields)], *at = bytes;

	for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
		for (; fields[i] >= 0x80; fields[i] >>= 7)
			*at++ = (uint8_t)(fields[i] | 0x80);
		*at++ = (uint8_t)fields[i];
	}
	writer->written = position;
	g_byte_array_append(writer->pending, bytes, (unsigned)(at - bytes));
	if (writer->pending->len >= BLOCK_SIZE)
		drain(writer, Z_NO_FLUSH);
}

static uint64_t index_of(struct record_writer *writer, const char *text)
{
	size_t index = GPOINTER_TO_SIZE(g_hash_table_lookup(writer->indexes, text));

	if (!index) {
		json_object_array_add(writer->records->texts, json_text(text));
		index = json_object_array_length(writer->records->texts);
		g_hash_table_insert(writer->indexes, g_strdup(text), GSIZE_TO_POINTER(index));
	}
	return index - 1;
}

static unsigned class_of(uint64_t length)
{
	unsigned shift = MAX(g_bit_storage(length), CLASS_BITS + 1) - (CLASS_BITS + 1);

	return (shift << CLASS_BITS) + (unsigned)(length >> shift);
}

static void count_call(void *context, struct walk_frame *frame,
		       UNUSED const struct walk_frame *parent)
{
	struct record_writer *writer = context;

	writer->classes[class_of(axis_length(&writer->axis, &frame->call))]++;
}

static void explain_flags(struct record_writer *writer, uint32_t flags)
{
	g_autofree char *key = NULL, *words = NULL;

	if (!flags || !g_hash_table_add(writer->explained, GUINT_TO_POINTER(flags)))
		return;
	key = g_strdup_printf("%" PRIu32, flags);
	words = flags_explain(flags);
	json_set_text(writer->records->flag_words, key, words);
}

static void enter(void *context, struct walk_frame *frame, const struct walk_frame *parent)
{
	struct record_writer *writer = context;
	const struct call *call = &frame->call;
	g_autofree char *detailed = NULL;
	const char *name, *detail;

	if ((parent && !parent->data) ||
	    (writer->source == SOURCE_TRACE &&
	     axis_length(&writer->axis, call) < writer->records->min_length)) {
		writer->records->left_out++;
		return;
	}
	frame->data = writer;
	if (writer->source == SOURCE_TRACE && frame->id == writer->job->answer->slow_call_id)
		writer->records->slow_call = (int64_t)writer->job->items;
	writer->job->items++;
	explain_flags(writer, call->flags);
	name = session_function(writer->job->session, call->function_id)->label;
	if ((detail = frame->detail ?: exception_detail(writer->job->session, frame->id, call)))
		detailed = g_strjoin(" ", name, detail, NULL);
	write_record(writer, RECORD_ENTER, axis_enter(&writer->axis, call),
		     index_of(writer, detailed ?: name),
		     call->flags | (frame->is_cut ? PAGE_FLAG_CUT : 0));
}

static void leave(void *context, const struct walk_frame *frame)
{
	struct record_writer *writer = context;
	const struct call *call = &frame->call;

	if (frame->data)
		write_record(writer, RECORD_LEAVE, axis_leave(&writer->axis, call),
			     call->instructions,
			     (uint64_t)MAX(call->duration_ns - call->on_cpu_ns, 0));
}

void page_records_add_remedy(struct page_records *records, struct session *session,
			     const char *reason)
{
	g_autofree char *key = g_utf8_make_valid(reason, -1);

	if (!json_object_object_get_ex(records->remedies, key, NULL))
		json_set_text(records->remedies, key, gap_remedy(session, reason));
}

static void write_gap(void *context, const struct gap *gap, UNUSED const struct walk_frame *parent)
{
	struct record_writer *writer = context;
	g_autofree char *text = gap_describe(gap);
	uint64_t from = axis_gap(&writer->axis, gap), until;

	if (!axis_place(&writer->axis, MIN(gap->until_ns, writer->job->filter->until_ns), &until))
		until = from;
	page_records_add_remedy(writer->records, writer->job->session, gap->reason);
	write_record(writer, RECORD_GAP, from, until - MIN(from, until), index_of(writer, text));
}

/* A caller is never shorter than its callee, so what is kept is still a tree. */
static void choose_min_length(struct record_writer *writer)
{
	static const struct walk_visitor visitor = { .enter = count_call };
	const struct export_job *job = writer->job;
	uint64_t calls = 0;
	unsigned class, shift;

	for (unsigned i = 0; i < job->threads->len; i++)
		calls += (uint64_t)((struct session_thread *)job->threads->pdata[i])->calls;
	if (calls <= job->max_calls)
		return;
	for (unsigned i = 0; i < writer->tracks->len; i++)
		if (track_at(writer->tracks, i)->source == SOURCE_TRACE)
			track_walk(job, track_at(writer->tracks, i), &visitor, writer);
	for (class = N_CLASSES, calls = 0;
	     class && (!calls || calls + writer->classes[class - 1] <= job->max_calls);)
		calls += writer->classes[--class];
	shift = MAX(class >> CLASS_BITS, 1) - 1;
	writer->records->min_length = (uint64_t)(class - (shift << CLASS_BITS)) << shift;
}

static void write_absence(struct record_writer *writer, unsigned index, int64_t from_ns,
			  int64_t until_ns)
{
	const struct session_thread *thread = track_at(writer->tracks, index)->thread;
	const struct filter *filter = writer->job->filter;
	uint64_t from, until;

	writer->written = 0;
	if (axis_place(&writer->axis, MAX(from_ns, MAX(thread->from_ns, filter->since_ns)),
		       &from) &&
	    axis_place(&writer->axis, MIN(until_ns, MIN(thread->until_ns, filter->until_ns)),
		       &until) &&
	    until > from)
		write_record(writer, RECORD_OFF_CPU, from, until - from, index);
}

/* The thread's track of the main source, if it has one. */
static bool find_track(const struct record_writer *writer, int64_t thread_id, unsigned *ret_index)
{
	for (*ret_index = 0; *ret_index < writer->tracks->len; ++*ret_index)
		if (track_at(writer->tracks, *ret_index)->thread->id == thread_id &&
		    track_at(writer->tracks, *ret_index)->source == writer->job->filter->source)
			return true;
	return false;
}

/* One pass over the switches, which have no index by thread. */
static void write_absences(struct record_writer *writer)
{
	const struct export_job *job = writer->job;
	g_autoptr(sqlite3_stmt) query = session_query(
		job->session,
		"SELECT threads.id, at_ns, back_ns FROM"
		" (SELECT tid, leaves, at_ns, lead(at_ns) OVER (PARTITION BY tid ORDER BY at_ns, leaves DESC) AS back_ns"
		"  FROM (SELECT prev_tid AS tid, 1 AS leaves, at_ns FROM switches"
		"   UNION ALL SELECT next_tid, 0, at_ns FROM switches) WHERE tid > 0)"
		" JOIN threads USING (tid) WHERE leaves ORDER BY 1, 2",
		"");
	int64_t thread_id = 0;
	bool is_exported = false;
	unsigned index = 0;

	while (session_next(job->session, query)) {
		if (thread_id != sql_int64(query, 0, 0)) {
			thread_id = sql_int64(query, 0, 0);
			is_exported = find_track(writer, thread_id, &index);
		}
		if (is_exported)
			write_absence(writer, index, sql_int64(query, 1, TIME_MAX),
				      sql_int64(query, 2, TIME_MAX));
	}
}

static void write_calls(struct record_writer *writer)
{
	static const struct walk_visitor visitor = { enter, leave, write_gap };

	if (deflateInit(&writer->deflater, Z_BEST_SPEED) != Z_OK)
		out_of_memory();
	fputs("<script id=\"calls\" type=\"application/octet-stream\">",
	      writer->job->output->stream);
	for (unsigned i = 0; i < writer->tracks->len; i++) {
		writer->axis.last = writer->written = 0;
		writer->source = track_at(writer->tracks, i)->source;
		write_record(writer, RECORD_TRACK, 0, 0, 0);
		track_walk(writer->job, track_at(writer->tracks, i), &visitor, writer);
	}
	write_absences(writer);
	drain(writer, Z_FINISH);
	writer->records->checksum = (uint32_t)writer->deflater.adler;
	deflateEnd(&writer->deflater);
	fputs("</script>\n", writer->job->output->stream);
}

struct page_records *page_records_write(struct export_job *job, const GArray *tracks,
					const struct axis *axis)
{
	g_autoptr(GHashTable) indexes =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GHashTable) explained = g_hash_table_new(NULL, NULL);
	g_autoptr(GByteArray) pending = g_byte_array_new();
	struct record_writer writer = { .job = job,
					.tracks = tracks,
					.records = g_new(struct page_records, 1),
					.axis = *axis,
					.pending = pending,
					.indexes = indexes,
					.explained = explained };

	*writer.records = (struct page_records){ .texts = json_object_new_array(),
						 .flag_words = json_object_new_object(),
						 .remedies = json_object_new_object(),
						 .slow_call = -1 };
	choose_min_length(&writer);
	write_calls(&writer);
	return writer.records;
}

void page_records_free(struct page_records *records)
{
	if (!records)
		return;
	json_object_put(records->texts);
	json_object_put(records->flag_words);
	json_object_put(records->remedies);
	g_free(records);
}
