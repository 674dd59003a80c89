/* Usage: kernel SCENARIO [FIFO]: runs code that belongs to the kernel, a known number of times. */
#define _GNU_SOURCE
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <time.h>

#include "workload.h"

COUNTED(after_system_call)

/* A filter with @branches branches. */
static int load_program(const char *name, int branches)
{
	struct bpf_insn code[16] = { { .code = BPF_LDX | BPF_MEM | BPF_W, .src_reg = BPF_REG_1 } };
	union bpf_attr attr = { .prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
				.insns = (size_t)code,
				.license = (size_t) "GPL" };
	unsigned count = 1;
	int fd;

	for (int i = 0; i < branches; i++) {
		code[count++] =
			(struct bpf_insn){ .code = BPF_JMP | BPF_JEQ | BPF_K, .off = 1, .imm = i };
		code[count++] = (struct bpf_insn){ .code = BPF_ALU64 | BPF_SUB | BPF_K, .imm = 7 };
	}
	code[count++] = (struct bpf_insn){ .code = BPF_JMP | BPF_EXIT };
	attr.insn_cnt = count;
	snprintf(attr.prog_name, sizeof(attr.prog_name), "%s", name);
	fd = (int)syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof(attr));
	check(fd >= 0, "bpf");
	return fd;
}

static void run_program(int fd, unsigned times)
{
	static char packet[64];
	union bpf_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.test.prog_fd = (unsigned)fd;
	attr.test.data_in = (size_t)packet;
	attr.test.data_size_in = sizeof(packet);
	attr.test.repeat = times;
	check(!syscall(SYS_bpf, BPF_PROG_TEST_RUN, &attr, sizeof(attr)), "run");
}

static void run_resident(char **fifos)
{
	int fd = load_program("resident", 3);

	meet(fifos[0]);
	meet(fifos[1]);
	run_program(fd, 51);
	meet(fifos[2]);
}

static void run_passing(char **fifo)
{
	run_program(load_program("passing", 5), 52);
	meet(fifo[0]);
}

/* The filter looks at an argument, so the kernel cannot skip it. */
static void run_filtered(char **fifos)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { sizeof(code) / sizeof(*code), code };

	check(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "seccomp");
	for (int i = 0; i < 56; i++)
		syscall(SYS_getpgid, 0);
	meet(fifos[0]);
	meet(fifos[1]);
}

__attribute__((noipa)) static void make_system_calls(void)
{
	for (int i = 0; i < 53; i++) {
		syscall(SYS_getppid);
		after_system_call();
	}
}

__attribute__((noipa)) static void read_clocks(void)
{
	struct timespec time;

	for (int i = 0; i < 54; i++)
		clock_gettime(CLOCK_MONOTONIC, &time);
}

/* The root is an overlay, which is a module. */
__attribute__((noipa)) static void ask_the_root(void)
{
	struct statfs status;

	for (int i = 0; i < 55; i++)
		statfs("/", &status);
}

static void run_calls(char **unused __attribute__((unused)))
{
	make_system_calls();
	read_clocks();
	ask_the_root();
}

int main(int argc __attribute__((unused)), char **argv)
{
	static const struct scenario scenarios[] = {
		{ "resident", run_resident },
		{ "passing", run_passing },
		{ "filtered", run_filtered },
		{ "calls", run_calls },
		{ 0 },
	};

	return play(scenarios, argv);
}
