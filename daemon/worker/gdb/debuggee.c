#include "daemon/worker/gdb/debuggee.h"

#include "common/base/units.h"
#include "common/history/change.h"
#include "common/perf/stack_format.h"
#include "common/session/thread_rank.h"
#include "daemon/worker/decode/follow/a64.h"

/* For a thread whose tid is unknown or 0, which gdb does not take. */
#define FIRST_MADE_UP_ID (1 << 24)
#define LOADED_FRAMES 64

void debuggee_remark(struct debuggee *debuggee, const char *format, ...)
{
	char *text;

	FORMAT_ARGUMENTS(text, format);
	g_ptr_array_add(debuggee->remarks, text);
}

struct debuggee_thread *debuggee_find(const struct debuggee *debuggee, int64_t id)
{
	for (unsigned i = 0; i < debuggee->threads->len; i++) {
		struct debuggee_thread *thread = debuggee->threads->pdata[i];

		if (thread->id == id)
			return thread;
	}
	return NULL;
}

static void catch_up(const struct debuggee *debuggee, struct debuggee_thread *thread)
{
	const int64_t ns = time_add(debuggee->moment_ns, thread->rank < debuggee->moment_rank);

	thread->is_behind = false;
	thread->may_cross = NO_HEADING;
	thread->unreported = FORWARD;
	if (debuggee_is_timed(thread) && track_at_time(thread->track, ns, &thread->spot))
		return;
	track_nearest(thread->track, LAST_PLACE, BACKWARD, &thread->spot);
	thread->unreported = spot_completed(&thread->spot) ? BACKWARD : NO_HEADING;
}

const struct spot *debuggee_spot(struct debuggee *debuggee, struct debuggee_thread *thread)
{
	if (!thread->track)
		return NULL;
	if (thread->is_behind)
		catch_up(debuggee, thread);
	return &thread->spot;
}

struct keyed_frame debuggee_frame(struct debuggee *debuggee, struct debuggee_thread *thread)
{
	const struct spot *spot = debuggee_spot(debuggee, thread);

	return (struct keyed_frame){ callers_innermost(thread->callers, spot),
				     spot ? spot->pc
					  : recorded_frame_at(thread->stack, 0)->address };
}

const struct core_thread *debuggee_core(struct debuggee *debuggee, struct debuggee_thread *thread)
{
	const struct spot *spot = debuggee_spot(debuggee, thread);

	if (!thread->core || (spot && spot->place != thread->core_place))
		return NULL;
	return thread == debuggee->crashed || debuggee->moment_ns == TIME_MAX ? thread->core : NULL;
}

void debuggee_follow(struct debuggee *debuggee, struct debuggee_thread *thread)
{
	const struct spot *spot = debuggee_spot(debuggee, thread);

	if (!spot || spot->range.time_ns == NO_TIME)
		return;
	/* The core was written once all the threads had stopped. */
	debuggee->moment_ns = thread == debuggee->crashed && debuggee_core(debuggee, thread)
				      ? TIME_MAX
				      : spot->range.time_ns;
	debuggee->moment_rank = thread->rank;
	debuggee->is_moment_of_spot = true;
	for (unsigned i = 0; i < debuggee->threads->len; i++) {
		struct debuggee_thread *other = debuggee->threads->pdata[i];

		other->is_behind |= other != thread && debuggee_is_timed(other);
	}
}

bool debuggee_load_code(struct debuggee *debuggee, struct debuggee_thread *thread)
{
	struct keyed_frame frame = debuggee_frame(debuggee, thread);
	bool lacked = false;
	struct spot spot;

	for (int i = 0; i < LOADED_FRAMES && callers_next(thread->callers, frame.key, &frame); i++)
		if (callers_code(thread->callers, frame.key, &spot))
			lacked |= code_map_take(debuggee->code, &spot.range);
	return (thread->track && code_map_take(debuggee->code, &thread->spot.range)) || lacked;
}

char *debuggee_doubt(const struct debuggee *debuggee, const struct debuggee_thread *thread)
{
	const struct session_thread *row = thread->thread;
	const int64_t ns = debuggee->moment_ns;

	if (!thread->track)
		return g_strdup_printf("no trace: as it stood at %s",
				       format_time(thread->stack->at_ns).text);
	if (!debuggee_is_timed(thread))
		return debuggee->threads->len > 1 ? g_strdup("no times: it moves by itself") : NULL;
	if (debuggee->is_moment_of_spot && thread->rank == debuggee->moment_rank &&
	    !thread->is_behind)
		return NULL;
	if (ns == TIME_MAX && thread->core)
		return NULL;
	if (ns < row->from_ns)
		return g_strdup_printf("shown later: its trace begins at %s",
				       format_time(row->from_ns).text);
	for (unsigned i = 0; i < thread->track->gaps->len; i++) {
		const struct gap *gap = &track_gap_at(thread->track, i)->gap;

		if (gap->from_ns < ns && ns < gap->until_ns)
			return g_strdup_printf("shown at the edge of a gap: %s", gap->reason);
	}
	return ns > row->until_ns ? g_strdup_printf("shown earlier: its trace ends at %s",
						    format_time(row->until_ns).text)
				  : NULL;
}

