#include "daemon/capture/coresight/pauses.h"

#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "daemon/runtime/sandbox.h"
#include "daemon/runtime/thread.h"

/* Of perf_event_attr's aux_action, which older headers lack. */
enum aux_action { AUX_PAUSE = 1 << 1, AUX_RESUME = 1 << 2 };

/* The shortest that the kernel allows. */
#define RESUME_AFTER_NS (10 * NS_PER_US)
#define MAX_REST_SHIFT 9
#define LONGEST_REST_NS (NS_PER_S << MAX_REST_SHIFT)

struct pauser {
	const struct pause_plan *plan;
	struct pause_event event; /* its fd is -1 if the kernel refused it */
	unsigned pauses_in_vain;  /* in a row; the last may yet be of use */
	int64_t arm_at;
};

static struct pauser *pauser_at(const struct pauses *pauses, unsigned index)
{
	return &g_array_index(pauses->pausers, struct pauser, index);
}

static struct perf_event_attr at_tracepoint(uint64_t id)
{
	return (struct perf_event_attr){ .type = PERF_TYPE_TRACEPOINT,
					 .config = id,
					 .sample_period = 1 };
}

static struct pause_event open_event(const struct pauses *pauses, struct perf_event_attr attr,
				     uint32_t action, const char *filter)
{
	struct pause_event event = { 0 };

	attr.disabled = 1;
	attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
	memcpy((char *)&attr + offsetof(struct perf_event_attr, aux_sample_size) + sizeof(uint32_t),
	       &action, sizeof(action));
	event.fd = perf_event_open_for(&attr, pauses->target, pauses->leader);
	if (event.fd >= 0 && (ioctl(event.fd, PERF_EVENT_IOC_ID, &event.id) < 0 ||
			      (filter && ioctl(event.fd, PERF_EVENT_IOC_SET_FILTER, filter) < 0)))
		close_fd(&event.fd);
	return event;
}

/* A pause that left no record would be a hole in the trace that nobody knows of. */
static struct pause_event with_samples(const struct pauses *pauses, struct pause_event event)
{
	if (event.fd >= 0 && ioctl(event.fd, PERF_EVENT_IOC_SET_OUTPUT, pauses->leader) < 0)
		close_fd(&event.fd);
	return event;
}

static void arm(struct pause_event *event)
{
	event->is_armed = ioctl(event->fd, PERF_EVENT_IOC_REFRESH, 1) == 0;
}

static void pauser_clear(void *pauser)
{
	close_fd(&((struct pauser *)pauser)->event.fd);
}

void pauses_open(struct pauses *pauses, int leader, struct perf_target target)
{
	const struct perf_event_attr timer = { .type = PERF_TYPE_SOFTWARE,
					       .config = PERF_COUNT_SW_CPU_CLOCK,
					       .sample_period = RESUME_AFTER_NS };

	*pauses = (struct pauses){ leader, target, .worker = { { -1 }, { -1 }, { -1 } } };
	pauses->resumer = with_samples(pauses, open_event(pauses, timer, AUX_RESUME, NULL));
	if (pauses->resumer.fd < 0)
		return;
	pauses->pausers = g_array_new(false, false, sizeof(struct pauser));
	g_array_set_clear_func(pauses->pausers, pauser_clear);
}

void pauses_close(struct pauses *pauses)
{
	if (pauses->pausers) {
		pauses_skip_worker(pauses, NULL);
		g_array_unref(pauses->pausers);
		close(pauses->resumer.fd);
	}
	*pauses = (struct pauses){ 0 };
}

static bool has_pauser(const struct pauses *pauses, const struct pause_plan *plan)
{
	for (unsigned i = 0; i < pauses->pausers->len; i++)
		if (pauser_at(pauses, i)->plan == plan)
			return true;
	return false;
}

void pauses_follow(struct pauses *pauses, const GPtrArray *plans)
{
	if (!pauses->pausers)
		return;
	for (unsigned i = pauses->pausers->len; i-- > 0;)
		if (!g_ptr_array_find((GPtrArray *)plans, pauser_at(pauses, i)->plan, NULL))
			g_array_remove_index(pauses->pausers, i);
	for (unsigned i = 0; i < plans->len; i++) {
		struct pauser pauser = { plans->pdata[i], .arm_at = now_ns() };
		struct perf_event_attr attr = at_tracepoint(pauser.plan->tracepoint);

		if (has_pauser(pauses, pauser.plan))
			continue;
		attr.wakeup_events = 1;
		pauser.event = with_samples(
			pauses, open_event(pauses, attr, AUX_PAUSE, pauser.plan->filter));
		g_array_append_val(pauses->pausers, pauser);
	}
}

bool pauses_is_paused(const struct pauses *pauses)
{
	return pauses->logged && pauses->log[pauses->logged - 1].until_ns == TIME_MAX;
}

