#include "daemon/capture/stacks/census.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/capture/stacks/kernel_programs.h"
#include "daemon/runtime/kernel_features.h"
#include "daemon/runtime/proc.h"
#include "daemon/runtime/thread.h"

#define LOOKS_AT_ONCE 64
#define MAX_TRIES 4
/* In /proc/PID/stat, counted from the one after the name. */
#define FIELD_FLAGS 6
#define FIELD_START_STACK 25
#define FLAGS_OF_KERNEL_THREAD 0x200010

static int link_for_scope(int program, int pid, int tid)
{
	union bpf_iter_link_info scope = { .task = { .tid = (uint32_t)tid,
						     .pid = tid ? 0 : (uint32_t)pid } };
	LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &scope,
		    .iter_info_len = sizeof(scope));

	return bpf_link_create(program, 0, BPF_TRACE_ITER, &options);
}

void census_examine_kernel(void)
{
	AUTO_FD int link = link_for_scope(kernel_program_fd("thread_listed"), getpid(), 0);

	kernel_feature_note(FEATURE_THREAD_ITERATOR, link < 0 && errno == E2BIG);
}

/* Before Linux 6.1 an iterator goes over all tasks. */
static int open_iterator(int program, int pid, int tid)
{
	AUTO_FD int link = link_for_scope(program, pid, tid);

	if (link < 0)
		link = bpf_link_create(program, 0, BPF_TRACE_ITER, NULL);
	return link < 0 ? -1 : bpf_iter_create(link);
}

/* A thread that is reaped during the look has lost its id. */
static bool is_wanted(const struct look_facts *facts, int pid, int tid)
{
	return facts->pid == pid && facts->tid && (!tid || facts->tid == tid);
}

/* The kernel hands out whole looks, since it is asked for whole looks. */
static bool iterate(int pid, int tid, GArray *looks)
{
	const int program = kernel_program_fd("thread_listed");
	AUTO_FD int iterator = program < 0 ? -1 : open_iterator(program, pid, tid);
	struct thread_look batch[LOOKS_AT_ONCE];

	g_array_set_size(looks, 0);
	if (iterator < 0)
		return false;
	for (ssize_t size; (size = read(iterator, batch, sizeof(batch))) > 0;)
		for (size_t i = 0; i < (size_t)size / sizeof(*batch); i++)
			if (is_wanted(&batch[i].facts, pid, tid))
				g_array_append_val(looks, batch[i]);
	return true;
}

/* The kernel ends a list early if the thread that it has just visited is gone. */
static bool is_short(const GArray *looks)
{
	return looks->len &&
	       looks->len < g_array_index(looks, struct thread_look, looks->len - 1).facts.threads;
}

/* "running", or the call's number and any arguments, then the stack pointer and program counter. */
static void read_syscall(struct thread_look *look)
{
	g_autofree char *text = proc_read(look->facts.tid, "syscall");
	g_auto(GStrv) words = g_strsplit(text ?: "", " ", -1);
	const unsigned count = g_strv_length(words);

	if (count < 3) {
		look->facts.flags |= LOOK_ON_CPU;
		return;
	}
	look->facts.flags |= LOOK_ASLEEP | LOOK_FEW_REGISTERS;
	look->facts.syscall = (int)g_ascii_strtoll(words[0], NULL, 10);
	for (unsigned i = 0; i < MIN(count - 3, SYSCALL_ARGUMENTS); i++)
		look_set_argument(look, i, g_ascii_strtoull(words[i + 1], NULL, 16));
	look_set_frame(look, (struct frame_registers){
				     g_ascii_strtoull(words[count - 1], NULL, 16),
				     .sp = g_ascii_strtoull(words[count - 2], NULL, 16) });
}

static bool read_stat(struct look_facts *facts)
{
	g_auto(GStrv) fields = proc_stat_fields(facts->pid, facts->tid);

	if (g_strv_length(fields) <= FIELD_START_STACK)
		return false;
	if (strchr("ZX", fields[0][0]))
		facts->flags |= LOOK_ENDING;
	if (g_ascii_strtoull(fields[FIELD_FLAGS], NULL, 10) & FLAGS_OF_KERNEL_THREAD)
		facts->flags |= LOOK_KERNEL_THREAD;
	facts->stack_top = g_ascii_strtoull(fields[FIELD_START_STACK], NULL, 10);
	return true;
}

static void read_from_proc(int pid, int tid, GArray *looks)
{
	struct thread_look look = { { now_ns(), .pid = pid, .tid = tid, .syscall = -1 }, { 0 } };

	read_syscall(&look);
	look.facts.switches = (uint64_t)proc_status_number(tid, "voluntary_ctxt_switches") +
			      (uint64_t)proc_status_number(tid, "nonvoluntary_ctxt_switches");
	look.facts.inner_tid = proc_status_number(tid, "NSpid");
	if (read_stat(&look.facts))
		g_array_append_val(looks, look);
}

static void list_from_proc(int pid, GArray *looks)
{
	g_autofree char *directory = g_strdup_printf("/proc/%d/task", pid);
	g_autoptr(GArray) tids = proc_list_ids(directory);

	for (unsigned i = 0; tids && i < tids->len; i++)
		read_from_proc(pid, g_array_index(tids, int, i), looks);
}

GArray *census_take(int pid, int tid)
{
	GArray *looks = g_array_new(false, false, sizeof(struct thread_look));

	for (unsigned tries = 1; iterate(pid, tid, looks); tries++)
		if (tid || !is_short(looks) || tries == MAX_TRIES)
			return looks;
	if (tid)
		read_from_proc(pid, tid, looks);
	else
		list_from_proc(pid, looks);
	return looks;
}

bool looks_agree(const struct thread_look *first, const struct thread_look *second)
{
	return !((first->facts.flags | second->facts.flags) & LOOK_ON_CPU) &&
	       first->facts.switches == second->facts.switches &&
	       look_frame(first).sp == look_frame(second).sp &&
	       look_frame(first).pc == look_frame(second).pc;
}
