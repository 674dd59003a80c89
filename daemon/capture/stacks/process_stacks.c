#include "daemon/capture/stacks/process_stacks.h"

#include <stdatomic.h>

#include "common/base/sql_row.h"
#include "common/store/raw.h"
#include "daemon/capture/stacks/census.h"
#include "daemon/capture/stacks/kept_stacks.h"
#include "daemon/capture/stacks/kernel_programs.h"
#include "daemon/capture/stacks/live_stacks.h"
#include "daemon/capture/stacks/signal_stacks.h"
#include "daemon/capture/stacks/stack_rows.h"
#include "daemon/runtime/guarded_call.h"
#include "daemon/runtime/proc.h"

/* A rule's record of a signal may be written a moment after the stack. */
#define SIGNAL_SLACK_NS NS_PER_MS

struct process_stacks {
	int pid, tid;
	int64_t event_ns;
	bool is_for_signal;
	bool is_ordered; /* the freeze thread's */
	enum stack_scope scope;

	/* The taking thread's until they are taken, and then unchanged. */
	GHashTable *copies;
	bool is_stuck, lacked_bpf;

	GMutex lock;
	GCond taken;
	bool is_taken;
};

static struct thread *taker, *keeper;
static atomic_bool was_prepared;

bool stacks_start(GError **error)
{
	taker = thread_new("stack_taker", error);
	keeper = taker ? thread_new("stack_keeper", error) : NULL;
	if (!keeper)
		return false;
	thread_make_urgent(taker);
	thread_make_urgent(keeper);
	return true;
}

void stacks_stop(void)
{
	g_clear_pointer(&taker, thread_free);
	g_clear_pointer(&keeper, thread_free);
	kept_stacks_clear();
	signal_stacks_close();
	kernel_programs_close();
}

bool stacks_prepare(GError **error)
{
	const bool is_ready = kernel_programs_load(error) && kept_stacks_start(keeper, error);

	if (is_ready)
		census_examine_kernel();
	was_prepared = true;
	return is_ready;
}

void stacks_watch_signals(uint64_t signals, bool is_wanted)
{
	static int rules[64];
	uint64_t watched = 0;

	for (unsigned bit = 0; bit < G_N_ELEMENTS(rules); bit++) {
		if (signals >> bit & 1)
			rules[bit] += is_wanted ? 1 : -1;
		watched |= (uint64_t)(rules[bit] > 0) << bit;
	}
	kernel_programs_set(SETTING_WATCHED_SIGNALS, watched);
	signal_stacks_watch(watched);
}

struct process_stacks *process_stacks_new(struct stack_order order)
{
	struct process_stacks *stacks = g_atomic_rc_box_new(struct process_stacks);

	*stacks = (struct process_stacks){ order.pid, order.tid, order.event_ns,
					   order.is_for_signal, .copies = stack_table_new() };
	g_mutex_init(&stacks->lock);
	g_cond_init(&stacks->taken);
	if (order.own)
		stack_table_put(stacks->copies, stack_copy_ref(order.own));
	return stacks;
}

struct process_stacks *process_stacks_ref(struct process_stacks *stacks)
{
	return stacks ? g_atomic_rc_box_acquire(stacks) : NULL;
}

static void clear_stacks(void *data)
{
	struct process_stacks *stacks = data;

	g_hash_table_unref(stacks->copies);
	g_cond_clear(&stacks->taken);
	g_mutex_clear(&stacks->lock);
}

void process_stacks_free(struct process_stacks *stacks)
{
	if (stacks)
		g_atomic_rc_box_release_full(stacks, clear_stacks);
}

/* A thread that has been woken to end has lost the wait that it was in. */
static bool is_better(const struct process_stacks *stacks, const struct stack_copy *copy,
		      const struct stack_copy *known)
{
	const struct look_facts *new = &copy->look.facts, *old = known ? &known->look.facts : NULL;

	if (!old || known->missing || (old->flags & LOOK_DOOMED && !(old->flags & LOOK_ASLEEP)))
		return true;
	/* A signal that is sent to a thread is what the trigger is about. */
	if (stacks->is_for_signal && new->tid == stacks->tid && old->occasion == LOOK_FROM_OUTSIDE)
		return true;
	return ABS(new->at_ns - stacks->event_ns) < ABS(old->at_ns - stacks->event_ns);
}

static uint64_t process_birth(GHashTable *copies)
{
	GHashTableIter each;
	void *copy;

	g_hash_table_iter_init(&each, copies);
	return g_hash_table_iter_next(&each, NULL, &copy)
		       ? ((struct stack_copy *)copy)->look.facts.process_born_ns
		       : 0;
}

static bool belongs(const struct process_stacks *stacks, const struct look_facts *facts,
		    uint64_t born_ns)
{
	if (born_ns && facts->process_born_ns && facts->process_born_ns != born_ns)
		return false;
	if (facts->tid != stacks->tid)
		return stacks->scope == STACKS_OF_PROCESS && facts->at_ns >= stacks->event_ns;
	return facts->at_ns >= stacks->event_ns || facts->occasion == LOOK_AT_SIGNAL;
}

