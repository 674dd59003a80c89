/* Takes registers and stacks inside the kernel. It only reads.
 *
 * Another thread's registers are listed by an iterator, and the daemon reads its stack. A thread
 * that is about to end or to move on copies its own stack into a ring. So no thread is ever held up
 * for longer than that takes, however many its process has.
 */
#pragma once

#include "daemon/capture/stacks/task_ids.bpf.h"

#define STACK_RING_SIZE (2 << 20)
/* The daemon reads the ring when it needs a stack, and is woken only so that none is lost. */
#define WAKING_LEVEL (STACK_RING_SIZE / 16)
/* In a flood the stacks get shorter, and then empty, before any thread is left out. */
#define CROWDED_LEVEL (STACK_RING_SIZE / 2)
#define FULL_LEVEL (STACK_RING_SIZE / 8 * 7)

#define OWN_STACK_SIZE (128 << 10)
#define UNBOUNDED_STACK_SIZE (32 << 10)
#define CROWDED_STACK_SIZE (8 << 10)
#define SMALLEST_PAGE 4096

/* Of the stacks that come with no crash, on the whole machine. */
#define ROUTINE_INTERVAL_NS 1000000LL
#define ROUTINE_BURST 64

#define X86_REGISTERS 21
#define X86_FUTEX 202
#define ARM64_FUTEX 98
#define ARM64_SVC 0xd4000001

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, STACK_RING_SIZE);
} stacks SEC(".maps");

#define IS_X86 bpf_core_field_exists(((struct pt_regs___x86 *)0)->ip)

static __always_inline void *thread_struct_of(struct task_struct *task)
{
	return (void *)task + bpf_core_field_offset(task->thread);
}

static __always_inline __u64 stack_pointer(const void *registers)
{
	const struct pt_regs___x86 *x86 = registers;
	const struct pt_regs___arm64 *arm64 = registers;

	return IS_X86 ? BPF_CORE_READ(x86, sp) : BPF_CORE_READ(arm64, sp);
}

/* C libraries put a thread's own storage just above its stack. */
static __always_inline void find_stack_top(struct look_facts *facts, struct task_struct *task,
					   __u64 sp)
{
	const struct thread_struct___x86 *x86 = thread_struct_of(task);
	const struct thread_struct___arm64 *arm64 = (const void *)x86;
	const __u64 storage =
		IS_X86 ? BPF_CORE_READ(x86, fsbase) : BPF_CORE_READ(arm64, uw.tp_value);
	const __u64 first = BPF_CORE_READ(task, mm, start_stack);
	const __u64 handler_stack = BPF_CORE_READ(task, sas_ss_sp);
	const __u64 handler_stack_size = BPF_CORE_READ(task, sas_ss_size);

	if (sp - handler_stack < handler_stack_size) {
		facts->handler_stack_top = handler_stack + handler_stack_size;
		facts->stack_top = facts->tid == facts->pid ? first : storage;
	} else {
		facts->stack_top = storage - sp < first - sp ? storage : first;
	}
}

/* The scheduler notes that on a clock which stands still during interrupts, so what it has lost
 * since then makes the result late. One that is too early belongs to another CPU.
 */
static __always_inline __s64 time_of_leaving(struct task_struct *task, __s64 arrived_ns)
{
	struct rq *queue;
	__s64 left_ns;

	if (!bpf_core_field_exists(task->se.cfs_rq))
		return 0;
	queue = BPF_CORE_READ(task, se.cfs_rq, rq);
	left_ns = (__s64)(BPF_CORE_READ(task, se.exec_start) - BPF_CORE_READ(queue, clock_task));
	left_ns += (__s64)BPF_CORE_READ(queue, clock);
	return queue && left_ns >= arrived_ns ? left_ns : 0;
}

static __always_inline __u64 count_switches(struct task_struct *task)
{
	return BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw);
}

/* If two looks find it off its CPU and with the same count, it has not run between them. */
static __always_inline void look_at_scheduling(struct look_facts *facts, struct task_struct *task)
{
	facts->switches = count_switches(task);
	if (BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu) || count_switches(task) != facts->switches)
		facts->flags |= LOOK_ON_CPU;
	else if (BPF_CORE_READ(task, __state))
		facts->flags |= LOOK_ASLEEP;
	if (BPF_CORE_READ(task, pending.signal.sig[0]) & 1 << (SIGKILL - 1))
		facts->flags |= LOOK_DOOMED;
	if (!bpf_core_field_exists(task->sched_info.last_arrival))
		return;
	facts->arrived_ns = (__s64)BPF_CORE_READ(task, sched_info.last_arrival);
	facts->left_ns = time_of_leaving(task, facts->arrived_ns);
}