static bool is_due(const struct pauser *pauser)
{
	return pauser->event.fd >= 0 && !pauser->event.is_armed && pauser->arm_at <= now_ns();
}

static bool needs_resuming(const struct pauses *pauses)
{
	return pauses->pausers && pauses_is_paused(pauses) && !pauses->resumer.is_armed;
}

bool pauses_need_tending(const struct pauses *pauses)
{
	for (unsigned i = 0; pauses->pausers && i < pauses->pausers->len; i++)
		if (is_due(pauser_at(pauses, i)))
			return true;
	return needs_resuming(pauses);
}

void pauses_tend(struct pauses *pauses)
{
	if (needs_resuming(pauses))
		arm(&pauses->resumer);
	for (unsigned i = 0; pauses->pausers && i < pauses->pausers->len; i++)
		if (is_due(pauser_at(pauses, i)))
			arm(&pauser_at(pauses, i)->event);
}

void pauses_note_freeze(struct pauses *pauses)
{
	for (unsigned i = 0; needs_resuming(pauses) && i < pauses->pausers->len; i++) {
		struct pauser *pauser = pauser_at(pauses, i);

		if (pauser->event.id != pauses->last_id)
			continue;
		pauser->pauses_in_vain = 0;
		pauser->arm_at = now_ns();
	}
}

/* The resumer comes first. It fires at every switch to another thread, so that one which takes the
 * worker's name and drops it again hides nobody else.
 */
bool pauses_skip_worker(struct pauses *pauses, const struct worker_stay *stay)
{
	struct pause_event *events = pauses->worker;

	if (!pauses->pausers)
		return false;
	for (size_t i = G_N_ELEMENTS(pauses->worker); i-- > 0;)
		close_fd(&events[i].fd);
	if (!stay)
		return true;
	events[0] =
		with_samples(pauses, open_event(pauses, at_tracepoint(stay->switch_tracepoint),
						AUX_RESUME, "next_comm != \"" WORKER_COMM "\""));
	events[1] = open_event(pauses, at_tracepoint(stay->switch_tracepoint), AUX_PAUSE,
			       "next_comm == \"" WORKER_COMM "\"");
	events[2] = open_event(pauses, at_tracepoint(stay->exec_tracepoint), AUX_PAUSE,
			       "comm == \"" WORKER_COMM "\"");
	for (size_t i = 0; i < G_N_ELEMENTS(pauses->worker); i++)
		if (ioctl(events[i].fd, PERF_EVENT_IOC_ENABLE, 0) < 0)
			return false;
	return true;
}

void pauses_begin(struct pauses *pauses, int64_t ns, int tid)
{
	struct raw_pause *log = pauses->log;

	/* A second event would otherwise be taken for the one at which the trace ends. */
	if (pauses_is_paused(pauses)) {
		log[pauses->logged - 1].tid = -1;
		return;
	}
	if (pauses->logged == PAUSES_IN_LOG) {
		log[1].from_ns = log[0].from_ns;
		memmove(log, log + 1, --pauses->logged * sizeof(*log));
	}
	log[pauses->logged++] = (struct raw_pause){ pauses->target.cpu, ns, TIME_MAX, tid };
}

void pauses_end(struct pauses *pauses, int64_t ns)
{
	if (pauses_is_paused(pauses))
		pauses->log[pauses->logged - 1].until_ns = ns;
}

static void rest(struct pauser *pauser)
{
	const int64_t now = now_ns();

	if (now - pauser->arm_at > LONGEST_REST_NS)
		pauser->pauses_in_vain = 0;
	pauser->event.is_armed = false;
	pauser->arm_at = now + (NS_PER_S << MIN(pauser->pauses_in_vain, MAX_REST_SHIFT));
	pauser->pauses_in_vain++;
}

/* The words are: header, id, pid and tid, and time. The pauser may be gone by now. */
void pauses_take_sample(struct pauses *pauses, const union perf_record *record)
{
	const uint64_t id = record->words[1];
	const int64_t ns = (int64_t)record->words[3];

	if (!pauses->pausers)
		return;
	if (id == pauses->resumer.id || id == pauses->worker[0].id) {
		pauses->resumer.is_armed &= id != pauses->resumer.id;
		pauses_end(pauses, ns);
		return;
	}
	for (unsigned i = 0; i < pauses->pausers->len; i++)
		if (pauser_at(pauses, i)->event.id == id)
			rest(pauser_at(pauses, i));
	pauses->last_id = id;
	pauses->count++;
	pauses_begin(pauses, ns, (int)(record->words[2] >> 32));
}

void pauses_note_loss(struct pauses *pauses, int64_t since_ns)
{
	if (!pauses->pausers)
		return;
	pauses_begin(pauses, since_ns, -1);
	pauses->resumer.is_armed = false;
}
