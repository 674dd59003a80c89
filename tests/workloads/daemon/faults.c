/* Faults, and what programs do about them. Each word of the command line is a step:
 *
 *   handle HOW   SIGSEGV and SIGABRT get a handler that lingers and then does HOW; see `ways`
 *   linger MS    for how long it does, running code of its own
 *   nodefer, altstack   for the next `handle`
 *   unhandle     back to the default
 *   fault, deep-fault, thread-fault, overflow   main > serve > culprit, or so, writes to nowhere
 *   harmless N   N faults in another function, which a handler cures
 *   guarded-loop   such faults in a loop, which at last aborts far down the stack
 *   storm N US   the same, every US microseconds; prints the mean nanoseconds that one takes
 *   trap, abort, thread-abort, forbidden   main > serve > give_up dies of SIGTRAP, SIGABRT or
 * SIGSYS ask, ask-and-stay   a new thread named `asker` prints its id in /proc, and triggers name
 * TEXT, sleep MS, wait (for a line), say, exit STATUS exec COMMAND..., without-bpf COMMAND... runs
 * it; the second, where bpf() fails
 */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "include/backtrail.h"

#define APART __attribute__((noinline, used))

enum way { RAISE, RETURN, EXIT, ABORT, FAULT, PROBE, HANG, JUMP, N_WAYS };
static const char *const ways[] = { "raise", "return", "exit", "abort",
				    "fault", "probe",  "hang", "jump" };

static int *volatile nowhere;
static volatile long sink;
static char *guard;
static enum way way;
static long linger_ms;
static int flags;
static sigjmp_buf recovery;

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

APART static void report_step(void)
{
	sink++;
}

APART static void write_report(void)
{
	for (int64_t end = now_ns() + linger_ms * 1000000; now_ns() < end;)
		for (int i = 0; i < 1000; i++)
			report_step();
}

APART static void clumsy(void)
{
	*nowhere = 2;
	sink++;
}

static int64_t harmless(long count, long gap_us);

/* As a JVM does while it writes its report. */
static void try_pointers(void)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_UNBLOCK, &all, NULL);
	harmless(3, 0);
}

static void handler(int number, siginfo_t *info, void *context)
{
	static volatile bool has_faulted;

	(void)context;
	if (guard && info->si_addr == guard) {
		mprotect(guard, 1, PROT_READ | PROT_WRITE);
		return;
	}
	if (way == JUMP)
		siglongjmp(recovery, 1);
	write_report();
	if (way == FAULT && !has_faulted) {
		has_faulted = true;
		clumsy();
	}
	while (way == HANG && puts("hanging"))
		pause();
	if (way == PROBE)
		try_pointers();
	if (way == EXIT)
		_exit(2);
	signal(SIGABRT, SIG_DFL);
	signal(number, SIG_DFL);
	if (way == ABORT || way == PROBE)
		abort();
	if (way != RETURN)
		kill(getpid(), number);
}

static void handle(const char *how)
{
	const struct sigaction action = { .sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags };

	for (way = 0; way < N_WAYS - 1 && strcmp(ways[way], how) != 0;)
		way++;
	sigaction(SIGSEGV, &action, NULL);
	if (way != HANG)
		sigaction(SIGABRT, &action, NULL);
}

static void use_altstack(void)
{
	static char room[256 * 1024];

	sigaltstack(&(stack_t){ .ss_sp = room, .ss_size = sizeof(room) }, NULL);
	flags |= SA_ONSTACK;
}

APART static void touch_guard(void)
{
	*(volatile char *)guard = 1;
	sink++;
}

static int64_t harmless(long count, long gap_us)
{
	int64_t spent_ns = 0;

	guard = guard ?: mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (long i = 0; i < count; i++) {
		int64_t start_ns;

		mprotect(guard, 1, PROT_NONE);
		start_ns = now_ns();
		touch_guard();
		spent_ns += now_ns() - start_ns;
		while (now_ns() < start_ns + gap_us * 1000)
			;
	}
	return spent_ns / count;
}

APART static void culprit(void)
{
	*nowhere = 1;
	sink++;
}

/* It leaves what earlier handlers had on the stack as it was. */
APART static void below_a_buffer(void)
{
	char buffer[16384];

	__asm__ volatile("" : : "r"(buffer) : "memory");
	culprit();
	sink++;
}

