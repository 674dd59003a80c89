#include "client/export/tracks.h"

#include "common/session/recorded_stack.h"
#include "common/session/samples.h"

static struct filter filter_for(const struct export_job *job, enum source_kind source)
{
	struct filter filter = *job->filter;

	filter.asked_source = source_kind_name(source);
	filter.source = source;
	return filter;
}

/* The set of those that the filters take, going by @source alone. */
static GHashTable *threads_in(const struct export_job *job, enum source_kind source)
{
	const char *asked = job->filter->asked_source;
	struct filter filter = filter_for(job, source);
	g_autoptr(GPtrArray) threads =
		!asked || source_kind_named(asked) == source
			? filter_threads(&filter, job->session, FILTER_ALL_THREADS, NULL)
			: NULL;
	GHashTable *set = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; threads && i < threads->len; i++)
		g_hash_table_add(set, threads->pdata[i]);
	return set;
}

/* A thread may have slept for days, which must not stretch the axis. */
static int64_t earliest_drawn(const struct export_job *job)
{
	int64_t ns = 0;

	for (int kind = 0; kind < N_SOURCE_KINDS; kind++)
		if (job->session->reach[kind].is_held &&
		    job->session->reach[kind].from_ns != NO_TIME)
			ns = MIN(ns, job->session->reach[kind].from_ns);
	return MAX(ns, job->filter->since_ns);
}

static int64_t first_time(const struct export_job *job, const struct track *track)
{
	static const char *const queries[N_SOURCE_KINDS] = {
		[SOURCE_SAMPLES] = "SELECT min(at_ns) FROM sample_rows WHERE thread_id = ?",
		[SOURCE_WAITS] = "SELECT min(from_ns) FROM wait_rows WHERE thread_id = ?",
		[SOURCE_STACKS] =
			"SELECT since_ns FROM thread_stacks WHERE thread_id = ? AND state NOT NULL",
	};
	g_autoptr(sqlite3_stmt) row = queries[track->source]
					      ? session_query(job->session, queries[track->source],
							      "l", track->thread->id)
					      : NULL;
	int64_t ns = track->source == SOURCE_TRACE ? track->thread->from_ns : NO_TIME;

	if (session_next(job->session, row))
		ns = sql_int64(row, 0, NO_TIME);
	return ns == NO_TIME ? ns
			     : MAX(ns, track->source < SOURCE_WAITS ? job->filter->since_ns
								    : earliest_drawn(job));
}

/* Trace without times is drawn by its instructions, beside which nothing else has a place. */
static bool can_draw(const struct export_job *job, const struct track *track)
{
	return track->source == SOURCE_TRACE
		       ? job->filter->source == SOURCE_TRACE || track->from_ns != NO_TIME
		       : track->from_ns != NO_TIME &&
				 (job->session->has_times || job->filter->source != SOURCE_TRACE);
}

GArray *tracks_list(const struct export_job *job)
{
	static const enum source_kind drawn[] = { SOURCE_TRACE, SOURCE_SAMPLES, SOURCE_WAITS,
						  SOURCE_STACKS };
	g_autoptr(GPtrArray) sets =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_hash_table_unref);
	GArray *tracks = g_array_new(false, false, sizeof(struct track));

	for (size_t k = 0; k < G_N_ELEMENTS(drawn); k++)
		g_ptr_array_add(sets, threads_in(job, drawn[k]));
	for (unsigned i = 0; i < job->threads->len; i++) {
		for (unsigned k = 0; k < sets->len; k++) {
			struct track track = { job->threads->pdata[i], drawn[k], NO_TIME };

			if (!g_hash_table_contains(sets->pdata[k], track.thread))
				continue;
			track.from_ns = first_time(job, &track);
			if (can_draw(job, &track))
				g_array_append_val(tracks, track);
		}
	}
	return tracks;
}

/* @frames are struct walk_frame, innermost first, which all last between the two times. */
static void walk_stack(const struct walk *walk, GArray *frames, int64_t from_ns, int64_t until_ns)
{
	struct walk_frame *all = (struct walk_frame *)frames->data;
	const GArray *functions = walk->filter->functions;
	unsigned count = frames->len;

	until_ns = MIN(until_ns, walk->filter->until_ns);
	while (count && functions && !functions_hold(functions, all[count - 1].call.function_id))
		count--;
	if (until_ns < from_ns)
		return;
	for (unsigned i = count; i-- > 0;) {
		all[i].level = count - 1 - i;
		all[i].call.start_ns = from_ns;
		all[i].call.on_cpu_ns = all[i].call.duration_ns = time_between(from_ns, until_ns);
		walk->visitor->enter(walk->context, &all[i], all[i].level ? &all[i + 1] : NULL);
	}
	for (unsigned i = 0; i < count; i++)
		walk->visitor->leave(walk->context, &all[i]);
}

