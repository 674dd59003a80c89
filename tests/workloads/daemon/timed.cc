// Usage: timed SCENARIO MS
//
// Calls the functions that rules time, in the way that the scenario's name says, under that name.
// It exits after MS. A call that is slow never returns, so only a look at its deadline can find it.
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <execinfo.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define FUNCTION extern "C" __attribute__((noipa))
#define FOR_EVER 100000000

typedef void work_fn();
static volatile long sink, never;

// Its first instruction takes no probe, its loop goes back to its entry, and it has a conditional
// tail call. The literal on arm64 looks like a return.
extern "C" long awkward(long spins, long sleep_us);
// On arm64 it ends in retaa, and its caller's address is in no register before that.
extern "C" void authenticated(work_fn *work);
extern "C" void empty();
extern "C" void unprobeable(long *word);
#define BEGIN(name) ".globl " #name "\n.type " #name ",%function\n" #name ":\n.cfi_startproc\n"
#define END(name) ".cfi_endproc\n.size " #name ",.-" #name "\n"
// clang-format off
#ifdef __aarch64__
asm(".pushsection .text\n.balign 4\n"
    BEGIN(awkward) "ldr w2, 2f\n subs x0, x0, #1\n b.gt awkward\n mov x0, x1\n cbnz x1, 3f\n"
                   "mov x0, x2\n ret\n 2: .word 0xd65f03c0\n 3: b usleep\n" END(awkward)
    BEGIN(authenticated) "hint #25\n stp x29, x30, [sp, #-32]!\n .cfi_def_cfa_offset 32\n"
                   ".cfi_offset 29, -32\n .cfi_offset 30, -24\n mov x29, sp\n blr x0\n"
                   "ldp x29, x30, [sp], #32\n .cfi_def_cfa_offset 0\n .inst 0xd65f0bff\n"
                   END(authenticated)
    BEGIN(empty) "ret\n" END(empty)
    BEGIN(unprobeable) "ldxr x1, [x0]\n stxr w2, x1, [x0]\n cbnz w2, unprobeable\n ret\n"
                   END(unprobeable)
    ".popsection");
#else
asm(".pushsection .text\n"
    BEGIN(awkward) "lock orl $0, -8(%rsp)\n dec %rdi\n jg awkward\n mov %rsi, %rdi\n"
                   "test %rsi, %rsi\n jnz usleep@PLT\n mov $0xd65f03c0, %eax\n ret\n" END(awkward)
    BEGIN(authenticated) "push %rax\n .cfi_def_cfa_offset 16\n call *%rdi\n pop %rax\n"
                   ".cfi_def_cfa_offset 8\n ret\n" END(authenticated)
    BEGIN(empty) "ret\n" END(empty)
    BEGIN(unprobeable) "syscall\n ret\n" END(unprobeable)
    ".popsection");
#endif
// clang-format on

static void nothing()
{
}

FUNCTION void rest()
{
	for (;;)
		usleep(FOR_EVER);
}

FUNCTION void spin()
{
	while (!never)
		;
}

// Its frame covers those of earlier calls without writing over them.
FUNCTION void rest_deep()
{
	char untouched[32768];

	asm volatile("" : : "r"(untouched) : "memory");
	usleep(FOR_EVER);
	sink++;
}

FUNCTION void spin_deep()
{
	char untouched[40000];

	asm volatile("" : : "r"(untouched) : "memory");
	while (!never)
		;
}

FUNCTION void rest_deeper()
{
	char untouched[40000];

	asm volatile("" : : "r"(untouched) : "memory");
	usleep(FOR_EVER);
	sink++;
}

FUNCTION int handle(work_fn *work)
{
	work();
	return 1;
}

FUNCTION int crunch(long rounds)
{
	for (sink = 0; sink < rounds;)
		sink++;
	return 1;
}

FUNCTION int forward(useconds_t us)
{
	return usleep(us);
}

FUNCTION int helper(work_fn *work)
{
	work();
	return 2;
}

FUNCTION __attribute__((cold)) int rare(work_fn *work)
{
	work();
	return 3;
}

FUNCTION int choose(int way, work_fn *work)
{
	switch (way) {
	case 0:
		return helper(work);
	case 1:
		return rare(work) * 3;
	case 2:
		work();
		return 7;
	case 3:
		return static_cast<int>(sink);
	case 4:
		return helper(work) + 1;
	case 5:
		sink = 5;
		return 9;
	default:
		return 0;
	}
}

