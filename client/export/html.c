/* One page: page.html, the calls, a JSON description of what they refer to, and the scripts.
 *
 * The calls are varints, compressed and in base64. Each record starts with its kind:
 *
 *   THREAD  three zeros. It starts a track, of which a thread has one for each source.
 *   ENTER   position, less the last; index of the name; flags
 *   LEAVE   position, less the last; instructions, as tracks.h has them; nanoseconds off the CPU
 *   GAP     position, less the last; length; index of the description
 *   OFF_CPU position; length; index of the track. These come after all tracks.
 */
#include <zlib.h>

#include "client/export/axis.h"
#include "client/support/counters.h"
#include "common/session/thread_rank.h"

#define BLOCK_SIZE (64 * KIB)
/* Lengths are classed by their leading bits, to choose which calls are too short to keep. */
#define CLASS_BITS 3
#define N_CLASSES ((64 + 1) << CLASS_BITS)

#define EMBED(symbol, path)                                                                       \
	__asm__(".pushsection .rodata\n" #symbol ": .incbin \"" path "\"\n.byte 0\n.popsection"); \
	extern const char(symbol)[] __attribute__((visibility("hidden")))
EMBED(page_html, "client/export/page.html");
EMBED(page_model, "client/export/page_model.js");
EMBED(page_views, "client/export/page_views.js");

enum record { RECORD_THREAD, RECORD_ENTER, RECORD_LEAVE, RECORD_GAP, RECORD_OFF_CPU };

struct page {
	struct export_job *job;
	const GArray *tracks;
	enum source_kind source; /* of the one that is being written */
	struct axis axis;
	uint64_t written; /* the last position that was */
	uint64_t classes[N_CLASSES], min_length, left_out;

	GByteArray *pending;
	z_stream deflater;
	int base64_state, base64_saved;

	GHashTable *indexes; /* a text -> its index in `texts`, plus 1 */
	json_object *texts;
};

static void drain(struct page *page, int flush)
{
	uint8_t packed[BLOCK_SIZE];
	char text[2 * BLOCK_SIZE];

	page->deflater.next_in = page->pending->data;
	page->deflater.avail_in = page->pending->len;
	do {
		page->deflater.next_out = packed;
		page->deflater.avail_out = sizeof(packed);
		deflate(&page->deflater, flush);
		fwrite(text, 1,
		       g_base64_encode_step(packed, sizeof(packed) - page->deflater.avail_out,
					    false, text, &page->base64_state, &page->base64_saved),
		       page->job->output->stream);
	} while (!page->deflater.avail_out);
	g_byte_array_set_size(page->pending, 0);
	if (flush == Z_FINISH)
		fwrite(text, 1,
		       g_base64_encode_close(false, text, &page->base64_state, &page->base64_saved),
		       page->job->output->stream);
}

static void write_record(struct page *page, enum record kind, uint64_t position, uint64_t first,
			 uint64_t second)
{
	uint64_t fields[] = { kind, position - page->written, first, second };
	uint8_t bytes[10 * G_N_ELEMENTS(fields)], *at = bytes;

	for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
		for (; fields[i] >= 0x80; fields[i] >>= 7)
			*at++ = (uint8_t)(fields[i] | 0x80);
		*at++ = (uint8_t)fields[i];
	}
	page->written = position;
	g_byte_array_append(page->pending, bytes, (unsigned)(at - bytes));
	if (page->pending->len >= BLOCK_SIZE)
		drain(page, Z_NO_FLUSH);
}

