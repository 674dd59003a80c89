#include "common/session/samples.h"

static const GArray *read_frames(struct session *session)
{
	g_autoptr(sqlite3_stmt) query = NULL;
	GArray *frames = session->frames;

	if (frames)
		return frames;
	frames = session->frames = g_array_new(false, true, sizeof(struct sample_frame));
	g_array_set_size(frames, 1);
	query = session_query(
		session, "SELECT id, parent_id, function_id, kernel FROM frames ORDER BY id", "");
	while (session_next(session, query)) {
		struct sample_frame frame = { (uint32_t)sql_int64(query, 1, 0),
					      (uint32_t)sql_int64(query, 2, 0), 0,
					      sql_int(query, 3, 0) };

		if (sql_int64(query, 0, 0) != frames->len || frame.parent >= frames->len) {
			set_error(session_error(session), 0, "its stacks are out of order");
			break;
		}
		frame.depth = g_array_index(frames, struct sample_frame, frame.parent).depth + 1;
		g_array_append_val(frames, frame);
	}
	return frames;
}

const struct sample_frame *sample_frame(struct session *session, uint32_t id)
{
	return &g_array_index(read_frames(session), struct sample_frame, id);
}

bool frame_is_marker(struct session *session, uint32_t id)
{
	const struct sample_frame *frame = sample_frame(session, id);
	const struct session_function *function = session_function(session, frame->function_id);

	return !frame->parent && !function->image && function->name[0] == '[';
}

bool frame_is_within(struct session *session, uint32_t frame, const GArray *functions)
{
	while (frame && !functions_hold(functions, sample_frame(session, frame)->function_id))
		frame = sample_frame(session, frame)->parent;
	return frame;
}

static bool is_taken(struct session *session, const struct sample *sample,
		     const struct filter *filter)
{
	return sample->at_ns >= filter->since_ns && sample->at_ns <= filter->until_ns &&
	       filter_takes_cpu(filter, sample->cpu) &&
	       (!filter->functions || frame_is_within(session, sample->frame, filter->functions));
}

GArray *samples_read(struct session *session, const struct session_thread *thread,
		     const struct filter *filter)
{
	GArray *samples = g_array_new(false, false, sizeof(struct sample));
	const unsigned frames = read_frames(session)->len;
	g_autoptr(sqlite3_stmt) query =
		session_query(session,
			      "SELECT at_ns, cpu, frame_id, at_signal FROM sample_rows"
			      " WHERE thread_id = ? ORDER BY at_ns",
			      "l", thread->id);

	while (session_next(session, query)) {
		struct sample sample = { sql_int64(query, 0, 0), sql_int(query, 1, -1),
					 (uint32_t)sql_int64(query, 2, 0), sql_int(query, 3, 0) };

		if (!sample.frame || sample.frame >= frames)
			set_error(session_error(session), 0, "a sample has no stack");
		else if (!filter || is_taken(session, &sample, filter))
			g_array_append_val(samples, sample);
	}
	return samples;
}

/* One that was taken at a signal is the trigger's own. */
unsigned samples_until(const GArray *samples, int64_t ns)
{
	const struct sample *all = (struct sample *)samples->data;
	unsigned count = 0;

	for (unsigned i = 0; i < samples->len; i++) {
		if (ns == TIME_MAX && all[i].at_signal)
			return i + 1;
		if (all[i].at_ns <= (ns == TIME_MAX ? 0 : ns))
			count = i + 1;
	}
	return count ?: MIN(samples->len, 1);
}

bool sample_find(struct session *session, const struct session_thread *thread,
		 const struct filter *filter, int64_t ns, struct sample *ret_sample)
{
	g_autoptr(GArray) samples = samples_read(session, thread, filter);

	if (!samples->len)
		return false;
	*ret_sample = g_array_index(samples, struct sample, samples_until(samples, ns) - 1);
	if (ns != TIME_MAX && ret_sample->at_ns > ns)
		return false;
	return ns < session->trigger.began_ns || thread->tid != session->trigger.tid ||
	       ret_sample->at_ns >= session->trigger.began_ns;
}

GArray *waits_read(struct session *session, const struct session_thread *thread, int64_t from_ns,
		   int64_t until_ns)
{
	GArray *waits = g_array_new(false, false, sizeof(struct wait));
	const unsigned frames = read_frames(session)->len;
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT from_ns, until_ns, frame_id, waker_tid FROM wait_rows WHERE thread_id = ?1"
		" AND from_ns <= ?3 AND coalesce(until_ns >= ?2, 1) ORDER BY from_ns",
		"lll", thread->id, from_ns, until_ns);

	while (session_next(session, query)) {
		struct wait wait = { sql_int64(query, 0, 0), sql_int64(query, 1, TIME_MAX),
				     (uint32_t)sql_int64(query, 2, 0), sql_int(query, 3, -1) };

		if (!wait.frame || wait.frame >= frames)
			set_error(session_error(session), 0, "a wait has no stack");
		else
			g_array_append_val(waits, wait);
	}
	return waits;
}
