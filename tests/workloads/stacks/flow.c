/* Usage: flow SCENARIO...
 *
 * Ways to enter and leave functions other than by a plain call and return.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "scenario.h"

#define ROUNDS 5
#define DEPTH 100000
#define PAGE 4096

void library_function(void (*callback)(void));
int library_ifunc(int value);

FN static void tail_c(void)
{
	probe();
	NO_TAIL();
}

FN static void tail_b(void)
{
	sink++;
	tail_c();
}

static void (*volatile tail_pointer)(void) = tail_b;

FN static void tail_a(void)
{
	sink++;
	tail_pointer();
}

/* As GCC splits a function with -freorder-blocks-and-partition. */
void split(void (*callback)(void));
__asm__(".text\n"
	".type split, %function\n"
	"split:	stp x29, x30, [sp, -16]!\n"
	"	b split.cold\n"
	".Lback:	ldp x29, x30, [sp], 16\n"
	"	ret\n"
	".size split, . - split\n"
	".section .text.unlikely\n"
	".type split.cold, %function\n"
	"split.cold: blr x0\n"
	"	b .Lback\n"
	".size split.cold, . - split.cold\n"
	".text\n");

FN static void cold(void)
{
	split(probe);
	NO_TAIL();
}

FN static void plt(void)
{
	library_function(probe);
	sink += (unsigned)library_ifunc(1);
}

FN static void plt_tail(void)
{
	library_function(probe);
}

static jmp_buf jump;

/* Only the outermost of five frames of one function has called setjmp. */
FN static void jumper(int level)
{
	if (level == 0 && setjmp(jump))
		probe();
	else if (level == 4)
		longjmp(jump, 1);
	else
		jumper(level + 1);
	NO_TAIL();
}

FN static void long_jump(void)
{
	jumper(0);
	NO_TAIL();
}

static ucontext_t scheduler, contexts[2];

FN static void yield(int me)
{
	swapcontext(&contexts[me], &scheduler);
	NO_TAIL();
}

FN static void first_inner(void)
{
	yield(0);
	probe();
	NO_TAIL();
}

FN static void first_coroutine(void)
{
	for (int i = 0; i < 3; i++)
		first_inner();
	NO_TAIL();
}

FN static void second_coroutine(void)
{
	for (int i = 0; i < 3; i++) {
		yield(1);
		probe();
	}
	NO_TAIL();
}

FN static void coroutines(void)
{
	static void (*const bodies[])(void) = { first_coroutine, second_coroutine };
	static char stacks[2][65536];

	for (int i = 0; i < 2; i++) {
		getcontext(&contexts[i]);
		contexts[i].uc_stack =
			(stack_t){ .ss_sp = stacks[i], .ss_size = sizeof(stacks[i]) };
		contexts[i].uc_link = &scheduler;
		makecontext(&contexts[i], bodies[i], 0);
	}
	for (int turn = 0; turn < 8; turn++)
		swapcontext(&scheduler, &contexts[turn % 2]);
	NO_TAIL();
}

static sigjmp_buf escape;

FN static void inner_handler(int number)
{
	probe();
	if (number == SIGHUP)
		siglongjmp(escape, 1);
}

FN static void outer_handler(int number)
{
	raise(number == SIGUSR1 ? SIGUSR2 : SIGHUP);
	NO_TAIL();
}

static void handle_signals(void)
{
	static char alternate[65536];
	const struct sigaction outer = { .sa_handler = outer_handler, .sa_flags = SA_ONSTACK };
	const struct sigaction inner = { .sa_handler = inner_handler, .sa_flags = SA_ONSTACK };

	sigaltstack(&(stack_t){ .ss_sp = alternate, .ss_size = sizeof(alternate) }, NULL);
	sigaction(SIGUSR1, &outer, NULL);
	sigaction(SIGTERM, &outer, NULL);
	sigaction(SIGUSR2, &inner, NULL);
	sigaction(SIGHUP, &inner, NULL);
}

FN static void signals(void)
{
	raise(SIGUSR1);
	NO_TAIL();
}

FN static void signal_escape(void)
{
	if (!sigsetjmp(escape, 1))
		raise(SIGTERM);
	NO_TAIL();
}

FN static void descend(int left)
{
	if (left > 1)
		descend(left - 1);
	else
		probe();
	NO_TAIL();
}

FN static void recursion(void)
{
	descend(DEPTH);
	NO_TAIL();
}

/* On a page of its own, so that entering it can fault. */
void far_away(void);
__asm__(".section .text.far, \"ax\"\n"
	".balign 4096\n"
	".type far_away, %function\n"
	"far_away: ret\n"
	".size far_away, . - far_away\n"
	".balign 4096\n"
	".text\n");

FN static void fault_on_entry(void)
{
	madvise((void *)far_away, PAGE, MADV_DONTNEED);
	far_away();
	NO_TAIL();
}

FN static void touch(volatile char *page)
{
	*page = 1;
}

FN static void page_fault(void)
{
	char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	touch(page);
	munmap(page, PAGE);
	NO_TAIL();
}

/* Long enough for timer interrupts, some of which land between a call and its callee. */
FN static void busy(void)
{
	for (int i = 0; i < 100000; i++)
		probe();
}

FN static void nap(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 50000000 }, NULL);
	NO_TAIL();
}

/* Between the two CPUs that it was started with. */
FN static void migrate(void)
{
	cpu_set_t allowed, one;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, &allowed))
			continue;
		CPU_ZERO(&one);
		CPU_SET(cpu, &one);
		sched_setaffinity(0, sizeof(one), &one);
		probe();
	}
	sched_setaffinity(0, sizeof(allowed), &allowed);
	NO_TAIL();
}

#define SCENARIO(function, rounds)          \
	{                                   \
#function, function, rounds \
	}

static const struct {
	const char *name;
	void (*run)(void);
	int rounds;
} scenarios[] = {
	SCENARIO(tail_a, ROUNDS),
	SCENARIO(cold, ROUNDS),
	SCENARIO(plt, ROUNDS),
	SCENARIO(plt_tail, ROUNDS),
	SCENARIO(long_jump, ROUNDS),
	SCENARIO(coroutines, ROUNDS),
	SCENARIO(signals, ROUNDS),
	SCENARIO(signal_escape, ROUNDS),
	SCENARIO(recursion, 1),
	SCENARIO(page_fault, ROUNDS),
	SCENARIO(fault_on_entry, ROUNDS),
	SCENARIO(busy, ROUNDS),
	SCENARIO(nap, 1),
	SCENARIO(migrate, ROUNDS),
};

int main(int argc, char **argv)
{
	handle_signals();
	for (int i = 1; i < argc; i++) {
		for (size_t k = 0; k < sizeof(scenarios) / sizeof(*scenarios); k++) {
			for (int n = 0;
			     strcmp(argv[i], scenarios[k].name) == 0 && n < scenarios[k].rounds;
			     n++) {
				scenarios[k].run();
				settled();
			}
		}
	}
	return 0;
}
