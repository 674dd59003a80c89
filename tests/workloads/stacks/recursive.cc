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

int main(int argc, char **argv)
{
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