static void rest_by_pointer()
{
	sink = helper(rest_deeper);
}

static jmp_buf recovery;

static void throw_out()
{
	throw 400;
}

static void jump_out()
{
	longjmp(recovery, 1);
}

// Far enough down that nothing which its caller does next reaches the frames.
FUNCTION void handle_deep(work_fn *work)
{
	char untouched[32768];

	asm volatile("" : : "r"(untouched) : "memory");
	sink = handle(work);
}

template <work_fn then, bool deep = false> static void leave_by_exception()
{
	try {
		if (deep)
			handle_deep(throw_out);
		else
			handle(throw_out);
	} catch (int) {
		puts("caught");
	}
	then();
}

template <work_fn then, bool deep> static void leave_by_jump()
{
	if (setjmp(recovery))
		then();
	else if (deep)
		handle_deep(jump_out);
	else
		handle(jump_out);
}

static void *handle_in_thread(void *work)
{
	struct cleanup {
		~cleanup()
		{
			puts("cleaned up");
		}
	} guard;

	handle(reinterpret_cast<work_fn *>(work));
	return nullptr;
}

static void in_thread(work_fn *work, bool cancel)
{
	pthread_t thread;

	pthread_create(&thread, nullptr, handle_in_thread, reinterpret_cast<void *>(work));
	if (cancel)
		pthread_cancel(thread);
	pthread_join(thread, nullptr);
}

static ucontext_t scheduler, coroutines[2];
static char stacks[2][65536];
static int current, served[2];

static void yield()
{
	swapcontext(&coroutines[current], &scheduler);
}

static void resume(int which)
{
	current = which;
	swapcontext(&scheduler, &coroutines[which]);
}

static void serve(int me, int calls)
{
	while (calls--)
		served[me] += handle(yield) && current == me;
	yield();
}

static void start(int which, int calls)
{
	getcontext(&coroutines[which]);
	coroutines[which].uc_stack = { stacks[which], 0, sizeof(stacks[which]) };
	makecontext(&coroutines[which], reinterpret_cast<work_fn *>(serve), 2, which, calls);
	resume(which);
}

static void take_turns()
{
	start(0, 10);
	start(1, 10);
	for (int i = 0; i < 20; i++)
		resume(i % 2);
	printf("served %d and %d\n", served[0], served[1]);
}

// The second is lower in memory, like a recursive call, and stays when the first has returned.
static void park_one()
{
	start(1, 1);
	start(0, 1);
	resume(1);
}

static void migrate()
{
	pthread_t thread;

	start(0, 1);
	pthread_create(
		&thread, nullptr, [](void *) -> void * { return resume(0), nullptr; }, nullptr);
	pthread_join(thread, nullptr);
	printf("served %d\n", served[0]);
}

static void print_backtrace(int)
{
	void *frames[32];

	for (int i = 0, count = backtrace(frames, 32); i < count; i++)
		printf("%03lx\n", reinterpret_cast<unsigned long>(frames[i]) % 4096);
}

static void recurse()
{
	static int depth;

	sink = handle(nothing) + handle(++depth < 4 ? recurse : rest);
}

FUNCTION int other_handler(work_fn *)
{
	return usleep(FOR_EVER) + 1;
}

FUNCTION void dispatch(int (*handler)(work_fn *), work_fn *work)
{
	try {
		sink = handler(work);
	} catch (int) {
	}
}

static void fork_inside()
{
	static pid_t child;

	handle([] { child = fork(); });
	if (!child)
		_exit(0);
	waitpid(child, nullptr, 0);
}

#ifdef __aarch64__
// A CPU without pointer authentication does not know retaa.
static void return_for_cpu(int, siginfo_t *, void *context)
{
	mcontext_t *machine = &static_cast<ucontext_t *>(context)->uc_mcontext;

	machine->pc = machine->regs[30];
}
#endif