APART static void recurse(void)
{
	volatile char buffer[512];

	buffer[0] = 1;
	if (sink >= 0)
		recurse();
	sink += buffer[0];
}

static void filter_call(unsigned number, unsigned action)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, code });
}

APART static void give_up(const char *how)
{
	if (strstr(how, "abort"))
		abort();
	if (strcmp(how, "forbidden") == 0) {
		filter_call(SYS_getppid, SECCOMP_RET_KILL_PROCESS);
		syscall(SYS_getppid);
	}
#ifdef __aarch64__
	__asm__ volatile("brk #1000");
#else
	__asm__ volatile("int3");
#endif
	sink++;
}

APART static void work(bool fails)
{
	char buffer[16384];

	__asm__ volatile("" : : "r"(buffer) : "memory");
	if (fails)
		give_up("abort");
	sink++;
}

APART static void guarded_loop(void)
{
	harmless(1, 0);
	for (volatile int i = 0; i < 5; i++) {
		mprotect(guard, 1, PROT_NONE);
		*(volatile char *)guard = 1;
		work(i == 4);
	}
}

APART static void *serve(void *context)
{
	const char *step = context;

	if (sigsetjmp(recovery, true))
		return NULL;
	if (strcmp(step, "deep-fault") == 0)
		below_a_buffer();
	else if (strcmp(step, "guarded-loop") == 0)
		guarded_loop();
	else if (strcmp(step, "overflow") == 0)
		recurse();
	else if (strstr(step, "fault"))
		culprit();
	else
		give_up(step);
	sink++;
	return NULL;
}

static void *ask(void *step)
{
	struct backtrail recorder;
	char self[64] = "";

	prctl(PR_SET_NAME, "asker");
	if (readlink("/proc/thread-self", self, sizeof(self) - 1) > 0)
		puts(strrchr(self, '/') + 1);
	backtrail_open(&recorder);
	backtrail_trigger(&recorder, "asked");
	if (strcmp(step, "ask-and-stay") == 0)
		getchar();
	return NULL;
}

static void in_thread(void *(*work)(void *), char *step)
{
	pthread_t thread;

	pthread_create(&thread, NULL, work, step);
	pthread_join(thread, NULL);
}

/* Returns how many words it took after its own, or -1 if it is no such step. */
static int take_step_with_value(char **word)
{
	const long number = word[1] ? atol(word[1]) : 0;

	if (!word[0] || !word[1])
		return -1;
	if (strcmp(*word, "handle") == 0)
		handle(word[1]);
	else if (strcmp(*word, "linger") == 0)
		linger_ms = number;
	else if (strcmp(*word, "harmless") == 0)
		harmless(number, 0);
	else if (strcmp(*word, "storm") == 0 && word[2])
		return printf("%ld\n", (long)harmless(number, atol(word[2]))) ? 2 : -1;
	else if (strcmp(*word, "name") == 0)
		prctl(PR_SET_NAME, word[1]);
	else if (strcmp(*word, "sleep") == 0)
		usleep((useconds_t)number * 1000);
	else if (strcmp(*word, "exit") == 0)
		exit((int)number);
	else
		return -1;
	return 1;
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (int i = 1; i < argc; i++) {
		char *step = argv[i];
		int taken = take_step_with_value(&argv[i]);

		if (taken >= 0) {
			i += taken;
		} else if (strcmp(step, "nodefer") == 0) {
			flags |= SA_NODEFER;
		} else if (strcmp(step, "altstack") == 0) {
			use_altstack();
		} else if (strcmp(step, "unhandle") == 0) {
			signal(SIGSEGV, SIG_DFL);
			signal(SIGABRT, SIG_DFL);
		} else if (strcmp(step, "wait") == 0) {
			getchar();
		} else if (strcmp(step, "say") == 0) {
			puts("here");
		} else if (strcmp(step, "without-bpf") == 0) {
			filter_call(SYS_bpf, SECCOMP_RET_ERRNO | EPERM);
			execv(argv[i + 1], &argv[i + 1]);
		} else if (strcmp(step, "exec") == 0) {
			execv(argv[i + 1], &argv[i + 1]);
		} else if (strncmp(step, "ask", 3) == 0) {
			in_thread(ask, step);
		} else if (strncmp(step, "thread-", 7) == 0) {
			in_thread(serve, step);
		} else {
			serve(step);
		}
	}
	return 0;
}
