/* Reports each long sleep of a program's thread as it ends. It only reads.
 *
 * Nobody knows beforehand which sleep will be long, and a waker cannot read another process's
 * memory. So the top of the user stack is copied at every sleep, and all that costs more is left to
 * the end of a long one. Nothing is allocated, since the scheduler's locks are held.
 *
 * Calls into the kernel are most of the cost. A lookup in an array needs none, so threads have
 * slots in arrays, and the hash table that finds a thread's slot is asked only where a hint was
 * wrong.
 */
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "daemon/capture/waits/kernel_types.h"
#include "daemon/capture/waits/sleep_record.h"

#define SMALLEST_PAGE 4096
#define LARGEST_FRAME (8 << 20)
/* A thread that sleeps at one place again within this time gets a brief copy: one part. */
#define OFTEN_NS 1000000
#define STACK_PART 1024
#define GOLDEN_RATIO 0x9e3779b97f4a7c15ULL

/* The kernel lets only a program that says so read its memory. */
char licence[] SEC("license") = "GPL";

const volatile struct sleep_settings settings = { 0 };
struct sleep_losses losses;

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, N_SLOT_HINTS);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} slot_hints SEC(".maps");

/* The daemon sets the sizes of the rest, and fills the queues. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} ended SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(key_size, sizeof(__u64));
	__uint(value_size, sizeof(__u32));
} slots_by_task SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct sleeper));
} sleepers SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct sleep_stack));
} stacks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(value_size, sizeof(__u32));
} free_sleepers SEC(".maps"), free_stacks SEC(".maps");

const char zeros[STACK_PART] SEC(".rodata.zeros") = { 0 };

/* The current thread's id or its process's; 0 if it is outside the daemon's namespace. */
__noinline int id_in_namespace(int of_process)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct pid *pid;
	unsigned deepest;

	if (settings.pid_namespace == HOST_PID_NAMESPACE)
		return (int)(bpf_get_current_pid_tgid() >> (of_process ? 32 : 0));
	if (of_process)
		task = BPF_CORE_READ(task, group_leader);
	pid = BPF_CORE_READ(task, thread_pid);
	deepest = BPF_CORE_READ(pid, level);
	for (__u64 level = 0; level <= MAX_NAMESPACE_DEPTH && level <= deepest; level++) {
		struct upid *id = (void *)pid + bpf_core_field_offset(pid->numbers) +
				  level * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(id, ns, ns.inum) == settings.pid_namespace)
			return BPF_CORE_READ(id, nr);
	}
	return 0;
}

struct user_registers {
	__u64 pc, sp, fp, lr;
	int system_call; /* negative in an interrupt or a fault */
	bool is_32_bit;
};

static __always_inline struct user_registers registers_of(struct task_struct *task)
{
	const void *saved = (const void *)bpf_task_pt_regs(task);
	const volatile struct arm64_last_registers *arm64 = saved + ARM64_LAST_REGISTERS_AT;
	const volatile struct x86_registers *x86 = saved;

	if (settings.is_arm64)
		return (struct user_registers){ arm64->pc,	    arm64->sp,
						arm64->fp,	    arm64->lr,
						arm64->system_call, arm64->pstate & ARM64_MODE32 };
	return (struct user_registers){
		x86->ip, x86->sp, x86->bp, 0, (int)x86->system_call, x86->cs == X86_USER32_CS
	};
}

static __always_inline bool sleeps_here_often(struct sleeper *sleeper,
					      const struct user_registers *user, __s64 now)
{
	const __u64 place = 1ULL << ((user->pc ^ user->sp) * GOLDEN_RATIO >> 58);
	const __u64 known = now - sleeper->places_since_ns < OFTEN_NS ? sleeper->places : 0;

	if (!known)
		sleeper->places_since_ns = now;
	sleeper->places = known | place;
	return known & place;
}

