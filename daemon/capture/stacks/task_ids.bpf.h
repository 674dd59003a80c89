/* What all the BPF programs share: their settings, and the ids of tasks. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "daemon/capture/stacks/kernel_types.h"
#include "daemon/capture/stacks/thread_look.h"

/* The kernel checks a static function anew at each call, which for a loop takes long. It checks a
 * global one once, and lets it take no pointer into the kernel but as a number.
 */
#define VERIFIED_ONCE __noinline

enum { OF_THREAD, OF_PROCESS };

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, N_PROGRAM_SETTINGS);
	__type(key, __u32);
	__type(value, __u64);
} settings SEC(".maps");

static __u64 setting(__u32 which)
{
	const __u64 *value = bpf_map_lookup_elem(&settings, &which);

	return value ? *value : 0;
}

static __always_inline struct upid *id_at_level(struct pid *pid, unsigned level)
{
	return (void *)pid + bpf_core_field_offset(pid->numbers) +
	       (__u64)level * bpf_core_type_size(struct upid);
}

static __always_inline struct pid *pid_of(struct task_struct *task, bool of_process)
{
	if (of_process)
		task = BPF_CORE_READ(task, group_leader);
	return BPF_CORE_READ(task, thread_pid);
}

/* A struct pid's number in the daemon's PID namespace; 0 if it is outside. */
VERIFIED_ONCE int outer_number(__u64 address)
{
	struct pid *pid = (void *)address;
	const __u64 wanted = setting(SETTING_PID_NAMESPACE);
	const unsigned deepest = BPF_CORE_READ(pid, level);

	for (unsigned level = 0; level <= MAX_NAMESPACE_DEPTH && level <= deepest; level++) {
		struct upid *id = id_at_level(pid, level);

		if (BPF_CORE_READ(id, ns, ns.inum) == wanted)
			return BPF_CORE_READ(id, nr);
	}
	return 0;
}

/* The same in its own. */
static __always_inline int inner_number(struct pid *pid)
{
	struct upid *id = id_at_level(pid, BPF_CORE_READ(pid, level));

	return BPF_CORE_READ(id, nr);
}

/* These are of the current thread, or its process. */

static int outer_id(int of_process)
{
	return outer_number((__u64)pid_of((void *)bpf_get_current_task(), of_process));
}

static int inner_id(int of_process)
{
	return inner_number(pid_of((void *)bpf_get_current_task(), of_process));
}