static void debuggee_thread_free(void *data)
{
	struct debuggee_thread *thread = data;

	callers_free(thread->callers);
	recorded_stack_free(thread->stack);
	track_free(thread->track);
	g_free(thread);
}

/* NULL if there is nothing to show of it. */
static struct debuggee_thread *add_thread(struct debuggee *debuggee,
					  const struct session_thread *row, bool with_kernel)
{
	struct debuggee_thread *thread = g_new0(struct debuggee_thread, 1);

	thread->thread = row;
	thread->id = row->tid > 0 && !debuggee_find(debuggee, row->tid)
			     ? row->tid
			     : FIRST_MADE_UP_ID + (int)row->id;
	thread->rank = debuggee->threads->len;
	thread->track = track_open(debuggee->session, debuggee->replay, row, with_kernel);
	thread->stack = recorded_stack_read(debuggee->session, row);
	thread->is_behind = true;
	if (!thread->track && !(thread->stack && thread->stack->frames->len)) {
		debuggee_thread_free(thread);
		return NULL;
	}
	thread->callers = callers_new(thread->track, thread->stack);
	g_ptr_array_add(debuggee->threads, thread);
	return thread;
}

/* A thread that ran only in the kernel is shown there. */
static bool add_threads(struct debuggee *debuggee, const struct session_thread *chosen,
			bool with_kernel)
{
	const GArray *rows = session_threads(debuggee->session);

	debuggee->leader = add_thread(debuggee, chosen, with_kernel);
	if (!debuggee->leader || !debuggee->leader->track) {
		g_ptr_array_set_size(debuggee->threads, 0);
		return !with_kernel && add_threads(debuggee, chosen, true);
	}
	for (unsigned i = 0; chosen->pid > 0 && i < rows->len; i++) {
		const struct session_thread *row = &g_array_index(rows, struct session_thread, i);

		if (row->id == chosen->id || row->pid != chosen->pid ||
		    row->tid >= FIRST_GOROUTINE_TID)
			continue;
		if (debuggee->threads->len == DEBUGGEE_MAX_THREADS) {
			debuggee_remark(debuggee, "Only %d of the process's threads are shown.",
					DEBUGGEE_MAX_THREADS);
			break;
		}
		add_thread(debuggee, row, with_kernel);
	}
	return true;
}

static bool ends_in_syscall(struct debuggee_thread *thread, const struct spot *last)
{
	struct spot before;

	return !spot_completed(last) &&
	       track_instruction(thread->track, spot_instruction(last) - 1, &before) &&
	       spot_is_syscall(&before);
}

/* A thread that was running may have gone on after its trace, and come by the same address again.
 * So only one that crashed or slept will do. The kernel steps back to a call that it interrupts.
 */
static bool fit_core(struct debuggee *debuggee, struct debuggee_thread *thread,
		     const struct core_thread *registers)
{
	const uint64_t pc = registers->general[CORE_PC];
	struct spot last = { 0 };
	bool sleeps = recorded_stack_is_asleep(thread->stack);

	if (!thread->track) {
		last.pc = recorded_frame_at(thread->stack, 0)->address;
	} else {
		const bool at_fault = thread->track->fault && thread->track->with_kernel;

		if (!track_nearest(thread->track,
				   at_fault ? thread->track->fault_place : LAST_PLACE, BACKWARD,
				   &last) ||
		    spot_completed(&last))
			return false;
		sleeps = ends_in_syscall(thread, &last);
	}
	if (sleeps ? pc != last.pc && pc != last.pc - A64_SIZE
		   : pc != last.pc || thread != debuggee->crashed)
		return false;
	thread->core = registers;
	thread->core_place = last.place;
	return true;
}

static struct debuggee_thread *find_crashed(const struct debuggee *debuggee)
{
	const struct session_thread *row = triggering_thread(debuggee->session);

	return row ? debuggee_find(debuggee, row->tid) : debuggee->leader;
}