static __noinline int look_at(struct look_facts *facts, struct task_struct *task,
			      const void *registers)
{
	const struct pt_regs___x86 *x86 = registers;
	const struct pt_regs___arm64 *arm64 = registers;
	const unsigned flags = BPF_CORE_READ(task, flags);

	__builtin_memset(facts, 0, sizeof(*facts));
	facts->at_ns = (__s64)bpf_ktime_get_ns();
	facts->cpu = (__s32)bpf_get_smp_processor_id();
	facts->pid = outer_number((__u64)pid_of(task, OF_PROCESS));
	facts->tid = outer_number((__u64)pid_of(task, OF_THREAD));
	facts->inner_tid = inner_number(pid_of(task, OF_THREAD));
	facts->process_born_ns = BPF_CORE_READ(task, group_leader, start_time);
	facts->threads = (__u32)BPF_CORE_READ(task, signal, nr_threads);
	facts->flags = (flags & PF_EXITING ? LOOK_ENDING : 0) |
		       (flags & (PF_KTHREAD | PF_IO_WORKER) ? LOOK_KERNEL_THREAD : 0);
	facts->syscall =
		IS_X86 ? (__s32)BPF_CORE_READ(x86, orig_ax) : BPF_CORE_READ(arm64, syscallno);
	facts->first_argument = IS_X86 ? BPF_CORE_READ(x86, di) : BPF_CORE_READ(arm64, orig_x0);
	find_stack_top(facts, task, stack_pointer(registers));
	return 0;
}

static __always_inline void copy_registers(__u64 *to, const void *registers)
{
	bpf_probe_read_kernel(to, (IS_X86 ? X86_REGISTERS : LOOK_REGISTERS) * sizeof(*to),
			      registers);
}

/* It writes a struct thread_look in two halves, since the whole would not fit its own stack. */
SEC("iter/task")
int thread_listed(struct bpf_iter__task *context)
{
	struct seq_file *output = context->meta->seq;
	struct task_struct *task = context->task;
	const void *registers;
	union {
		struct look_facts facts;
		__u64 registers[LOOK_REGISTERS];
	} half = { .registers = { 0 } };

	if (!task)
		return 0;
	registers = (void *)bpf_task_pt_regs(task);
	look_at(&half.facts, task, registers);
	look_at_scheduling(&half.facts, task);
	bpf_seq_write(output, &half.facts, sizeof(half.facts));
	copy_registers(half.registers, registers);
	bpf_seq_write(output, half.registers, sizeof(half.registers));
	return 0;
}

/* By the time of a signal, arm64 has forgotten the call, and prepared to repeat it. */
static __always_inline void find_interrupted_call(struct look_facts *facts, const void *registers)
{
	const struct pt_regs___x86 *x86 = registers;
	const struct pt_regs___arm64 *arm64 = registers;
	const long result = (long)(IS_X86 ? BPF_CORE_READ(x86, ax) : BPF_CORE_READ(arm64, regs[0]));
	__u32 code[2];

	if (IS_X86) {
		if (result != -EINTR && (result > -ERESTARTSYS || result < -ERESTART_RESTARTBLOCK))
			facts->syscall = -1;
		return;
	}
	bpf_probe_read_user(code, sizeof(code), (__u32 *)BPF_CORE_READ(arm64, pc) - 1);
	if (code[1] == ARM64_SVC && (__u64)result == facts->first_argument)
		facts->flags |= LOOK_REWOUND;
	else if (code[0] != ARM64_SVC || result != -EINTR)
		return;
	facts->syscall = (__s32)BPF_CORE_READ(arm64, regs[8]);
}

/* For the current thread, as it is given a signal that it did not cause. */
static __noinline int look_at_interruption(struct look_facts *facts, const void *registers)
{
	find_interrupted_call(facts, registers);
	if (facts->syscall == (IS_X86 ? X86_FUTEX : ARM64_FUTEX))
		bpf_probe_read_user(&facts->mutex, sizeof(facts->mutex),
				    (const void *)facts->first_argument);
	return 0;
}

static __always_inline __u64 fault_syndrome(struct task_struct *task)
{
	const struct thread_struct___x86 *x86 = thread_struct_of(task);
	const struct thread_struct___arm64 *arm64 = (const void *)x86;

	if (!IS_X86)
		return BPF_CORE_READ(arm64, fault_code);
	return BPF_CORE_READ(x86, trap_nr) << 32 | (__u32)BPF_CORE_READ(x86, error_code);
}

