/* Each thread is a track of nested slices, with its gaps as instants, and has a track beneath it
 * for each further source. Each CPU is a track of the threads that it ran.
 */
#include "client/export/axis.h"
#include "client/export/perfetto.pb-c.h"
#include "client/support/counters.h"
#include "common/history/excerpt.h"
#include "common/session/samples.h"

#define SEQUENCE_ID 1
#define STATE_CLEARED 1
#define NEEDS_STATE 2

/* A track's uuid is its kind above its number. */
#define TRACK_KIND_MASK 7
enum track_kind {
	TRACK_THREAD = 1,
	TRACK_PROCESS,
	TRACK_CPU,
	TRACK_TRIGGER,
	TRACK_COUNTER,
	TRACK_NOTE,
	TRACK_SOURCE
};
enum annotation {
	NOTE_INSTRUCTIONS = 1,
	NOTE_FLAGS,
	NOTE_DURATION,
	NOTE_DETAIL,
	NOTE_SESSION_TIME,
	NOTE_SAMPLES,
	NOTE_WAKER,
	N_NOTES
};

struct perfetto_writer {
	struct export_job *job;
	struct axis axis;
	uint64_t track;
	GByteArray *buffer;
	GHashTable *named;	   /* the ids of the functions whose names have been written */
	const struct track *drawn; /* the one that is being written, if it is a thread's */
};

static uint64_t track_id(enum track_kind kind, int64_t number)
{
	return (uint64_t)number << 3 | kind;
}

static void write_packet(struct perfetto_writer *writer, Perfetto__Packet *packet)
{
	Perfetto__Trace trace = PERFETTO__TRACE__INIT;

	packet->has_sequence_id = true;
	packet->sequence_id = SEQUENCE_ID;
	trace.n_packet = 1;
	trace.packet = &packet;
	g_byte_array_set_size(writer->buffer, (unsigned)perfetto__trace__get_packed_size(&trace));
	fwrite(writer->buffer->data, 1, perfetto__trace__pack(&trace, writer->buffer->data),
	       writer->job->output->stream);
}

static void intern(struct perfetto_writer *writer, uint64_t id, const char *text,
		   bool is_annotation)
{
	g_autofree char *valid = g_utf8_make_valid(text, -1);
	Perfetto__Name name = PERFETTO__NAME__INIT, *names = &name;
	Perfetto__Interned interned = PERFETTO__INTERNED__INIT;
	Perfetto__Packet packet = PERFETTO__PACKET__INIT;

	name.id = id;
	name.name = valid;
	interned.annotation_names = interned.event_names = &names;
	*(is_annotation ? &interned.n_annotation_names : &interned.n_event_names) = 1;
	packet.interned = &interned;
	packet.has_sequence_flags = true;
	packet.sequence_flags = is_annotation && id == NOTE_INSTRUCTIONS
					? STATE_CLEARED | NEEDS_STATE
					: NEEDS_STATE;
	write_packet(writer, &packet);
}

static void write_track(struct perfetto_writer *writer, uint64_t id, const char *name,
			Perfetto__Process *process, Perfetto__Thread *thread)
{
	Perfetto__Packet packet = PERFETTO__PACKET__INIT;
	Perfetto__Track track = PERFETTO__TRACK__INIT;
	Perfetto__Counter counter = PERFETTO__COUNTER__INIT;

	track.uuid = writer->track = id;
	track.name = (char *)name;
	track.process = process;
	track.thread = thread;
	track.has_parent_uuid = writer->drawn && (id & TRACK_KIND_MASK) == TRACK_SOURCE;
	if (track.has_parent_uuid)
		track.parent_uuid = track_id(TRACK_THREAD, writer->drawn->thread->id);
	track.counter = (id & TRACK_KIND_MASK) == TRACK_COUNTER ? &counter : NULL;
	packet.track = &track;
	write_packet(writer, &packet);
}

static void write_event(struct perfetto_writer *writer, uint64_t position,
			Perfetto__Event__Type type, Perfetto__Event *event)
{
	Perfetto__Packet packet = PERFETTO__PACKET__INIT;

	event->type = type;
	event->track = writer->track;
	packet.has_timestamp = packet.has_sequence_flags = true;
	packet.timestamp = position;
	packet.sequence_flags = NEEDS_STATE;
	packet.event = event;
	write_packet(writer, &packet);
}

