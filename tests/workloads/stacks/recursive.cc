// Ways out of a recursion, where a function's name does not tell its frames apart.
#include <stdlib.h>
#include <ucontext.h>

#define FN extern "C" __attribute__((noinline))

static volatile int sink;

#define MARK(name)      \
	FN void name()  \
	{               \
		sink++; \
	}
MARK(caught)
MARK(caught_again)
MARK(destroyed)
MARK(caught_late)
MARK(switched_back)

FN void catch_at_two(int n)
{
	if (!n)
		throw 1;
	if (n == 2) {
		try {
			catch_at_two(n - 1);
		} catch (int) {
			caught();
		}
	} else {
		catch_at_two(n - 1);
	}
	sink++;
}

FN void rethrow(int n)
{
	if (!n)
		throw 1;
	try {
		rethrow(n - 1);
	} catch (int) {
		caught_again();
		if (n < 2)
			throw;
	}
	sink++;
}

struct Guard {
	__attribute__((always_inline)) ~Guard()
	{
		destroyed();
	}
};

FN void guarded(int n)
{
	Guard guard;

	if (!n)
		throw 1;
	guarded(n - 1);
}

FN void visit(int n);
static void (*volatile visitor)(int) = visit;

FN void visit(int n)
{
	if (n)
		visitor(n - 1);
}

FN void work_then_throw(int rounds)
{
	while (rounds--)
		sink += rand() & 1;
	throw 1;
}

FN void old_catcher(int rounds)
{
	try {
		work_then_throw(rounds);
	} catch (int) {
		caught_late();
	}
	sink++;
}

static ucontext_t home, away;

FN void coroutine()
{
	swapcontext(&away, &home);
}

FN void launch()
{
	static char stack[65536];

	getcontext(&away);
	away.uc_stack.ss_sp = stack;
	away.uc_stack.ss_size = sizeof(stack);
	makecontext(&away, coroutine, 0);
	swapcontext(&home, &away);
	switched_back();
	sink++;
}

static ucontext_t turns[2];

FN void yield(int me)
{
	swapcontext(&turns[me], &home);
	sink++;
}

#define WORKER(name, me)               \
	FN void name()                 \
	{                              \
		for (;;) {             \
			yield(me);     \
			name##_step(); \
		}                      \
	}
MARK(ping_step)
MARK(pong_step)
WORKER(ping, 0)
WORKER(pong, 1)

FN void take_turns()
{
	static char stacks[2][65536];

	for (int i = 0; i < 2; i++) {
		getcontext(&turns[i]);
		turns[i].uc_stack.ss_sp = stacks[i];
		turns[i].uc_stack.ss_size = sizeof(stacks[i]);
		makecontext(&turns[i], i ? pong : ping, 0);
	}
	for (int i = 0; i < 2000; i++)
		swapcontext(&home, &turns[i % 2]);
}

int main(int argc, char **argv)
{
	if (argc > 2) {
		take_turns();
		return 0;
	}
	if (argc > 1) {
		old_catcher(atoi(argv[1]));
		return 0;
	}
	catch_at_two(3);
	rethrow(3);
	try {
		guarded(2);
	} catch (int) {
	}
	visitor(5);
	launch();
	return 0;
}
