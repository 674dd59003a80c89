#include "daemon/trigger/inquiries.h"

#include <string.h>

#include "daemon/trigger/roster.h"
#include "daemon/trigger/sender.h"
#include "daemon/trigger/subject.h"

#define MAX_UNLIKELY_EVENTS 2048
#define MAX_EVENTS 4096
/* What a session and the one that waits behind it can take. The rest need only be counted. */
#define MAX_EVENTS_OF_THREAD (2 * INCIDENT_MAX_TRIGGERS)
/* The reader is a real-time thread, so after a burst it takes a quarter of a CPU at most. Its rests
 * also make the batches of a storm large, and so few.
 */
#define BURST_NS (200 * NS_PER_MS)
#define TIME_PER_READING_TIME 4
#define LEAST_TIME_OF_BATCH_NS (2 * NS_PER_MS)
/* The last events of a storm are looked up when their process has gone. */
#define LAST_PROGRAM_LIFETIME_NS NS_PER_S

/* The events of one thread and rule in a batch. */
struct inquiry {
	/* The freeze thread's. */
	struct rule *rule; /* NULL once it is gone */
	event_fn *take;
	int64_t early_ns; /* the time of the event that was frozen for, or NO_TIME */

	int pid, tid, inner_tid;
	struct roster *roster; /* NULL if the rule is about everybody */
	GPtrArray *events;     /* of struct kept_event */
	bool matches, needs_history;
};

struct inquiries {
	struct gate *gate;
	struct thread *reader;
	GPtrArray *asked;      /* the batch that is away, or empty */
	GPtrArray *gathered;   /* the next */
	GHashTable *by_thread; /* of those */
	unsigned events;       /* in both */

	/* Of the thread that has the batch. */
	int64_t rested_at;
	struct {
		int pid;
		int64_t at_ns;
		struct program program;
	} last;
};

static guint hash_inquiry(const void *key)
{
	const struct inquiry *inquiry = key;

	return 31 * (guint)inquiry->tid + (guint)inquiry->inner_tid + g_direct_hash(inquiry->rule);
}

static gboolean same_inquiry(const void *a, const void *b)
{
	const struct inquiry *x = a, *y = b;

	return x->rule == y->rule && x->take == y->take && x->pid == y->pid && x->tid == y->tid &&
	       x->inner_tid == y->inner_tid;
}

static void free_event(void *kept)
{
	kept_event_free(kept);
}

static void inquiry_free(void *data)
{
	struct inquiry *inquiry = data;

	roster_unref(inquiry->roster);
	g_ptr_array_unref(inquiry->events);
	g_free(inquiry);
}

struct inquiries *inquiries_new(struct gate *gate, struct thread *reader)
{
	const struct inquiries inquiries = { gate, reader,
					     g_ptr_array_new_with_free_func(inquiry_free),
					     g_ptr_array_new_with_free_func(inquiry_free),
					     .by_thread =
						     g_hash_table_new(hash_inquiry, same_inquiry) };

	return g_memdup2(&inquiries, sizeof(inquiries));
}

void inquiries_free(struct inquiries *inquiries)
{
	g_hash_table_unref(inquiries->by_thread);
	g_ptr_array_unref(inquiries->gathered);
	g_ptr_array_unref(inquiries->asked);
	g_free(inquiries);
}

static int thread_or_process(const struct inquiry *inquiry)
{
	return inquiry->tid > 0 ? inquiry->tid : inquiry->pid;
}

/* A signal's target is known only as a thread. A process outside our PID namespace has the id of
 * the idle thread, and must not get its name.
 */
static const char *name_of(const struct inquiry *inquiry, const struct thread_facts *facts, int pid)
{
	if (!facts || pid != inquiry->pid || pid <= 0)
		return NULL;
	return facts->pid == pid ? facts->process_comm : facts->comm;
}