static Perfetto__Annotation note(enum annotation name, int64_t number, const char *text)
{
	Perfetto__Annotation annotation = PERFETTO__ANNOTATION__INIT;

	annotation.has_name_id = true;
	annotation.name_id = name;
	annotation.has_number = !text;
	annotation.number = number;
	annotation.text = (char *)text;
	return annotation;
}

static void write_end(struct perfetto_writer *writer, uint64_t position)
{
	Perfetto__Event event = PERFETTO__EVENT__INIT;

	write_event(writer, position, PERFETTO__EVENT__TYPE__END, &event);
}

static void write_instant(struct perfetto_writer *writer, uint64_t position, char *category,
			  const char *name, const char *detail, Perfetto__Annotation number)
{
	g_autofree char *valid = g_utf8_make_valid(detail, -1),
			*title = g_strconcat(category, ": ", name, NULL);
	g_autofree char *valid_title = g_utf8_make_valid(title, -1);
	Perfetto__Annotation text = note(NOTE_DETAIL, 0, valid), *notes[] = { &text, &number };
	Perfetto__Event event = PERFETTO__EVENT__INIT;

	event.name = valid_title;
	event.n_categories = 1;
	event.categories = &category;
	event.n_annotations = number.number == NO_TIME ? 1 : 2;
	event.annotations = notes;
	write_event(writer, position, PERFETTO__EVENT__TYPE__INSTANT, &event);
}

static char *describe_flags(uint32_t flags)
{
	GString *text = g_string_new(NULL);

	for (unsigned bit = 0; flag_name(bit); bit++)
		if (flags & 1U << bit)
			g_string_append_printf(text, "%s%s", text->len ? " " : "", flag_name(bit));
	return g_string_free(text, false);
}

/* What the frame's source tells of it beside its times. Returns false if there is nothing. */
static bool note_measure(enum source_kind source, const struct walk_frame *frame, const char *place,
			 Perfetto__Annotation *ret_note)
{
	static const enum annotation names[N_SOURCE_KINDS] = {
		[SOURCE_TRACE] = NOTE_INSTRUCTIONS,
		[SOURCE_SAMPLES] = NOTE_SAMPLES,
		[SOURCE_WAITS] = NOTE_WAKER,
		[SOURCE_STACKS] = NOTE_DETAIL,
	};

	*ret_note = note(names[source], (int64_t)frame->call.instructions, place);
	return source == SOURCE_TRACE || frame->call.instructions || place;
}

static void enter(void *context, struct walk_frame *frame, UNUSED const struct walk_frame *parent)
{
	struct perfetto_writer *writer = context;
	const struct call *call = &frame->call;
	g_autofree char *words =
		call->flags & ~(uint32_t)CALL_KERNEL ? describe_flags(call->flags) : NULL;
	g_autofree char *place = frame->detail ? g_utf8_make_valid(frame->detail, -1) : NULL;
	Perfetto__Annotation measure, flags = note(NOTE_FLAGS, 0, words), *notes[2];
	Perfetto__Event event = PERFETTO__EVENT__INIT;

	if (g_hash_table_add(writer->named, GUINT_TO_POINTER(call->function_id)))
		intern(writer, call->function_id,
		       session_function(writer->job->session, call->function_id)->label, false);
	event.has_name_id = true;
	event.name_id = call->function_id;
	if (note_measure(writer->drawn->source, frame, place, &measure))
		notes[event.n_annotations++] = &measure;
	if (words)
		notes[event.n_annotations++] = &flags;
	event.annotations = notes;
	write_event(writer, axis_enter(&writer->axis, call), PERFETTO__EVENT__TYPE__BEGIN, &event);
	writer->job->items++;
}

static void leave(void *context, const struct walk_frame *frame)
{
	struct perfetto_writer *writer = context;

	write_end(writer, axis_leave(&writer->axis, &frame->call));
}

