/* Preloaded into the daemon, to refuse what Linux $OLD_KERNEL (514 or 515) refuses, with its
 * errors: later system calls, also in the worker; later parts of perf_event_attr; and later BPF.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SYSCALL_ARGUMENTS 6

/* The ends of the lists in 5.14's headers. 5.15 added nothing to perf_event_attr. */
#define LAST_SYSCALL 447 /* memfd_secret */
#define ATTR_FLAGS 38	 /* up to sigtrap */
#define SAMPLE_TYPES 25	 /* up to PERF_SAMPLE_WEIGHT_STRUCT */
#define READ_FORMATS 4	 /* up to PERF_FORMAT_GROUP */
#define LAST_HELPER_OF_5_14 BPF_FUNC_sys_close
#define LAST_HELPER_OF_5_15 BPF_FUNC_task_pt_regs
/* What libbpf calls in place of reading a member of the other architecture. */
#define DEAD_CODE_MARK 0xbad2310

static int last_helper;

__attribute__((constructor)) static void attach(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, LAST_SYSCALL, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog filter = { sizeof(code) / sizeof(*code), code };
	const char *version = getenv("OLD_KERNEL");

	if (!version || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) < 0)
		abort();
	last_helper = strcmp(version, "514") == 0 ? LAST_HELPER_OF_5_14 : LAST_HELPER_OF_5_15;
}

static bool is_zero(const void *bytes, size_t from, size_t until)
{
	for (size_t i = from; i < until; i++)
		if (((const char *)bytes)[i])
			return false;
	return true;
}

static int refusal_of_event(const struct perf_event_attr *attr)
{
	const size_t reserved =
		offsetof(struct perf_event_attr, aux_sample_size) + sizeof(uint32_t);
	uint64_t flags;

	memcpy(&flags, (const char *)&attr->read_format + sizeof(attr->read_format), sizeof(flags));
	if (!is_zero(attr, PERF_ATTR_SIZE_VER7, attr->size))
		return E2BIG;
	return flags >> ATTR_FLAGS || attr->sample_type >> SAMPLE_TYPES ||
			       attr->read_format >> READ_FORMATS ||
			       !is_zero(attr, reserved, reserved + sizeof(uint32_t))
		       ? EINVAL
		       : 0;
}

/* Also kernel functions, and the atomic operations that arm64 compiles only from 5.18. */
static bool is_too_new(const struct bpf_insn *instruction)
{
	if (instruction->code == (BPF_JMP | BPF_CALL))
		return instruction->src_reg == BPF_PSEUDO_KFUNC_CALL ||
		       (!instruction->src_reg && instruction->imm > last_helper &&
			instruction->imm != DEAD_CODE_MARK);
	return BPF_CLASS(instruction->code) == BPF_STX &&
	       BPF_MODE(instruction->code) == BPF_ATOMIC && instruction->imm != BPF_ADD;
}

static int refusal_of_bpf(int command, const union bpf_attr *attr)
{
	if (command == BPF_MAP_CREATE && attr->map_type > BPF_MAP_TYPE_TASK_STORAGE)
		return EINVAL;
	if (command == BPF_LINK_CREATE && attr->link_create.attach_type == BPF_TRACE_ITER &&
	    !is_zero((const void *)attr->link_create.iter_info, sizeof(uint32_t),
		     attr->link_create.iter_info_len))
		return E2BIG;
	for (uint32_t i = 0; command == BPF_PROG_LOAD && i < attr->insn_cnt; i++)
		if (is_too_new((const struct bpf_insn *)attr->insns + i))
			return EINVAL;
	return 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
long syscall(long number, ...)
{
	long (*next)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	long words[SYSCALL_ARGUMENTS];
	int refusal = 0;
	va_list list;

	va_start(list, number);
	for (int i = 0; i < SYSCALL_ARGUMENTS; i++)
		words[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_perf_event_open)
		refusal = refusal_of_event((const void *)words[0]);
	else if (number == SYS_bpf)
		refusal = refusal_of_bpf((int)words[0], (const void *)words[1]);
	if (!refusal)
		return next(number, words[0], words[1], words[2], words[3], words[4], words[5]);
	errno = refusal;
	return -1;
}