static uint64_t index_of(struct page *page, const char *text)
{
	size_t index = GPOINTER_TO_SIZE(g_hash_table_lookup(page->indexes, text));

	if (!index) {
		json_object_array_add(page->texts, json_text(text));
		index = json_object_array_length(page->texts);
		g_hash_table_insert(page->indexes, g_strdup(text), GSIZE_TO_POINTER(index));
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
	struct page *page = context;

	page->classes[class_of(axis_length(&page->axis, &frame->call))]++;
}

static void enter(void *context, struct walk_frame *frame, const struct walk_frame *parent)
{
	struct page *page = context;
	const struct call *call = &frame->call;
	g_autofree char *detailed = NULL;
	const char *name, *detail;

	if ((parent && !parent->data) ||
	    (page->source == SOURCE_TRACE && axis_length(&page->axis, call) < page->min_length)) {
		page->left_out++;
		return;
	}
	frame->data = page;
	page->job->items++;
	name = session_function(page->job->session, call->function_id)->label;
	if ((detail = frame->detail ?: exception_detail(page->job->session, frame->id, call)))
		detailed = g_strjoin(" ", name, detail, NULL);
	write_record(page, RECORD_ENTER, axis_enter(&page->axis, call),
		     index_of(page, detailed ?: name), call->flags);
}

static void leave(void *context, const struct walk_frame *frame)
{
	struct page *page = context;
	const struct call *call = &frame->call;

	if (frame->data)
		write_record(page, RECORD_LEAVE, axis_leave(&page->axis, call), call->instructions,
			     (uint64_t)MAX(call->duration_ns - call->on_cpu_ns, 0));
}

static void write_gap(void *context, const struct gap *gap, UNUSED const struct walk_frame *parent)
{
	struct page *page = context;
	g_autofree char *text = gap_describe(gap);
	uint64_t from = axis_gap(&page->axis, gap), until;

	if (!axis_place(&page->axis, MIN(gap->until_ns, page->job->filter->until_ns), &until))
		until = from;
	write_record(page, RECORD_GAP, from, until - MIN(from, until), index_of(page, text));
}

/* A caller is never shorter than its callee, so what is kept is still a tree. */
static void choose_min_length(struct page *page)
{
	static const struct walk_visitor visitor = { .enter = count_call };
	const struct export_job *job = page->job;
	uint64_t calls = 0;
	unsigned class, shift;

	for (unsigned i = 0; i < job->threads->len; i++)
		calls += (uint64_t)((struct session_thread *)job->threads->pdata[i])->calls;
	if (calls <= job->max_calls)
		return;
	for (unsigned i = 0; i < page->tracks->len; i++)
		if (track_at(page->tracks, i)->source == SOURCE_TRACE)
			track_walk(job, track_at(page->tracks, i), &visitor, page);
	for (class = N_CLASSES, calls = 0;
	     class && (!calls || calls + page->classes[class - 1] <= job->max_calls);)
		calls += page->classes[--class];
	shift = MAX(class >> CLASS_BITS, 1) - 1;
	page->min_length = (uint64_t)(class - (shift << CLASS_BITS)) << shift;
}

static void write_absence(struct page *page, unsigned index, int64_t from_ns, int64_t until_ns)
{
	const struct session_thread *thread = track_at(page->tracks, index)->thread;
	const struct filter *filter = page->job->filter;
	uint64_t from, until;

	page->written = 0;
	if (axis_place(&page->axis, MAX(from_ns, MAX(thread->from_ns, filter->since_ns)), &from) &&
	    axis_place(&page->axis, MIN(until_ns, MIN(thread->until_ns, filter->until_ns)),
		       &until) &&
	    until > from)
		write_record(page, RECORD_OFF_CPU, from, until - from, index);
}

/* The thread's track of the main source, if it has one. */
static bool find_track(const struct page *page, int64_t thread_id, unsigned *ret_index)
{
	for (*ret_index = 0; *ret_index < page->tracks->len; ++*ret_index)
		if (track_at(page->tracks, *ret_index)->thread->id == thread_id &&
		    track_at(page->tracks, *ret_index)->source == page->job->filter->source)
			return true;
	return false;
}

/* One pass over the switches, which have no index by thread. */
static void write_absences(struct page *page)
{
	const struct export_job *job = page->job;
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
			is_exported = find_track(page, thread_id, &index);
		}
		if (is_exported)
			write_absence(page, index, sql_int64(query, 1, TIME_MAX),
				      sql_int64(query, 2, TIME_MAX));
	}
}

static void write_calls(struct page *page)
{
	static const struct walk_visitor visitor = { enter, leave, write_gap };

	if (deflateInit(&page->deflater, Z_BEST_SPEED) != Z_OK)
		out_of_memory();
	fputs("<script id=\"calls\" type=\"application/octet-stream\">", page->job->output->stream);
	for (unsigned i = 0; i < page->tracks->len; i++) {
		page->axis.last = page->written = 0;
		page->source = track_at(page->tracks, i)->source;
		write_record(page, RECORD_THREAD, 0, 0, 0);
		track_walk(page->job, track_at(page->tracks, i), &visitor, page);
	}
	write_absences(page);
	drain(page, Z_FINISH);
	deflateEnd(&page->deflater);
	fputs("</script>\n", page->job->output->stream);
}