/* The compiler would rearrange the sums into some whose bounds an older verifier cannot follow. */
static __always_inline __u64 as_it_is(__u64 number)
{
	asm volatile("" : "+r"(number));
	return number;
}

/* A read fails as a whole, and slowly. The stack may end with any page, and a large buffer on it
 * may have pages that were never touched. So it is read in parts that each lie within a page.
 * Returns the end of the last that could be read.
 */
static __always_inline __u32 copy_words(struct sleep_stack *stack, const unsigned parts)
{
	const __u64 sp = stack->sp, first = STACK_PART - as_it_is(sp & (STACK_PART - 1));
	__u64 end = 0, bad_page = 0;

#pragma unroll
	for (__u64 i = 0; i < parts; i++) {
		const __u64 at = i ? as_it_is(first + (i - 1) * STACK_PART) : 0,
			    size = i ? STACK_PART : first;
		const __u64 page = (sp + at) / SMALLEST_PAGE;
		void *to = (void *)stack->words + at;

		if (page == bad_page)
			bpf_probe_read_kernel(to, (__u32)size, zeros);
		else if (bpf_probe_read_user(to, (__u32)size, (const void *)(sp + at)) == 0)
			end = at + size;
		else
			bad_page = page;
	}
	return (__u32)end;
}

static __always_inline __u32 copy_briefly(struct sleep_stack *stack)
{
	return bpf_probe_read_user(stack->words, STACK_PART, (const void *)stack->sp) == 0
		       ? STACK_PART
		       : copy_words(stack, 1);
}

static __always_inline void copy_stack(void *context, struct sleep_stack *stack,
				       const struct user_registers *user, bool brief)
{
	long frames_size = 0;

	stack->sp = user->sp;
	stack->fp = user->fp;
	stack->lr = user->lr;
	stack->is_brief = brief;
	stack->words_size =
		brief ? copy_briefly(stack) : copy_words(stack, SLEEP_STACK_SIZE / STACK_PART);
	/* To follow a frame pointer that is none would cost a page fault in the kernel. */
	if (!brief && user->fp - user->sp < LARGEST_FRAME)
		frames_size = bpf_get_stack(context, stack->frames, sizeof(stack->frames),
					    BPF_F_USER_STACK);
	stack->frames[0] = user->pc;
	stack->frames_size = frames_size > 0 ? (__u32)frames_size : sizeof(stack->frames[0]);
}

static __always_inline void *in_slot(void *array, __u32 slot)
{
	return bpf_map_lookup_elem(array, &slot);
}

static __always_inline struct sleeper *find_sleeper(struct task_struct *task)
{
	const __u64 key = (__u64)task;
	__u32 *hint = in_slot(&slot_hints, (__u32)task->pid % N_SLOT_HINTS), *slot;
	struct sleeper *sleeper;

	if (!hint || task->flags & PF_KTHREAD)
		return NULL;
	sleeper = in_slot(&sleepers, *hint);
	if (sleeper && sleeper->task == key)
		return sleeper;
	slot = bpf_map_lookup_elem(&slots_by_task, &key);
	if (!slot)
		return NULL;
	*hint = *slot;
	return in_slot(&sleepers, *slot);
}

static __always_inline struct sleeper *add_sleeper(struct task_struct *task)
{
	const __u64 key = (__u64)task;
	__u32 slot = NO_SLOT;
	struct sleeper *sleeper;

	if (bpf_map_pop_elem(&free_sleepers, &slot) != 0)
		return NULL;
	sleeper = in_slot(&sleepers, slot);
	if (!sleeper || bpf_map_update_elem(&slots_by_task, &key, &slot, BPF_NOEXIST) != 0) {
		bpf_map_push_elem(&free_sleepers, &slot, 0);
		return NULL;
	}
	*sleeper = (struct sleeper){ key, .stack_slot = NO_SLOT };
	return sleeper;
}