/* In a container the core has other tids than the trace, so only its first thread is known. */
static void take_core(struct debuggee *debuggee, const char *path)
{
	g_autoptr(GError) error = NULL;
	AUTO(core_file) struct core_file *core = core_file_open(path, &error);
	const struct core_thread *first = core ? (const void *)core->threads->data : NULL;

	debuggee->crashed = find_crashed(debuggee);
	if (core && !debuggee->crashed)
		set_error(&error, 0, "it is of the triggering process, and this is another");
	else if (core && !fit_core(debuggee, debuggee->crashed, first))
		set_error(&error, 0,
			  "its thread stopped at 0x%" PRIx64 ", which is not where the trace ends",
			  first->general[CORE_PC]);
	if (!core || !debuggee->crashed || error) {
		debuggee->crashed = NULL;
		debuggee_remark(debuggee, "The core %s is not used: %s.", path, error->message);
		return;
	}
	for (unsigned i = 1; first->tid == debuggee->crashed->id && i < core->threads->len; i++) {
		struct debuggee_thread *thread = debuggee_find(debuggee, first[i].tid);

		if (thread && !thread->core)
			fit_core(debuggee, thread, &first[i]);
	}
	debuggee->core = g_steal_pointer(&core);
	debuggee_remark(debuggee, "At the crash, registers and memory come from %s.", path);
}

static void go_to_start(struct debuggee *debuggee, int64_t at_ns)
{
	struct debuggee_thread *leader = debuggee->leader;
	const struct session_trigger *trigger = &debuggee->session->trigger;
	const struct spot_track *track = leader->track;
	g_autofree char *doubt = NULL;

	debuggee->moment_ns = at_ns;
	if (at_ns == TIME_MAX && !debuggee->core && trigger->rule && trigger->event_ns != NO_TIME)
		debuggee->moment_ns = trigger->event_ns;
	catch_up(debuggee, leader);
	leader->unreported = NO_HEADING;
	if (at_ns == TIME_MAX && track->fault) {
		track_nearest(leader->track, track->fault_place, BACKWARD, &leader->spot);
		debuggee_follow(debuggee, leader);
		debuggee_remark(debuggee, "The next instruction faults: %s.", track->fault);
	} else if (debuggee->moment_ns == TIME_MAX && !debuggee->core) {
		debuggee_follow(debuggee, leader);
	} else if (debuggee->moment_ns != TIME_MAX) {
		doubt = debuggee_is_timed(leader)
				? debuggee_doubt(debuggee, leader)
				: g_strdup("shown where its trace ends: that has no times");
	}
	if (doubt)
		debuggee_remark(debuggee, "%s is not in this thread's trace. It is %s.",
				at_ns == TIME_MAX ? "The trigger" : "That time", doubt);
}

static void introduce(struct debuggee *debuggee)
{
	const struct session *session = debuggee->session;
	const struct session_thread *row = debuggee->leader->thread;
	g_autofree char *tid = row->tid < 0 ? g_strdup("unknown") : g_strdup_printf("%d", row->tid);

	if (session->trigger.rule)
		debuggee_remark(debuggee, "Trigger %s: %s", session->trigger.rule,
				session->trigger.reason ?: "no reason given");
	debuggee_remark(debuggee, "In %s (tid %s). Trace holds the path, but no values.",
			row->comm ?: "a thread", tid);
}

struct debuggee *debuggee_open(struct session *session, const struct debuggee_choice *choice,
			       GError **error)
{
	AUTO(debuggee) struct debuggee *debuggee = g_new0(struct debuggee, 1);

	debuggee->session = session;
	debuggee->threads = g_ptr_array_new_with_free_func(debuggee_thread_free);
	debuggee->remarks = g_ptr_array_new_with_free_func(g_free);
	debuggee->replay = replay_open(session->store, session->id, error);
	if (!debuggee->replay)
		return NULL;
	if (!add_threads(debuggee, choice->thread, choice->with_kernel)) {
		if (session_check(session, error))
			set_error(error, 0,
				  "none of the thread's instructions was decoded; `show` says why");
		return NULL;
	}
	introduce(debuggee);
	if (choice->core)
		take_core(debuggee, choice->core);
	go_to_start(debuggee, choice->at_ns);
	debuggee->outliner = outliner_new(debuggee->replay);
	debuggee->code = code_map_new(session, debuggee->replay, choice->directory);
	if (debuggee->leader->track->with_kernel)
		code_map_add_process(debuggee->code, HISTORY_KERNEL, debuggee->moment_ns);
	if (choice->thread->pid > 0)
		code_map_add_process(debuggee->code, choice->thread->pid, debuggee->moment_ns);
	debuggee_load_code(debuggee, debuggee->leader);
	return session_check(session, error) ? g_steal_pointer(&debuggee) : NULL;
}

void debuggee_free(struct debuggee *debuggee)
{
	if (!debuggee)
		return;
	g_ptr_array_unref(debuggee->threads);
	g_ptr_array_unref(debuggee->remarks);
	core_file_free(debuggee->core);
	outliner_free(debuggee->outliner);
	code_map_free(debuggee->code);
	g_clear_pointer(&debuggee->replay, replay_free);
	g_free(debuggee);
}