static __always_inline __u64 ring_level(void)
{
	return bpf_ringbuf_query(&stacks, BPF_RB_AVAIL_DATA);
}

/* Returns by how many bytes to go on, or 0 if there is no room. After an overflow sp is below the
 * stack, and a large frame has pages that were never touched, so an unreadable page ends nothing.
 */
VERIFIED_ONCE int send_piece(int tid, __s64 at_ns, __u64 address)
{
	struct stack_piece *piece = NULL;

	if (ring_level() < FULL_LEVEL)
		piece = bpf_ringbuf_reserve(&stacks, sizeof(*piece) + STACK_PIECE_SIZE, 0);
	if (!piece)
		return 0;
	*piece = (struct stack_piece){ RECORD_PIECE, tid, at_ns, address };
	if (bpf_probe_read_user(piece + 1, STACK_PIECE_SIZE, (const void *)address) < 0) {
		bpf_ringbuf_discard(piece, BPF_RB_NO_WAKEUP);
		return (int)(SMALLEST_PAGE - address % SMALLEST_PAGE);
	}
	bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
	return STACK_PIECE_SIZE;
}

/* Returns whether it got as far as @until. */
VERIFIED_ONCE int send_range(int tid, __s64 at_ns, __u64 from, __u64 until)
{
	__u64 at = from - from % STACK_PIECE_SIZE;

	for (int i = 0; i < OWN_STACK_SIZE / STACK_PIECE_SIZE && at < until; i++) {
		const __u32 step = (__u32)send_piece(tid, at_ns, at);

		if (!step)
			break;
		at += step;
	}
	return at >= until;
}

/* The current thread's stack from @from on. A handler's stack leads back to the thread's own. */
static __noinline bool send_memory(const struct look_facts *facts, __u64 from)
{
	const __u64 top = facts->handler_stack_top ?: facts->stack_top;
	__u64 room = top - from < LARGEST_STACK ? OWN_STACK_SIZE : UNBOUNDED_STACK_SIZE;
	bool is_whole;

	if (ring_level() > CROWDED_LEVEL)
		room = CROWDED_STACK_SIZE;
	is_whole =
		send_range(facts->tid, facts->at_ns, from, top - from < room ? top : from + room);
	if (facts->handler_stack_top)
		send_range(facts->tid, facts->at_ns, facts->stack_top - room / 2, facts->stack_top);
	return is_whole && top - from < room;
}

static __noinline int send_look(const struct look_facts *facts, const void *registers, bool is_cut)
{
	struct look_record *record = bpf_ringbuf_reserve(&stacks, sizeof(*record), 0);

	if (!record)
		return 0;
	record->kind = RECORD_LOOK;
	bpf_probe_read_kernel(&record->look.facts, sizeof(*facts), facts);
	record->look.facts.flags |= is_cut ? LOOK_CUT : 0;
	copy_registers(record->look.registers, registers);
	bpf_ringbuf_submit(record,
			   ring_level() < WAKING_LEVEL ? BPF_RB_NO_WAKEUP : BPF_RB_FORCE_WAKEUP);
	return 0;
}

static __always_inline void send_own_stack(const struct look_facts *facts, const void *registers)
{
	send_look(facts, registers, !send_memory(facts, stack_pointer(registers)));
}

/* CPUs may race here, and so let a few more pass. */
static __always_inline bool may_send_routine_stack(void)
{
	__s64 *spent_ns = bpf_map_lookup_elem(&settings, &(__u32){ SETTING_SPENT_UNTIL_NS });
	const __s64 now = (__s64)bpf_ktime_get_ns();
	const __s64 earliest_ns = now - ROUTINE_BURST * ROUTINE_INTERVAL_NS;

	if (!spent_ns || *spent_ns > now)
		return false;
	*spent_ns = (*spent_ns > earliest_ns ? *spent_ns : earliest_ns) + ROUTINE_INTERVAL_NS;
	return true;
}

/* The filter of the socket for applications runs in the thread that sends. It keeps every byte. */
SEC("socket")
int request_sent(__attribute__((unused)) void *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const void *registers = (void *)bpf_task_pt_regs(task);
	struct look_facts facts;

	if (may_send_routine_stack()) {
		look_at(&facts, task, registers);
		facts.occasion = LOOK_AT_REQUEST;
		send_own_stack(&facts, registers);
	}
	return -1;
}
