/* Reports crashes from inside the kernel, where what is needed still exists: the threads' stacks,
 * who owns them, and how its process exits. It only reads.
 *
 * A fault is a signal that would dump core, but has a handler. Each thread's last one from outside
 * a handler is kept with the thread, and reported if the process then ends badly. The daemon also
 * hears of a fault at once, to freeze the rings, but ever more rarely from a process that has many.
 */
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "daemon/capture/stacks/stacks.bpf.h"
#include "daemon/trigger/crash/report.h"
#include "daemon/trigger/crash/signals.h"

#define RING_SIZE (256 << 10)
#define REMEMBERED_THREADS 4096

/* A read fails as a whole, so the stack is copied in steps that lose little at its top. */
#define COPY_STEP 256
/* With this much stack, a thread's storage fits in 4 KiB of the kernel's. */
#define SHORT_STACK_SIZE 2816

/* The kernel's frame for a handler is never smaller, and no handler goes deeper. */
#define LEAST_SIGNAL_FRAME 1024
#define DEEPEST_HANDLER (1 << 20)
#define COMPARED_WORDS 32
#define LOWEST_ADDRESS 65536
/* From a signal that a process sends itself to what follows from it. */
#define FOLLOW_UP_NS 1000000000LL

#define KNOWN_PLACES 4
#define FREE_ANNOUNCEMENTS 4
#define FIRST_PAUSE_NS 500000000LL
#define LONGEST_SILENCE_NS (32 * FIRST_PAUSE_NS)
#define MAX_DOUBLINGS 11

/* The kernel lets only a program that says so read its memory. */
char licence[] SEC("license") = "GPL";

struct thread_state {
	__u64 exec_id; /* the storage outlives an exec, and its faults do not */
	struct report fault;
	struct thread_look look;
	__u64 pc, sp, lr, word_below_sp, stack_size;
	__u64 handler_stack, handler_stack_size; /* of sigaltstack() */
	struct stack_piece piece;		 /* whose bytes are the next member */
	__u64 stack[SHORT_STACK_SIZE / sizeof(__u64)];
	__u64 scratch[COMPARED_WORDS];
};

/* Its threads change it without a lock. A race costs at most one announcement. */
struct process_state {
	__u64 exec_id;
	/* A handler has passed its fault on to the whole process, as this signal, at this time. */
	__s64 passed_fault_ns, passed_ns;
	int passed_signal;
	__s64 last_fault_ns, last_caused_ns, announced_ns;
	__s64 orphan_ns;    /* the last fault, if its thread has ended and reported it */
	__s64 signalled_ns; /* a watched signal was sent to this thread of it, by the kernel's id */
	int signalled_thread;
	__u64 places[KNOWN_PLACES];
	__u32 announcements, next_place;
	bool has_ended;
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING_SIZE);
} reports SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, REMEMBERED_THREADS);
	__type(key, struct inner_thread);
	__type(value, __s32);
} ended_threads SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread_state);
} threads SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct process_state);
} processes SEC(".maps");

/* A signal as the current thread takes it. */
struct arrival {
	__s64 at_ns;
	__u64 pc, sp, lr;
	int number;
	__u32 flags;
	struct signal_origin origin;
};

/* All the ids of a user namespace that somebody made for themselves are that somebody. */
VERIFIED_ONCE __u32 responsible_user(void)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct user_namespace *users = BPF_CORE_READ(task, cred, user_ns);

	for (int i = 0; i < MAX_NAMESPACE_DEPTH && BPF_CORE_READ(users, level) > 1; i++)
		users = BPF_CORE_READ(users, parent);
	return BPF_CORE_READ(users, owner.val) ?: BPF_CORE_READ(task, cred, uid.val);
}

static __noinline int name_thread(struct report *report, struct task_struct *task)
{
	struct task_struct *leader = BPF_CORE_READ(task, group_leader);

	report->pid = outer_id(OF_PROCESS);
	report->tid = outer_id(OF_THREAD);
	report->uid = responsible_user();
	BPF_CORE_READ_STR_INTO(&report->comm, task, comm);
	BPF_CORE_READ_STR_INTO(&report->process_comm, leader, comm);
	bpf_probe_read_kernel_str(report->cgroup, sizeof(report->cgroup),
				  BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, name));
	return 0;
}