/* Improve @copies by those that the threads have left themselves. */
static void add_kept(const struct process_stacks *stacks, GHashTable *copies)
{
	g_autoptr(GPtrArray) kept =
		kept_stacks_find(stacks->pid, stacks->event_ns - SIGNAL_SLACK_NS);
	struct stack_copy *at_signal =
		stacks->is_for_signal ? signal_stacks_find(stacks->tid, stacks->event_ns) : NULL;

	if (at_signal)
		g_ptr_array_add(kept, at_signal);
	for (unsigned i = 0; i < kept->len; i++) {
		struct stack_copy *copy = kept->pdata[i];
		const struct look_facts *facts = &copy->look.facts;

		if (belongs(stacks, facts, process_birth(copies)) &&
		    is_better(stacks, copy, stack_table_find(copies, facts->tid)))
			stack_table_put(copies, stack_copy_ref(copy));
	}
}

static void add_if_lacking(UNUSED void *tid, void *data, void *copies)
{
	struct stack_copy *copy = data;
	const struct stack_copy *known = stack_table_find(copies, copy->look.facts.tid);

	if (!known || known->missing)
		stack_table_put(copies, stack_copy_ref(copy));
}

static GHashTable *duplicate(GHashTable *copies)
{
	GHashTable *same = stack_table_new();

	g_hash_table_foreach(copies, add_if_lacking, same);
	return same;
}

/* A guarded call, with a table of its own. */
struct live_job {
	int pid, tid;
	bool is_alone;
	GHashTable *copies;
};

static void run_live_job(void *context)
{
	const struct live_job *job = context;
	const int pid = job->pid == job->tid ? proc_status_number(job->pid, "Tgid") : job->pid;

	if (pid > 0)
		live_stacks_take(pid, job->tid, job->is_alone, job->copies);
}

static void free_live_job(void *context)
{
	g_autofree struct live_job *job = context;

	g_hash_table_unref(job->copies);
}

static void add_live(struct process_stacks *stacks)
{
	const struct live_job wanted = { stacks->pid, stacks->tid,
					 stacks->scope == STACKS_OF_THREAD,
					 duplicate(stacks->copies) };
	struct live_job *job = g_memdup2(&wanted, sizeof(wanted));
	g_autofree char *subject = g_strdup_printf("stack of %d", stacks->pid);

	stacks->is_stuck = !guarded_call_run(
		(struct guarded_call){ run_live_job, free_live_job, job, subject, 0 });
	if (stacks->is_stuck)
		return;
	g_hash_table_foreach(job->copies, add_if_lacking, stacks->copies);
	free_live_job(job);
}

static void take(void *context)
{
	struct process_stacks *stacks = context;

	if (!was_prepared)
		stacks_prepare(NULL);
	stacks->lacked_bpf = kernel_program_fd("thread_listed") < 0;
	add_kept(stacks, stacks->copies);
	add_live(stacks);
	add_kept(stacks, stacks->copies);
	g_mutex_lock(&stacks->lock);
	stacks->is_taken = true;
	g_cond_broadcast(&stacks->taken);
	g_mutex_unlock(&stacks->lock);
	process_stacks_free(stacks);
}

void process_stacks_order(struct process_stacks *stacks, enum stack_scope scope)
{
	if (stacks->is_ordered)
		return;
	stacks->is_ordered = true;
	stacks->scope = scope;
	thread_run(taker, take, NULL, process_stacks_ref(stacks));
}

static void await(struct process_stacks *stacks)
{
	HOLD(&stacks->lock);

	while (!stacks->is_taken)
		g_cond_wait(&stacks->taken, &stacks->lock);
}

/* The process may have ended since, and its threads have then left their stacks. */
static void gather(struct process_stacks *stacks, GHashTable *all)
{
	g_autoptr(GHashTable) copies = NULL;

	await(stacks);
	copies = duplicate(stacks->copies);
	add_kept(stacks, copies);
	g_hash_table_foreach(copies, add_if_lacking, all);
}

/* The worker knows from the history which other threads there were. */
static bool write_order(const struct process_stacks *stacks, int64_t offset_ns, sqlite3 *raw,
			GError **error)
{
	return sql_add_row(raw, "stack_orders", error, column_int("pid", stacks->pid),
			   column_id("tid", stacks->tid),
			   column_time("event_ns", stacks->event_ns + offset_ns),
			   column_int("is_alone", stacks->scope == STACKS_OF_THREAD),
			   column_text("missing", stacks->is_stuck
							  ? "its process's memory did not answer"
							  : MISSING_ENDED));
}

bool process_stacks_write(struct process_stacks *const *all, unsigned count, int64_t offset_ns,
			  sqlite3 *raw, GError **error)
{
	g_autoptr(GHashTable) copies = stack_table_new();

	if (!count)
		return true;
	for (unsigned i = 0; i < count; i++) {
		gather(all[i], copies);
		if (!write_order(all[i], offset_ns, raw, error))
			return false;
	}
	return stack_rows_write(copies, offset_ns, raw, error) &&
	       (!all[0]->lacked_bpf ||
		raw_add_note(
			raw,
			"The stacks were taken without BPF, which takes Linux 5.15 with BTF, so"
			" those of sleeping threads may be cut short, and a crash's other"
			" threads may be missing.",
			error));
}