static void write_gap(void *context, const struct gap *gap, UNUSED const struct walk_frame *parent)
{
	struct perfetto_writer *writer = context;
	g_autofree char *detail = gap_describe(gap);
	bool timed = gap->from_ns != NO_TIME && gap->until_ns != NO_TIME;

	write_instant(writer, axis_gap(&writer->axis, gap), "gap", gap->reason, detail,
		      note(NOTE_DURATION, timed ? gap->until_ns - gap->from_ns : NO_TIME, NULL));
}

/* Perfetto would merge the idle threads, and those that have no id, into one track. */
static void write_thread(struct perfetto_writer *writer, const struct session_thread *thread)
{
	g_autofree char *described = track_describe_thread(writer->job, thread);
	g_autofree char *name =
		g_utf8_make_valid(thread->tid > 0 && thread->comm ? thread->comm : described, -1);
	Perfetto__Process process = PERFETTO__PROCESS__INIT;
	Perfetto__Thread identity = PERFETTO__THREAD__INIT;

	identity.pid = process.pid = thread->pid > 0 ? thread->pid : thread->tid;
	identity.tid = thread->tid;
	identity.name = process.name = name;
	if (thread->tid > 0 && identity.pid == thread->tid)
		write_track(writer, track_id(TRACK_PROCESS, thread->tid), NULL, &process, NULL);
	write_track(writer, track_id(TRACK_THREAD, thread->id), thread->tid > 0 ? NULL : name, NULL,
		    thread->tid > 0 ? &identity : NULL);
}

/* The export's main source goes on the thread's own track. */
static void write_source(struct perfetto_writer *writer, const struct track *track)
{
	static const struct walk_visitor visitor = { enter, leave, write_gap };
	g_autofree char *described = track_describe(writer->job, track);
	g_autofree char *name = g_utf8_make_valid(described, -1);
	const bool is_new = !writer->drawn || writer->drawn->thread != track->thread;

	writer->drawn = track;
	if (is_new)
		write_thread(writer, track->thread);
	writer->track = track_id(TRACK_THREAD, track->thread->id);
	if (track->source != writer->job->filter->source)
		write_track(
			writer,
			track_id(TRACK_SOURCE, track->thread->id * N_SOURCE_KINDS + track->source),
			name, NULL, NULL);
	writer->axis.last = 0;
	track_walk(writer->job, track, &visitor, writer);
}

static void write_turn(struct perfetto_writer *writer, int tid, const char *comm, uint64_t from,
		       uint64_t until)
{
	g_autofree char *name = tid == ANOTHER_TID ? g_strdup(ANOTHER_PROCESS)
						   : g_strdup_printf("%s%s(tid %d)", comm ?: "",
								     comm ? " " : "", tid);
	g_autofree char *valid = g_utf8_make_valid(name, -1);
	Perfetto__Event event = PERFETTO__EVENT__INIT;
	char *category = "switch";

	event.name = valid;
	event.n_categories = 1;
	event.categories = &category;
	write_event(writer, from, PERFETTO__EVENT__TYPE__BEGIN, &event);
	write_end(writer, until);
}

static void write_switches(struct perfetto_writer *writer)
{
	struct session *session = writer->job->session;
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT cpu, max(at_ns, ?1), min(until_ns, ?2), next_tid, comm FROM"
		" (SELECT *, lead(at_ns, 1, (SELECT max(until_ns) FROM streams))"
		"  OVER (PARTITION BY cpu ORDER BY at_ns, rowid) AS until_ns FROM switches)"
		" LEFT JOIN (SELECT tid, min(comm) AS comm FROM threads GROUP BY tid HAVING min(comm) = max(comm)) ON tid = next_tid"
		" WHERE next_tid > 0 AND at_ns <= ?2 AND until_ns >= max(at_ns, ?1) ORDER BY cpu, at_ns, until_ns",
		"ll", writer->axis.origin, writer->job->filter->until_ns);
	uint64_t from, until;

	while (session_next(session, query)) {
		int cpu = sql_int(query, 0, 0);
		char name[32];

		if (!filter_takes_cpu(writer->job->filter, cpu) ||
		    !axis_place(&writer->axis, sql_int64(query, 1, NO_TIME), &from) ||
		    !axis_place(&writer->axis, sql_int64(query, 2, NO_TIME), &until))
			continue;
		snprintf(name, sizeof(name), "CPU %d", cpu);
		if (writer->track != track_id(TRACK_CPU, cpu))
			write_track(writer, track_id(TRACK_CPU, cpu), name, NULL, NULL);
		write_turn(writer, sql_int(query, 3, 0), sql_text(query, 4, NULL), from, until);
	}
}