static __always_inline const void *own_registers(void)
{
	return (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

static __always_inline void take_arrival(struct arrival *arrival, int number, const void *info)
{
	const struct pt_regs___x86 *x86 = own_registers();
	const struct pt_regs___arm64 *arm64 = (const void *)x86;

	*arrival = (struct arrival){ (__s64)bpf_ktime_get_ns(), .number = number };
	/* No siginfo stands for the current process as the sender, and an invalid one for the
	 * kernel. */
	if (!info) {
		arrival->flags = REPORT_SENT | REPORT_SENT_BY_SELF;
	} else if (bpf_probe_read_kernel(&arrival->origin, sizeof(arrival->origin), info) < 0) {
		arrival->origin.code = SI_KERNEL;
	} else if (arrival->origin.code <= 0) {
		arrival->flags = REPORT_SENT;
		if (arrival->origin.sender == inner_id(OF_PROCESS))
			arrival->flags |= REPORT_SENT_BY_SELF;
	}
	arrival->pc = IS_X86 ? BPF_CORE_READ(x86, ip) : BPF_CORE_READ(arm64, pc);
	arrival->sp = stack_pointer(x86);
	arrival->lr = IS_X86 ? 0 : BPF_CORE_READ(arm64, regs[30]);
}

static bool is_among(int number, __u64 signals)
{
	return number >= 1 && number <= 64 && signals & SIGNAL_BIT(number);
}

VERIFIED_ONCE int look_at_signal(struct look_facts *facts, const struct arrival *arrival)
{
	struct task_struct *task = bpf_get_current_task_btf();

	if (!facts || !arrival)
		return 0;
	look_at(facts, task, own_registers());
	facts->at_ns = arrival->at_ns;
	facts->occasion = LOOK_AT_SIGNAL;
	facts->signal = arrival->number;
	facts->signal_code = arrival->origin.code;
	facts->flags |= arrival->flags & REPORT_SENT_BY_SELF ? LOOK_SENT_BY_SELF : 0;
	if (facts->signal_code <= 0 || !is_among(facts->signal, CRASH_SIGNALS))
		return look_at_interruption(facts, own_registers());
	facts->syscall = facts->signal == SIGSYS ? arrival->origin.syscall : -1;
	if (facts->signal_code == SI_KERNEL || !is_among(facts->signal, ADDRESS_SIGNALS))
		return 0;
	facts->flags |= LOOK_HAS_FAULT;
	facts->fault_address = arrival->origin.address;
	facts->fault_syndrome = fault_syndrome(task);
	return 0;
}

VERIFIED_ONCE int send_stack_at_signal(const struct arrival *arrival)
{
	struct look_facts facts = { 0 };

	look_at_signal(&facts, arrival);
	send_own_stack(&facts, own_registers());
	return 0;
}

static __always_inline void describe(struct report *report, const struct arrival *arrival)
{
	struct task_struct *task = bpf_get_current_task_btf();

	/* Now, since a thread that exits no longer has its file. */
	report->program_inode = BPF_CORE_READ(task, mm, exe_file, f_inode, i_ino);
	report->flags = arrival->flags;
	report->at_ns = arrival->at_ns;
	report->cpu = (__s32)bpf_get_smp_processor_id();
	report->number = arrival->number;
}

static __always_inline void remember_fault(struct thread_state *thread,
					   const struct arrival *arrival)
{
	struct task_struct *task = bpf_get_current_task_btf();

	describe(&thread->fault, arrival);
	look_at_signal(&thread->look.facts, arrival);
	copy_registers(thread->look.registers, own_registers());
	thread->pc = arrival->pc;
	thread->sp = arrival->sp;
	thread->lr = arrival->lr;
	thread->handler_stack = task->sas_ss_sp;
	thread->handler_stack_size = task->sas_ss_size;
	bpf_probe_read_user(&thread->word_below_sp, sizeof(__u64), (__u64 *)arrival->sp - 1);
	thread->stack_size = 0;
	for (__u32 at = 0; at < SHORT_STACK_SIZE; at += COPY_STEP) {
		if (bpf_probe_read_user((__u8 *)thread->stack + at, COPY_STEP,
					(const void *)(arrival->sp + at)) < 0)
			break;
		thread->stack_size = at + COPY_STEP;
	}
}

static void count_lost_end(void)
{
	__u64 *count = bpf_map_lookup_elem(&settings, &(__u32){ SETTING_LOST_ENDS });

	if (count)
		__sync_fetch_and_add(count, 1);
}

/* What a report says besides its arrival. */
struct heading {
	enum report_kind kind;
	__s64 cause_ns, suspect_ns;
};

/* The stack comes first, so that it is there when the daemon hears. That delays nothing: with
 * interrupts off, as they are here, the daemon cannot be woken.
 */
static __noinline bool send(const struct heading *heading, const struct arrival *arrival)
{
	struct report *report;

	send_stack_at_signal(arrival);
	report = bpf_ringbuf_reserve(&reports, sizeof(*report), 0);
	if (!report)
		return false;
	report->kind = heading->kind;
	report->cause_ns = heading->cause_ns;
	report->suspect_ns = heading->suspect_ns;
	name_thread(report, bpf_get_current_task_btf());
	describe(report, arrival);
	bpf_ringbuf_submit(report, 0);
	return true;
}

static __always_inline struct thread_state *state_of_thread(__u64 flags)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread_state *thread = bpf_task_storage_get(&threads, task, NULL, flags);

	if (thread && thread->exec_id != task->self_exec_id) {
		thread->exec_id = task->self_exec_id;
		thread->fault.at_ns = 0;
	}
	return thread;
}

static __always_inline struct process_state *process_state_of(struct task_struct *task, __u64 flags)
{
	struct process_state *process =
		bpf_task_storage_get(&processes, task->group_leader, NULL, flags);

	if (process && process->exec_id != task->self_exec_id)
		*process = (struct process_state){ .exec_id = task->self_exec_id };
	return process;
}

static __always_inline struct process_state *state_of_process(__u64 flags)
{
	return process_state_of(bpf_get_current_task_btf(), flags);
}

/* While the fault's frames still stand, the rest of its stack can be read too. */
static __noinline int send_past_fault(struct thread_state *thread, bool frames_stand)
{
	const struct look_facts *facts = &thread->look.facts;
	__u64 size = thread->stack_size;
	bool is_whole = facts->stack_top - thread->sp <= size;

	thread->piece = (struct stack_piece){ RECORD_PIECE, facts->tid, facts->at_ns, thread->sp };
	if (size <= SHORT_STACK_SIZE)
		bpf_ringbuf_output(&stacks, &thread->piece, sizeof(thread->piece) + size,
				   BPF_RB_NO_WAKEUP);
	if (frames_stand)
		is_whole = send_memory(facts, thread->sp);
	send_look(facts, thread->look.registers, !is_whole);
	thread->fault.kind = REPORT_PAST_FAULT;
	name_thread(&thread->fault, bpf_get_current_task_btf());
	bpf_ringbuf_output(&reports, &thread->fault, sizeof(thread->fault), 0);
	return 0;
}

static bool is_recent(__s64 fault_ns, __s64 now)
{
	return fault_ns && now - fault_ns <= FAULT_LIFETIME_NS;
}

/* Just above a thread's stack are its errno and, twice in one word, the number of its CPU. */
VERIFIED_ONCE int replaces_address(__u64 now, __u64 then)
{
	return now != then && then >= LOWEST_ADDRESS && then >> 32 != (__u32)then;
}

/* A call would write just below sp. For a handler the kernel leaves that word as it is on x86, and
 * puts the link register there on arm64.
 */
static __noinline bool is_stack_unchanged(struct thread_state *thread)
{
	int changed;

	bpf_probe_read_user(thread->scratch, sizeof(__u64), (__u64 *)thread->sp - 1);
	changed = thread->scratch[0] != (IS_X86 ? thread->word_below_sp : thread->lr);
	for (__u32 at = 0; at < SHORT_STACK_SIZE / 2 && at < thread->stack_size; at += COPY_STEP) {
		bpf_probe_read_user(thread->scratch, COPY_STEP, (const void *)(thread->sp + at));
		for (__u32 i = 0; i < COMPARED_WORDS; i++)
			changed |= replaces_address(thread->scratch[i],
						    thread->stack[at / sizeof(__u64) + i]);
	}
	return !changed;
}

/* A handler blocks its signal, unless it was set up not to. The kernel unblocks a signal that it
 * forces on a thread, and a handler may do so to raise it again.
 */
static bool may_be_in_handler(const struct report *fault, const struct arrival *arrival)
{
	struct task_struct *task = bpf_get_current_task_btf();

	if (fault->flags & REPORT_UNBLOCKED)
		return !(fault->flags & REPORT_ROUTINE);
	return BPF_CORE_READ(task, blocked.sig[0]) & SIGNAL_BIT(fault->number) ||
	       (fault->number == arrival->number && !(fault->flags & REPORT_ROUTINE));
}

/* Is the thread still in the handler of its last fault? No tracepoint tells when that ends, and
 * longjmp() tells nobody. But while it runs, it is on a stack of its own or well below the fault,
 * and the frames that it interrupted stay as they were.
 */
static __noinline bool is_in_handler(struct thread_state *thread, const struct arrival *arrival)
{
	const struct report *fault = &thread->fault;
	const __u64 depth = thread->sp - arrival->sp;

	if (!fault->at_ns)
		return false;
	if (arrival->sp - thread->handler_stack < thread->handler_stack_size &&
	    thread->sp - thread->handler_stack >= thread->handler_stack_size)
		return true;
	return depth >= LEAST_SIGNAL_FRAME && depth <= DEEPEST_HANDLER &&
	       may_be_in_handler(fault, arrival) && is_stack_unchanged(thread);
}

static bool is_new_place(struct process_state *process, __u64 pc)
{
	for (int i = 0; i < KNOWN_PLACES; i++)
		if (process->places[i] == pc)
			return false;
	process->places[process->next_place++ % KNOWN_PLACES] = pc;
	return true;
}

/* A fault is worth a freeze if it ends a silence, or is at another place than the last few. Each
 * announcement doubles the pause that the next one needs.
 */
static __noinline bool should_announce(struct process_state *process, const struct arrival *arrival)
{
	const __u32 count = process->announcements;
	const __s64 pause_ns = FIRST_PAUSE_NS << (count < MAX_DOUBLINGS ? count : MAX_DOUBLINGS);
	const __s64 silence_ns = arrival->at_ns - process->last_fault_ns;

	if (!(arrival->flags & REPORT_ROUTINE) &&
	    (count < FREE_ANNOUNCEMENTS || arrival->at_ns - process->announced_ns >= pause_ns))
		return true;
	return silence_ns >= pause_ns || silence_ns >= LONGEST_SILENCE_NS;
}

static __always_inline void take_fault(struct arrival *arrival)
{
	struct thread_state *thread = state_of_thread(BPF_LOCAL_STORAGE_GET_F_CREATE);
	struct process_state *process = state_of_process(BPF_LOCAL_STORAGE_GET_F_CREATE);
	bool is_announced;

	if (!thread || !process)
		return;
	if (is_in_handler(thread, arrival)) {
		/* A JVM's handler unblocks its signal, and then tries out pointers. */
		if (arrival->number == thread->fault.number)
			thread->fault.flags |= REPORT_UNBLOCKED;
		return;
	}
	/* Where its signal is ignored, abort() tries again and then traps. */
	if (thread->fault.flags & REPORT_IGNORED &&
	    arrival->at_ns - thread->fault.at_ns < FOLLOW_UP_NS)
		return;
	if (!is_new_place(process, arrival->pc))
		arrival->flags |= REPORT_ROUTINE;
	remember_fault(thread, arrival);
	is_announced = should_announce(process, arrival);
	process->last_fault_ns = arrival->at_ns;
	if (!(arrival->flags & REPORT_SENT))
		process->last_caused_ns = arrival->at_ns;
	if (!is_announced)
		return;
	process->announcements++;
	process->announced_ns = arrival->at_ns;
	send(&(struct heading){ .kind = REPORT_FAULT }, arrival);
}

/* A handler ends its process from inside, or returns to where the signal strikes again. abort()
 * goes on to a trap where its signal is ignored.
 */
static bool has_led_to(struct thread_state *thread, const struct arrival *death)
{
	const struct report *fault = &thread->fault;

	return is_recent(fault->at_ns, death->at_ns) &&
	       (fault->flags & REPORT_IGNORED ||
		(thread->pc == death->pc && thread->sp == death->sp) ||
		is_in_handler(thread, death));
}

static __always_inline void take_death(const struct arrival *arrival)
{
	struct thread_state *thread = state_of_thread(0);
	struct process_state *process = state_of_process(BPF_LOCAL_STORAGE_GET_F_CREATE);
	struct heading heading = { .kind = REPORT_DEATH };

	if (thread && has_led_to(thread, arrival)) {
		heading.cause_ns = thread->fault.at_ns;
		send_past_fault(thread, true);
	}
	if (process) {
		process->has_ended = true;
		if (!heading.cause_ns && process->passed_signal == arrival->number &&
		    arrival->at_ns - process->passed_ns < FOLLOW_UP_NS)
			heading.cause_ns = process->passed_fault_ns;
		heading.suspect_ns =
			heading.cause_ns ? process->last_caused_ns : process->last_fault_ns;
	}
	if (!send(&heading, arrival))
		count_lost_end();
}

/* 128 and a signal's number is how a program says that it was asked to stop. */
static bool is_error(int wait_status)
{
	const int status = wait_status >> 8 & 0xff;

	return status && status != 128 + SIGHUP && status != 128 + SIGINT &&
	       status != 128 + SIGTERM;
}

/* However a process ends, its other threads are given SIGKILL. Each leaves its stack then. */
VERIFIED_ONCE int take_kill(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct process_state *process = state_of_process(0);
	const int status = BPF_CORE_READ(task, signal, group_exit_code);
	const __s64 now = (__s64)bpf_ktime_get_ns();
	struct look_facts facts;
	bool was_signalled;

	if (!process)
		return 0;
	was_signalled = is_recent(process->signalled_ns, now);
	if (!process->has_ended && !was_signalled &&
	    !(is_recent(process->last_fault_ns, now) && is_error(status)))
		return 0;
	look_at(&facts, task, own_registers());
	look_at_interruption(&facts, own_registers());
	facts.occasion = LOOK_AT_END;
	facts.signal = was_signalled && process->signalled_thread == task->pid ? status & 0x7f : 0;
	send_own_stack(&facts, own_registers());
	return 0;
}

SEC("tp_btf/signal_deliver")
int BPF_PROG(signal_delivered, int number, const void *info, struct k_sigaction *action)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const unsigned long handler = (unsigned long)BPF_CORE_READ(action, sa.sa_handler);
	const bool may_be_crash = is_among(
		number, handler == SIG_DFL ? CORE_SIGNALS : setting(SETTING_FAULT_SIGNALS));
	const bool is_watched = is_among(number, setting(SETTING_WATCHED_SIGNALS));
	struct arrival arrival;

	if (number == SIGKILL)
		return take_kill();
	if (handler == SIG_IGN || (!may_be_crash && !is_watched) || !outer_id(OF_THREAD))
		return 0;
	take_arrival(&arrival, number, info);
	if (is_watched && (handler != SIG_DFL || !may_be_crash) && may_send_routine_stack())
		send_stack_at_signal(&arrival);
	if (!may_be_crash)
		return 0;
	if (BPF_CORE_READ(action, sa.sa_flags) & SA_NODEFER)
		arrival.flags |= REPORT_UNBLOCKED;
	if (handler != SIG_DFL) {
		take_fault(&arrival);
	} else if (!(BPF_CORE_READ(task, signal, flags) & SIGNAL_UNKILLABLE)) {
		take_death(&arrival);
	} else if (number == SIGABRT && arrival.flags & REPORT_SENT_BY_SELF) {
		/* A C library that blocks signals while it raises one gets this far. */
		arrival.flags |= REPORT_IGNORED;
		take_fault(&arrival);
	}
	return 0;
}

