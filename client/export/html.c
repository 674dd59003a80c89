/* One page: page.html, the records, a JSON description of what they refer to, and the scripts. */
#include "client/export/page_answer.h"
#include "client/export/page_records.h"
#include "client/support/counters.h"
#include "common/session/thread_rank.h"

#define PART(name) ".incbin \"client/export/" name "\"\n"
#define EMBED(symbol, parts)                                                          \
	__asm__(".pushsection .rodata\n" #symbol ":\n" parts ".byte 0\n.popsection"); \
	extern const char(symbol)[] __attribute__((visibility("hidden")))
/* clang-format off */
EMBED(page_html, PART("page.html"));
EMBED(page_script, PART("page_model.js") PART("page_marks.js") PART("page_words.js")
		   PART("page_canvas.js") PART("page_place.js") PART("page_timeline.js")
		   PART("page_flame.js") PART("page_details.js") PART("page_address.js")
		   PART("page_input.js") PART("page_start.js"));
/* clang-format on */

struct page {
	struct export_job *job;
	const GArray *tracks;
	struct axis axis;
	struct page_records *records;
};

/* It may lie before the axis, and is null if it has no place at all. */
static void set_position(json_object *object, const char *key, const struct page *page, int64_t ns)
{
	json_set(object, key,
		 page->axis.is_time && ns != NO_TIME
			 ? json_real((double)ns - (double)page->axis.origin)
			 : NULL);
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
	json_set_bool(about, "startsWithKernel",
		      page->job->threads->len &&
			      (page->job->filter->source == SOURCE_SAMPLES ||
			       filter_names_kernel(page->job->filter, page->job->session,
						   page->job->threads->pdata[0])));
	json_set_text(about, "caveat", times_caveat(session, page->job->filter->source));
	json_set_text(about, "source", source_kind_name(page->job->filter->source));
	json_set_bool(about, "isTime", page->axis.is_time);
	json_set_int(about, "origin", page->axis.origin);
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

/* Those of no thread: times in which a CPU's trace shows nothing. */
static void describe_cpu_gaps(json_object *rows, const struct page *page)
{
	const struct export_job *job = page->job;
	g_autoptr(sqlite3_stmt) query = session_query(
		job->session,
		"SELECT reason, cpu, gaps.from_ns, gaps.until_ns FROM gaps LEFT JOIN streams ON id = stream"
		" WHERE thread_id IS NULL AND coalesce(gaps.until_ns >= ?, 1) AND coalesce(gaps.from_ns <= ?, 1)"
		" ORDER BY gaps.from_ns, gaps.until_ns",
		"ll", job->filter->since_ns, job->filter->until_ns);

	while (session_next(job->session, query)) {
		const struct gap gap = { .reason = sql_text(query, 0, "unknown") };
		const int cpu = sql_int(query, 1, -1);
		g_autofree char *text = gap_describe(&gap);
		json_object *row;

		if (cpu >= 0 && !filter_takes_cpu(job->filter, cpu))
			continue;
		row = json_append_object(rows);
		json_set_text(row, "text", text);
		json_set_id(row, "cpu", cpu);
		set_position(row, "start", page, sql_int64(query, 2, NO_TIME));
		set_position(row, "end", page, sql_int64(query, 3, NO_TIME));
		page_records_add_remedy(page->records, job->session, gap.reason);
	}
}

static void describe_tracks(json_object *rows, const struct page *page)
{
	struct session *session = page->job->session;
	const bool has_subject = session_has_subject(session);

	for (unsigned i = 0; i < page->tracks->len; i++) {
		const struct track *track = track_at(page->tracks, i);
		g_autofree char *title = track_describe(page->job, track);
		json_object *row = json_append_object(rows);

		json_set_text(row, "title", title);
		json_set_text(row, "source", source_kind_name(track->source));
		json_set_int(row, "thread", track->thread->id);
		json_set_bool(row, "isSubject",
			      has_subject && thread_is_subject(session, track->thread));
	}
}

static void describe_answer(json_object *about, const struct page *page)
{
	const struct page_answer *answer = page->job->answer;
	const struct session_thread *thread = triggering_thread(page->job->session);
	g_autofree char *name = thread ? thread_describe(thread) : NULL;

	json_set_text(about, "answer", answer->text);
	json_set_text(about, "triggeringThread", name);
	set_position(about, "incidentFrom", page, answer->from_ns);
	set_position(about, "incidentUntil", page, answer->until_ns);
	json_set_id(about, "slowCall", page->records->slow_call);
}

static void describe_records(json_object *about, const struct page_records *records)
{
	json_object *bits = json_set_object(about, "flagBits");

	for (unsigned bit = 0; flag_name(bit); bit++)
		json_set_count(bits, flag_name(bit), 1U << bit);
	json_set_count(bits, "cut", PAGE_FLAG_CUT);
	json_set(about, "flagWords", json_object_get(records->flag_words));
	json_set(about, "texts", json_object_get(records->texts));
	json_set(about, "remedies", json_object_get(records->remedies));
	json_set_count(about, "leftOut", records->left_out);
	json_set_count(about, "minLength", records->min_length);
	json_set_count(about, "checksum", records->checksum);
}

static void write_description(const struct page *page)
{
	g_autoptr(json_object) about = json_object_new_object();
	g_autoptr(GString) text = g_string_new(NULL);

	describe_session(about, page);
	describe_answer(about, page);
	describe_counters(json_set_array(about, "counters"), page);
	describe_cpu_gaps(json_set_array(about, "cpuGaps"), page);
	describe_tracks(json_set_array(about, "tracks"), page);
	describe_records(about, page->records);
	for (const char *at = json_line(about); *at; at++)
		*at == '<' ? g_string_append(text, "\\u003c") : g_string_append_c(text, *at);
	fprintf(page->job->output->stream,
		"<script id=\"about\" type=\"application/json\">%s</script>\n", text->str);
}

bool export_html(struct export_job *job, UNUSED GError **error)
{
	g_autoptr(GArray) tracks = tracks_list(job);
	struct page page = { job, tracks, axis_new(job, tracks), NULL };
	AUTO(page_records) struct page_records *records = NULL;

	fputs(page_html, job->output->stream);
	page.records = records = page_records_write(job, tracks, &page.axis);
	write_description(&page);
	fprintf(job->output->stream, "<script>\n%s</script>\n</body>\n</html>\n", page_script);
	if (records->left_out)
		log_warning(
			"the %s shortest calls are left out; narrow the export with --since, --until or --tid",
			format_count(records->left_out).text);
	return true;
}