static void write_triggers(struct perfetto_writer *writer)
{
	struct session *session = writer->job->session;
	g_autoptr(sqlite3_stmt) query = session_query(
		session, "SELECT rule, reason, event_ns FROM triggers ORDER BY event_ns", "");
	uint64_t position;

	while (session_next(session, query)) {
		if (!axis_place(&writer->axis, sql_int64(query, 2, NO_TIME), &position))
			continue;
		if (writer->track != track_id(TRACK_TRIGGER, 0))
			write_track(writer, track_id(TRACK_TRIGGER, 0), "Triggers", NULL, NULL);
		write_instant(writer, position, "trigger", sql_text(query, 0, ""),
			      sql_text(query, 1, ""),
			      note(NOTE_SESSION_TIME, sql_int64(query, 2, NO_TIME), NULL));
	}
}

static void write_level(struct perfetto_writer *writer, int64_t ns, double level)
{
	Perfetto__Event event = PERFETTO__EVENT__INIT;
	uint64_t position;

	event.has_level = true;
	event.level = level;
	if (axis_place(&writer->axis, MAX(ns, writer->axis.origin), &position))
		write_event(writer, position, PERFETTO__EVENT__TYPE__COUNTER, &event);
}

/* Perfetto holds a level until the next, and has no way to draw that one is unknown. */
static void write_counters(struct perfetto_writer *writer)
{
	g_autoptr(GPtrArray) counters = counters_read(writer->job->session, writer->job->filter);

	for (unsigned i = 0; i < counters->len; i++) {
		const struct counter_series *series = counters->pdata[i];
		g_autofree char *title = counter_title(series),
				*name = g_utf8_make_valid(title, -1);

		if (series->levels->len)
			write_track(writer, track_id(TRACK_COUNTER, i), name, NULL, NULL);
		for (unsigned k = 0; k < series->levels->len; k++) {
			const struct counter_level *level = counter_level(series, k);

			write_level(writer, level->from_ns, level->rate);
			if (k + 1 == series->levels->len)
				write_level(writer, level->until_ns, level->rate);
		}
	}
}

static void write_sampled_note(struct perfetto_writer *writer)
{
	write_track(writer, track_id(TRACK_NOTE, 0), "Slices are sampled", NULL, NULL);
	write_instant(writer, 0, "note", "sampled",
		      times_caveat(writer->job->session, SOURCE_SAMPLES),
		      note(NOTE_DURATION, sample_period(writer->job->session), NULL));
}

bool export_perfetto(struct export_job *job, UNUSED GError **error)
{
	static const char *const note_names[N_NOTES] = { NULL,	    "instructions",
							 "flags",   "duration_ns",
							 "detail",  "session_time_ns",
							 "samples", "waker_tid" };
	g_autoptr(GHashTable) named = g_hash_table_new(NULL, NULL);
	g_autoptr(GByteArray) buffer = g_byte_array_new();
	g_autoptr(GArray) tracks = tracks_list(job);
	struct perfetto_writer writer = { job, axis_new(job, tracks), 0, buffer, named, NULL };

	for (unsigned id = NOTE_INSTRUCTIONS; id < N_NOTES; id++)
		intern(&writer, id, note_names[id], true);
	for (unsigned i = 0; i < tracks->len; i++)
		write_source(&writer, track_at(tracks, i));
	write_switches(&writer);
	write_triggers(&writer);
	write_counters(&writer);
	if (job->filter->source == SOURCE_SAMPLES) {
		write_sampled_note(&writer);
		log_warning("%s slices are runs of samples, and not calls",
			    job->session->best_source == SOURCE_SAMPLES
				    ? "the session is sampled, so"
				    : "on the threads' own tracks,");
	}
	if (job->items && !writer.axis.is_time)
		log_warning("the trace has no times, so each instruction is drawn as 1 ns");
	return true;
}