/* A signal to the whole process may be taken by any of its threads. */
static __always_inline void note_passed_fault(const struct arrival *arrival)
{
	struct thread_state *thread = state_of_thread(0);
	struct process_state *process = state_of_process(0);

	if (!thread || !process || !has_led_to(thread, arrival))
		return;
	process->passed_fault_ns = thread->fault.at_ns;
	process->passed_ns = arrival->at_ns;
	process->passed_signal = arrival->number;
	send_past_fault(thread, true);
}

static __always_inline void note_watched_signal(struct task_struct *target)
{
	struct process_state *process = process_state_of(target, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (!process)
		return;
	process->signalled_ns = (__s64)bpf_ktime_get_ns();
	process->signalled_thread = target->pid;
}

SEC("tp_btf/signal_generate")
int BPF_PROG(signal_sent, int number, const void *info, struct task_struct *target, int to_group,
	     int result)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const bool is_ignored_abort = number == SIGABRT && result == TRACE_SIGNAL_IGNORED &&
				      BPF_CORE_READ(task, signal, flags) & SIGNAL_UNKILLABLE;
	struct arrival arrival;

	if (result == TRACE_SIGNAL_DELIVERED &&
	    is_among(number, setting(SETTING_WATCHED_SIGNALS) & ~CORE_SIGNALS))
		note_watched_signal(target);
	if ((!is_ignored_abort && !to_group) || !is_among(number, CORE_SIGNALS) ||
	    target->tgid != task->tgid || !outer_id(OF_THREAD))
		return 0;
	take_arrival(&arrival, number, info);
	if (!(arrival.flags & REPORT_SENT_BY_SELF))
		return 0;
	if (is_ignored_abort) {
		arrival.flags |= REPORT_IGNORED;
		take_fault(&arrival);
	} else {
		note_passed_fault(&arrival);
	}
	return 0;
}