static void describe_session(json_object *about, const struct page *page)
{
	const struct session *session = page->job->session;
	uint64_t position;

	json_set_text(about, "name", session_name(session->store, session->id).text);
	json_set_text(about, "host", session->host);
	json_set_text(about, "wallTime", session->wall_time);
	json_set_text(about, "rule", session->trigger.rule);
	json_set_text(about, "reason", session->trigger.reason);
	json_set_id(about, "trigger",
		    axis_place(&page->axis, session->trigger.event_ns, &position)
			    ? (int64_t)position
			    : -1);
	json_set_bool(about, "startsWithTriggering",
		      page->tracks->len && track_at(page->tracks, 0)->thread ==
						   triggering_thread(page->job->session));
	json_set_bool(about, "startsWithKernel",
		      page->job->threads->len &&
			      (page->job->filter->source == SOURCE_SAMPLES ||
			       filter_names_kernel(page->job->filter, page->job->session,
						   page->job->threads->pdata[0])));
	json_set_text(about, "caveat", times_caveat(session, page->job->filter->source));
	json_set_text(about, "source", source_kind_name(page->job->filter->source));
	json_set_bool(about, "isTime", page->axis.is_time);
	json_set_int(about, "origin", page->axis.origin);
	json_set_count(about, "leftOut", page->left_out);
	json_set_count(about, "minLength", page->min_length);
}

/* A level is [from, until, rate]. */
static void describe_counters(json_object *rows, const struct page *page)
{
	g_autoptr(GPtrArray) counters = counters_read(page->job->session, page->job->filter);

	for (unsigned i = 0; i < counters->len; i++) {
		const struct counter_series *series = counters->pdata[i];
		json_object *row = json_append_object(rows),
			    *levels = json_set_array(row, "levels");
		g_autofree char *title = counter_title(series);

		json_set_text(row, "title", title);
		for (unsigned k = 0; k < series->levels->len; k++) {
			const struct counter_level *level = counter_level(series, k);
			json_object *fields = json_object_new_array();

			json_object_array_add(fields, json_real((double)level->from_ns -
								(double)page->axis.origin));
			json_object_array_add(fields, json_real((double)level->until_ns -
								(double)page->axis.origin));
			json_object_array_add(fields, json_real(level->rate));
			json_object_array_add(levels, fields);
		}
	}
}

static void write_description(const struct page *page)
{
	g_autoptr(json_object) about = json_object_new_object();
	json_object *threads = json_set_array(about, "threads"),
		    *flags = json_set_array(about, "flags");
	g_autoptr(GString) text = NULL;

	describe_session(about, page);
	describe_counters(json_set_array(about, "counters"), page);
	json_set(about, "texts", json_object_get(page->texts));
	for (unsigned i = 0; i < page->tracks->len; i++) {
		g_autofree char *name = track_describe(page->job, track_at(page->tracks, i));
		json_object *track = json_append_object(threads);

		json_set_text(track, "title", name);
		json_set_text(track, "source", source_kind_name(track_at(page->tracks, i)->source));
	}
	for (unsigned bit = 0; flag_name(bit); bit++)
		json_object_array_add(flags, json_text(flag_name(bit)));
	text = g_string_new(NULL);
	for (const char *at = json_line(about); *at; at++)
		*at == '<' ? g_string_append(text, "\\u003c") : g_string_append_c(text, *at);
	fprintf(page->job->output->stream,
		"<script id=\"about\" type=\"application/json\">%s</script>\n", text->str);
}

bool export_html(struct export_job *job, UNUSED GError **error)
{
	g_autoptr(GHashTable) indexes =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(json_object) texts = json_object_new_array();
	g_autoptr(GByteArray) pending = g_byte_array_new();
	g_autoptr(GArray) tracks = tracks_list(job);
	struct page page = { .job = job,
			     .tracks = tracks,
			     .axis = axis_new(job, tracks),
			     .pending = pending,
			     .indexes = indexes,
			     .texts = texts };

	choose_min_length(&page);
	fputs(page_html, job->output->stream);
	write_calls(&page);
	write_description(&page);
	fprintf(job->output->stream, "<script>\n%s\n%s</script>\n</body>\n</html>\n", page_model,
		page_views);
	if (page.left_out)
		log_warning(
			"the %s shortest calls are left out; narrow the export with --since, --until or --tid",
			format_count(page.left_out).text);
	return true;
}