static const struct {
	const char *name;
	work_fn *run;
} scenarios[] = {
	{ "sleeps", [] { handle(rest); } },
	{ "spins", [] { handle(spin); } },
	{ "leaf", [] { crunch(1L << 60); } },
	{ "recursion", recurse },
	{ "throw", leave_by_exception<rest> },
	{ "throw-spin", leave_by_exception<spin> },
	{ "throw-deeper", leave_by_exception<rest_deep> },
	{ "jump-deeper", leave_by_jump<rest_deep, false> },
	{ "stale", leave_by_exception<rest_deeper, true> },
	{ "stale-spin", leave_by_exception<spin_deep, true> },
	{ "stale-pointer", leave_by_jump<rest_by_pointer, true> },
	{ "deep-sleeps", [] { puts("used"), handle_deep(rest_deeper); } },
	{ "jump-far", leave_by_jump<rest, true> },
	{ "jump-far-spin", leave_by_jump<spin, true> },
	{ "thread-exit", [] { in_thread([] { pthread_exit(nullptr); }, false); } },
	{ "cancel", [] { in_thread(rest, true); } },
	{ "thread-sleeps", [] { in_thread(rest, false); } },
	{ "fork", fork_inside },
	{ "exec",
	  [] { handle([] { execl("/proc/self/exe", "timed", "idle", getenv("MS"), nullptr); }); } },
	{ "idle", nothing },
	{ "coroutines", take_turns },
	{ "parked", park_one },
	{ "migrates", migrate },
	{ "backtrace", [] { handle([] { print_backtrace(0); }); } },
	{ "signal", [] { signal(SIGUSR1, print_backtrace), handle([] { raise(SIGUSR1); }); } },
	{ "pointer", [] { dispatch(handle, rest); } },
	{ "same-site", [] { dispatch(handle, throw_out), dispatch(other_handler, nothing); } },
	{ "tail-quick", [] { forward(1); } },
	{ "tail-spin", [] { forward(1), spin(); } },
	{ "tail-sleeps", [] { sink = forward(FOR_EVER); } },
	{ "tail-pointer",
	  [] {
		  dispatch(reinterpret_cast<int (*)(work_fn *)>(forward),
			   reinterpret_cast<work_fn *>(FOR_EVER));
	  } },
	{ "local-sleeps", [] { sink = choose(0, rest); } },
	{ "cold-sleeps", [] { sink = choose(1, rest); } },
	{ "local-others", [] { sink = choose(0, nothing) + helper(rest); } },
	{ "switch",
	  [] {
		  for (int way = 0; way < 7; way++)
			  printf("%d\n", choose(way, nothing));
	  } },
	{ "awkward", [] { printf("%lx\n", awkward(3, 0)), awkward(1, 1), empty(); } },
	{ "awkward-sleeps", [] { sink = awkward(3, FOR_EVER); } },
	{ "awkward-loops", [] { sink = awkward(1L << 60, 0); } },
	{ "signed", [] { authenticated(nothing), puts("back"); } },
	{ "signed-sleeps", [] { authenticated(rest); } },
	{ "busy",
	  [] {
		  for (;;)
			  handle(nothing);
	  } },
	{ "busy-helper",
	  [] {
		  for (;;)
			  helper(nothing);
	  } },
	{ "paced",
	  [] {
		  for (;;)
			  handle(nothing), usleep(10000);
	  } },
};

// Its first use loads and binds it, which on a crowded board would make a call truly slow.
static void warm_up_unwinder()
{
	void *frame;

	backtrace(&frame, 1);
	try {
		throw_out();
	} catch (int) {
	}
}

int main(int argc, char **argv)
{
	const long ms = argc == 3 ? atol(argv[2]) : 0;
	const itimerval end = { {}, { ms / 1000, ms % 1000 * 1000 } };

	if (ms <= 0)
		return 2;
#ifdef __aarch64__
	struct sigaction emulation = {};

	emulation.sa_sigaction = return_for_cpu;
	emulation.sa_flags = SA_SIGINFO;
	sigaction(SIGILL, &emulation, nullptr);
#endif
	warm_up_unwinder();
	setvbuf(stdout, nullptr, _IOLBF, 0);
	setenv("MS", argv[2], 1);
	prctl(PR_SET_NAME, argv[1]);
	signal(SIGALRM, [](int) { _exit(0); });
	setitimer(ITIMER_REAL, &end, nullptr);
	for (const auto &scenario : scenarios)
		if (strcmp(scenario.name, argv[1]) == 0) {
			scenario.run();
			rest();
		}
	return 2;
}