static __always_inline void remove_sleeper(struct sleeper *sleeper)
{
	const __u64 key = sleeper->task;
	const __u32 *found = bpf_map_lookup_elem(&slots_by_task, &key);
	const __u32 slot = found ? *found : NO_SLOT, stack_slot = sleeper->stack_slot;

	if (!found || bpf_map_delete_elem(&slots_by_task, &key) != 0)
		return;
	sleeper->task = 0;
	if (stack_slot != NO_SLOT)
		bpf_map_push_elem(&free_stacks, &stack_slot, 0);
	bpf_map_push_elem(&free_sleepers, &slot, 0);
}

/* All CPUs share the queue's lock, so a thread that got nothing does not soon ask again. */
static __always_inline struct sleep_stack *find_or_add_stack(struct sleeper *sleeper, __s64 now)
{
	const __u32 second = (__u32)(now >> 30) + 1;
	__u32 slot = NO_SLOT;

	if (sleeper->stack_slot == NO_SLOT && sleeper->asked_for_stack != second) {
		sleeper->asked_for_stack = second;
		if (bpf_map_pop_elem(&free_stacks, &slot) == 0)
			sleeper->stack_slot = slot;
	}
	return in_slot(&stacks, sleeper->stack_slot);
}

static __always_inline void begin_sleep(void *context, struct task_struct *task,
					struct sleeper *sleeper)
{
	const __s64 now = (__s64)bpf_ktime_get_ns();
	struct user_registers user;
	struct sleep_stack *stack;

	if (!sleeper) {
		losses.too_many_threads_ns = now;
		return;
	}
	/* A thread that calls exec takes its leader's id. */
	if (sleeper->host_tid != task->pid) {
		sleeper->host_tid = task->pid;
		sleeper->pid = id_in_namespace(true);
		sleeper->tid = id_in_namespace(false);
	}
	if (!sleeper->tid || (__u32)sleeper->pid == settings.own_pid)
		return;
	user = registers_of(task);
	sleeper->system_call = user.is_32_bit || user.system_call != (__s16)user.system_call
				       ? -1
				       : (__s16)user.system_call;
	stack = user.is_32_bit ? NULL : find_or_add_stack(sleeper, now);
	if (stack) {
		stack->from_ns = now;
		copy_stack(context, stack, &user, sleeps_here_often(sleeper, &user, now));
	}
	sleeper->run_ns = task->se.sum_exec_runtime;
	sleeper->from_ns = now;
}

/* x86-64 keeps its preemption count where a program cannot always find it. But an interrupt either
 * runs on a stack of its own, or came from user space and so is no system call.
 */
static __always_inline bool x86_serves_interrupt(void *context, struct task_struct *task)
{
	const void *pointers[] = { context, (void *)bpf_task_pt_regs(task) };
	struct {
		__u64 here, top;
	} stack;

	/* The verifier allows no arithmetic on these as pointers. */
	bpf_probe_read_kernel(&stack, sizeof(stack), pointers);
	if (stack.here < (__u64)task->stack || stack.here > stack.top)
		return true;
	if (task->flags & PF_KTHREAD) /* ksoftirqd */
		return task->comm[0] == 'k' && task->comm[1] == 's' && task->comm[2] == 'o';
	return registers_of(task).system_call < 0;
}

static __always_inline int waker_id(void *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const bool in_interrupt = settings.is_arm64
					  ? (__u32)task->thread_info.preempt_count & IN_INTERRUPT
					  : x86_serves_interrupt(context, task);

	return in_interrupt ? 0 : id_in_namespace(false);
}