/* For a thread that asks for a snapshot, and is gone before the daemon looks for it. */
static void remember_thread(void)
{
	const struct inner_thread key = { outer_id(OF_PROCESS), inner_id(OF_THREAD) };
	__s32 tid;

	if (!key.pid || key.pid == key.inner_tid)
		return;
	tid = outer_id(OF_THREAD);
	bpf_map_update_elem(&ended_threads, &key, &tid, BPF_ANY);
}

static void send_exit(struct task_struct *task, const struct process_state *process, __s64 now)
{
	struct report *report = bpf_ringbuf_reserve(&reports, sizeof(*report), 0);

	if (!report) {
		count_lost_end();
		return;
	}
	name_thread(report, task);
	report->kind = REPORT_EXIT;
	report->flags = 0;
	report->at_ns = now;
	report->number = task->exit_code >> 8 & 0xff;
	report->cause_ns = process->last_fault_ns;
	report->suspect_ns = process->last_caused_ns;
	bpf_ringbuf_submit(report, 0);
}

/* Every thread of a process that exits has its status. The one with the last fault reports it. */
SEC("tp_btf/sched_process_exit")
int thread_ended(__attribute__((unused)) void *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct process_state *process = state_of_process(0);
	const __s64 now = (__s64)bpf_ktime_get_ns();
	struct thread_state *thread;

	remember_thread();
	if (!process || process->has_ended || !is_recent(process->last_fault_ns, now))
		return 0;
	thread = state_of_thread(0);
	if (thread && thread->fault.at_ns == process->last_fault_ns) {
		send_past_fault(thread, false);
		process->orphan_ns = thread->fault.at_ns;
	}
	if (is_error(task->exit_code) && process->orphan_ns == process->last_fault_ns) {
		process->has_ended = true;
		send_exit(task, process, now);
	}
	return 0;
}