/* From the end, so that a mark in a name is not taken for one of ours. */
static void fill_in_names(struct kept_event *kept, const struct inquiry *inquiry,
			  const struct thread_facts *facts)
{
	GString *reason = g_string_new(kept->reason);
	gssize at = (gssize)reason->len;

	while (kept->event.n_marks) {
		const int pid = kept->event.marked[--kept->event.n_marks];
		g_autofree char *process = describe_process(pid, name_of(inquiry, facts, pid));

		at = g_strrstr_len(reason->str, at, PROCESS_MARK) - reason->str;
		g_string_erase(reason, at, strlen(PROCESS_MARK));
		g_string_insert(reason, at, process);
	}
	g_free(kept->reason);
	kept->event.detail = kept->reason = g_string_free(reason, false);
}

static struct program find_program(struct inquiries *inquiries, int pid,
				   const struct thread_facts *facts)
{
	const struct program program = program_of_process(facts);

	if (program.uid != UNKNOWN_USER) {
		inquiries->last.pid = pid;
		inquiries->last.at_ns = now_ns();
		inquiries->last.program = program;
	}
	return inquiries->last.pid == pid && pid > 0 &&
			       now_ns() - inquiries->last.at_ns < LAST_PROGRAM_LIFETIME_NS
		       ? inquiries->last.program
		       : program;
}

/* @facts are those of the thread @id, or NULL. */
static void conclude(struct inquiries *inquiries, struct inquiry *inquiry, int id,
		     const struct thread_facts *facts)
{
	struct program program;

	inquiry->matches = !inquiry->roster || (facts && roster_learn(inquiry->roster, id, facts));
	if (!inquiry->matches)
		return;
	program = find_program(inquiries, inquiry->pid, facts);
	for (unsigned i = 0; i < inquiry->events->len; i++) {
		struct kept_event *kept = inquiry->events->pdata[i];

		kept->event.tid = inquiry->tid;
		kept->program = program;
		kept->event.program = &kept->program;
		fill_in_names(kept, inquiry, facts);
	}
}

static void look_in_proc(struct inquiries *inquiries, struct inquiry *inquiry)
{
	AUTO(thread_facts) struct thread_facts *facts = NULL;
	int id;

	if (inquiry->inner_tid > 0)
		inquiry->tid =
			sender_find_thread(&(struct sender){ inquiry->pid, inquiry->inner_tid });
	facts = thread_facts_read(id = thread_or_process(inquiry));
	if (!facts && id != inquiry->pid)
		facts = thread_facts_read(id = inquiry->pid);
	inquiry->needs_history =
		!facts && inquiries->gate->tracker && (inquiry->roster || inquiry->pid > 0);
	if (!inquiry->needs_history)
		conclude(inquiries, inquiry, id, facts);
}

static void send_batch(struct inquiries *inquiries);

static void take_answers(void *context)
{
	struct inquiries *inquiries = context;

	for (unsigned i = 0; i < inquiries->asked->len; i++) {
		const struct inquiry *inquiry = inquiries->asked->pdata[i];
		struct kept_event *const *events = (struct kept_event **)inquiry->events->pdata;

		for (unsigned k = 0; inquiry->matches && inquiry->rule && k < inquiry->events->len;
		     k++)
			inquiry->take(inquiry->rule, &events[k]->event);
		if (inquiry->early_ns != NO_TIME)
			gate_end_early_freeze(inquiries->gate, inquiry->early_ns,
					      inquiry->matches ? NULL : inquiry->rule);
		inquiries->events -= inquiry->events->len;
	}
	g_ptr_array_set_size(inquiries->asked, 0);
	send_batch(inquiries);
}

/* On the main thread. */
static void ask_history(void *context)
{
	struct inquiries *inquiries = context;

	for (unsigned i = 0; i < inquiries->asked->len; i++) {
		struct inquiry *inquiry = inquiries->asked->pdata[i];
		AUTO(thread_facts) struct thread_facts *facts = NULL;

		if (!inquiry->needs_history)
			continue;
		facts = tracker_describe(inquiries->gate->tracker, thread_or_process(inquiry));
		conclude(inquiries, inquiry, thread_or_process(inquiry), facts);
	}
	thread_run(inquiries->gate->thread, take_answers, NULL, inquiries);
}