/* The tiers may fill a half, three quarters and all of the ring. */
static __always_inline void report_sized(struct task_struct *task, const struct sleeper *sleeper,
					 __s64 now, int waker_tid, bool has_same_kernel_stack,
					 const bool is_short)
{
	const __u64 quarter = bpf_ringbuf_query(&ended, BPF_RB_RING_SIZE) / 4;
	const __u64 used = bpf_ringbuf_query(&ended, BPF_RB_AVAIL_DATA);
	const unsigned tier = wait_tier(now - sleeper->from_ns);
	const __u32 spared = is_short ? SLEEP_STACK_SIZE - SHORT_WAIT_STACK_SIZE : 0;
	struct sleep_record *record =
		used < (2 + tier) * quarter
			? bpf_ringbuf_reserve(&ended, sizeof(*record) - spared, 0)
			: NULL;
	const struct sleep_stack *stack;
	long size = 0;

	if (!record) {
		losses.no_room_ns[tier] = now;
		return;
	}
	record->sleeper = *sleeper;
	record->until_ns = now;
	record->waker_tid = waker_tid;
	if (settings.wants_kernel_frames && has_same_kernel_stack)
		size = bpf_get_task_stack(task, record->kernel_frames,
					  sizeof(record->kernel_frames), 0);
	record->kernel_frames_size = size > 0 ? (__u32)size : 0;
	record->stack.from_ns = 0;
	stack = in_slot(&stacks, sleeper->stack_slot);
	if (stack)
		bpf_probe_read_kernel(&record->stack, sizeof(record->stack) - spared, stack);
	if (record->stack.words_size > SLEEP_STACK_SIZE - spared)
		record->stack.words_size = SLEEP_STACK_SIZE - spared;
	bpf_ringbuf_submit(record, used >= quarter && used < 2 * quarter ? BPF_RB_FORCE_WAKEUP
									 : BPF_RB_NO_WAKEUP);
}

/* The verifier wants a record's size to be a constant. */
static __noinline void report(struct task_struct *task, const struct sleeper *sleeper, __s64 now,
			      int waker_tid, bool has_same_kernel_stack)
{
	if (wait_tier(now - sleeper->from_ns) == 0)
		report_sized(task, sleeper, now, waker_tid, has_same_kernel_stack, true);
	else
		report_sized(task, sleeper, now, waker_tid, has_same_kernel_stack, false);
}

SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct *task)
{
	struct sleeper *sleeper = find_sleeper(task);
	__s64 now;

	if (!sleeper)
		return 0;
	sleeper->was_woken = true;
	if (!sleeper->from_ns)
		return 0;
	now = (__s64)bpf_ktime_get_ns();
	if (now - sleeper->from_ns >= SHORTEST_WAIT_NS)
		report(task, sleeper, now, waker_id(ctx), true);
	/* Only now, so that the daemon finds the sleep either here or in the ring. */
	sleeper->from_ns = 0;
	return 0;
}

/* @task runs, so its sleep is over. The waker may have come while it was still on its way to sleep.
 * Otherwise the kernel kept the wake from us, and the sleep counts until the thread got a CPU.
 */
static __always_inline void notice_running(struct task_struct *task, struct sleeper *sleeper,
					   bool has_just_arrived)
{
	if (sleeper->from_ns && !sleeper->was_woken) {
		const __s64 until_ns =
			(__s64)(bpf_ktime_get_ns() - (task->se.sum_exec_runtime - sleeper->run_ns));

		if (until_ns - sleeper->from_ns >= SHORTEST_WAIT_NS)
			report(task, sleeper, until_ns, 0, has_just_arrived);
	}
	sleeper->from_ns = 0;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *previous, struct task_struct *next)
{
	const unsigned state = previous->__state;
	struct sleeper *sleeper = find_sleeper(next);

	if (sleeper) {
		notice_running(next, sleeper, true);
		sleeper->was_woken = false;
	}
	sleeper = find_sleeper(previous);
	if (sleeper)
		notice_running(previous, sleeper, false);
	if (preempted || state == TASK_RUNNING || state == TASK_WAKING ||
	    previous->flags & PF_KTHREAD)
		return 0;
	if (state != TASK_DEAD)
		begin_sleep(ctx, previous, sleeper ?: add_sleeper(previous));
	else if (sleeper)
		remove_sleeper(sleeper);
	return 0;
}