static void walk_waits(const struct walk *walk, int64_t from_ns)
{
	const int64_t end_ns = MAX(walk->session->reach[SOURCE_WAITS].until_ns, 0);
	g_autoptr(GArray) waits =
		waits_read(walk->session, walk->thread, from_ns, walk->filter->until_ns);
	g_autoptr(GArray) frames = g_array_new(false, false, sizeof(struct walk_frame));

	for (unsigned i = 0; i < waits->len; i++) {
		const struct wait *wait = &g_array_index(waits, struct wait, i);
		const bool is_open = wait->until_ns == TIME_MAX;

		g_array_set_size(frames, 0);
		for (uint32_t id = wait->frame; id; id = sample_frame(walk->session, id)->parent) {
			const struct sample_frame *known = sample_frame(walk->session, id);
			const struct walk_frame frame = {
				.call.function_id = known->function_id,
				.call.instructions = (uint64_t)MAX(wait->waker_tid, 0),
				.call.flags = (known->kernel ? CALL_KERNEL : 0U) |
					      (is_open ? CALL_NO_EXIT : 0U) |
					      (wait->from_ns < from_ns ? CALL_NO_ENTRY : 0U),
			};

			g_array_append_val(frames, frame);
		}
		walk_stack(walk, frames, MAX(wait->from_ns, from_ns),
			   is_open ? end_ns : wait->until_ns);
	}
}

static char *describe_place(const struct recorded_frame *frame)
{
	const char *inlined = frame->inlined ? "(inlined) " : "";

	if (!frame->file)
		return frame->inlined ? g_strdup("(inlined)") : NULL;
	return g_strdup_printf("%sat %s:%d", inlined, frame->file, frame->line);
}

/* It is drawn over the time for which the thread is known to have stood still. */
static void walk_taken_stack(const struct walk *walk, int64_t from_ns)
{
	AUTO(recorded_stack)
	struct recorded_stack *stack = recorded_stack_read(walk->session, walk->thread);
	g_autoptr(GArray) frames = g_array_new(false, false, sizeof(struct walk_frame));
	g_autoptr(GPtrArray) places = g_ptr_array_new_with_free_func(g_free);

	if (!stack)
		return;
	for (unsigned depth = 0; depth < stack->frames->len; depth++) {
		const struct recorded_frame *known = recorded_frame_at(stack, depth);
		const struct walk_frame frame = { .call.function_id = known->function_id,
						  .call.flags = CALL_FROM_STACK,
						  .detail = describe_place(known) };

		g_ptr_array_add(places, (char *)frame.detail);
		g_array_append_val(frames, frame);
	}
	walk_stack(walk, frames, from_ns, stack->at_ns);
}

void track_walk(const struct export_job *job, const struct track *track,
		const struct walk_visitor *visitor, void *context)
{
	const struct filter filter = filter_for(job, track->source);
	const struct walk walk = { job->session, track->thread, &filter, .visitor = visitor,
				   .context = context };

	if (track->source == SOURCE_WAITS)
		walk_waits(&walk, track->from_ns);
	else if (track->source == SOURCE_STACKS)
		walk_taken_stack(&walk, track->from_ns);
	else
		walk_run(&walk);
}

char *track_describe_thread(const struct export_job *job, const struct session_thread *thread)
{
	g_autoptr(sqlite3_stmt) cpus = NULL;

	if (thread->tid == 0 && thread->pid == 0)
		cpus = session_query(
			job->session,
			"SELECT min(cpu), max(cpu) FROM (SELECT cpu FROM sample_rows WHERE thread_id = ?1"
			" UNION SELECT cpu FROM slices JOIN streams ON id = stream WHERE thread_id = ?1)",
			"l", thread->id);
	if (!session_next(job->session, cpus) || sql_int(cpus, 0, -1) < 0)
		return thread_describe(thread);
	if (sql_int(cpus, 0, -1) != sql_int(cpus, 1, -1))
		return g_strdup("idle on several CPUs (tid 0)");
	return g_strdup_printf("idle on CPU %d (tid 0)", sql_int(cpus, 0, -1));
}

char *track_describe(const struct export_job *job, const struct track *track)
{
	g_autofree char *name = track_describe_thread(job, track->thread);

	if (track->source == job->filter->source)
		return g_steal_pointer(&name);
	return g_strconcat(
		name, ", ",
		track->source == SOURCE_STACKS ? "stack" : source_kind_name(track->source), NULL);
}