static void rest_after(struct inquiries *inquiries, int64_t work_ns)
{
	const int64_t now = now_ns();

	inquiries->rested_at = MAX(inquiries->rested_at, now - BURST_NS) + work_ns;
	if (inquiries->rested_at > now)
		g_usleep((gulong)((inquiries->rested_at - now) / NS_PER_US));
}

static void read_batch(void *context)
{
	struct inquiries *inquiries = context;
	bool needs_history = false;

	rest_after(inquiries, LEAST_TIME_OF_BATCH_NS);
	for (unsigned i = 0; i < inquiries->asked->len; i++) {
		struct inquiry *inquiry = inquiries->asked->pdata[i];
		const int64_t start = thread_cpu_ns();

		look_in_proc(inquiries, inquiry);
		needs_history |= inquiry->needs_history;
		rest_after(inquiries, TIME_PER_READING_TIME * (thread_cpu_ns() - start));
	}
	if (needs_history)
		job_post(ask_history, inquiries);
	else
		thread_run(inquiries->gate->thread, take_answers, NULL, inquiries);
}

static void send_batch(struct inquiries *inquiries)
{
	GPtrArray *empty = inquiries->asked;

	if (inquiries->asked->len || !inquiries->gathered->len)
		return;
	inquiries->asked = inquiries->gathered;
	inquiries->gathered = empty;
	g_hash_table_remove_all(inquiries->by_thread);
	thread_run(inquiries->reader, read_batch, NULL, inquiries);
}

static struct inquiry *begin(struct inquiries *inquiries, const struct inquiry *wanted)
{
	struct inquiry *inquiry = g_memdup2(wanted, sizeof(*wanted));

	inquiry->roster = roster_ref(wanted->rule->roster);
	inquiry->events = g_ptr_array_new_with_free_func(free_event);
	g_ptr_array_add(inquiries->gathered, inquiry);
	g_hash_table_add(inquiries->by_thread, inquiry);
	return inquiry;
}

bool inquiries_add(struct inquiries *inquiries, struct rule *rule, const struct event *event,
		   enum urgency urgency, event_fn *take)
{
	static const unsigned room[] = { [INQUIRY_UNLIKELY] = MAX_UNLIKELY_EVENTS,
					 [INQUIRY_LIKELY] = MAX_EVENTS,
					 [INQUIRY_FROZE_EARLY] = UINT_MAX };
	const struct inquiry wanted = { rule,	    take,	NO_TIME,
					event->pid, event->tid, .inner_tid = event->inner_tid };
	struct inquiry *inquiry = g_hash_table_lookup(inquiries->by_thread, &wanted);
	const bool has_room = inquiries->events < room[urgency];

	if (!inquiry && !has_room)
		return false;
	inquiry = inquiry ?: begin(inquiries, &wanted);
	if (urgency == INQUIRY_FROZE_EARLY) {
		inquiry->early_ns = event->at_ns;
	} else if (!has_room || inquiry->events->len >= MAX_EVENTS_OF_THREAD) {
		struct kept_event *last = inquiry->events->pdata[inquiry->events->len - 1];

		last->event.missed += 1 + event->missed;
		return true;
	}
	g_ptr_array_add(inquiry->events, event_keep(event));
	inquiries->events++;
	send_batch(inquiries);
	return true;
}

static void hand_over(const GPtrArray *batch, const struct rule *old, struct rule *rule)
{
	for (unsigned i = 0; i < batch->len; i++)
		if (((struct inquiry *)batch->pdata[i])->rule == old)
			((struct inquiry *)batch->pdata[i])->rule = rule;
}

void inquiries_hand_over(struct inquiries *inquiries, const struct rule *old, struct rule *rule)
{
	g_hash_table_remove_all(inquiries->by_thread);
	hand_over(inquiries->asked, old, rule);
	hand_over(inquiries->gathered, old, rule);
}
