/* Usage: endless coroutines|twins|goto|dispatch ROUNDS
 *
 * Loops that pass control on by jumps alone, so that the machine's stack does not grow.
 */
#include <coroutine>
#include <cstdlib>
#include <cstring>

#include "scenario.h"

#define STEP(name)                    \
	extern "C" FN void name(void) \
	{                             \
		sink = sink + 1;      \
	}

STEP(ping_step)
STEP(pong_step)
STEP(op_step)
STEP(done)

struct task {
	struct promise_type {
		task get_return_object()
		{
			return { std::coroutine_handle<promise_type>::from_promise(*this) };
		}
		std::suspend_always initial_suspend()
		{
			return {};
		}
		std::suspend_always final_suspend() noexcept
		{
			return {};
		}
		void return_void()
		{
		}
		void unhandled_exception()
		{
		}
	};
	std::coroutine_handle<> handle;
};

static std::coroutine_handle<> tasks[2];
static int turns;

struct pass_to : std::suspend_always {
	int next;

	std::coroutine_handle<> await_suspend(std::coroutine_handle<>) const
	{
		return --turns ? tasks[next] : std::noop_coroutine();
	}
};

static task ping(int peer)
{
	for (;;) {
		ping_step();
		co_await pass_to{ {}, peer };
	}
}

static task pong(int peer)
{
	for (;;) {
		pong_step();
		co_await pass_to{ {}, peer };
	}
}

extern "C" FN void schedule(task first, task second)
{
	tasks[0] = first.handle;
	tasks[1] = second.handle;
	tasks[0].resume();
	done();
	NO_TAIL();
}

#define OPS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)
#define HALT 12

#define LABEL_ADDRESS(n) &&op##n,
#define LABEL(n)                 \
	op##n : sink = sink + n; \
	op_step();               \
	goto *labels[*code++];

extern "C" FN void run_by_goto(const unsigned char *code)
{
	static void *const labels[] = { OPS(LABEL_ADDRESS) && halt };

	goto *labels[*code++];
	OPS(LABEL)
halt:
	sink = 0;
}

extern void (*const handlers[])(const unsigned char *);

#define HANDLER_ADDRESS(n) op##n,
#define HANDLER(n)                                          \
	extern "C" FN void op##n(const unsigned char *code) \
	{                                                   \
		sink = sink + n;                            \
		op_step();                                  \
		handlers[*code](code + 1);                  \
	}

OPS(HANDLER)

extern "C" FN void halt(const unsigned char *)
{
	sink = 0;
}

void (*const handlers[])(const unsigned char *) = { OPS(HANDLER_ADDRESS) halt };

extern "C" FN void run_by_dispatch(const unsigned char *code)
{
	handlers[*code](code + 1);
}

static unsigned char *random_code(int length)
{
	unsigned char *code = new unsigned char[length + 1];
	unsigned state = 1;

	for (int i = 0; i < length; i++)
		code[i] = ((state = state * 1103515245 + 12345) >> 16) % HALT;
	code[length] = HALT;
	return code;
}

int main(int, char **argv)
{
	const int rounds = atoi(argv[2]);

	turns = 2 * rounds;
	if (strcmp(argv[1], "coroutines") == 0) {
		schedule(ping(1), pong(0));
	} else if (strcmp(argv[1], "twins") == 0) {
		schedule(ping(1), ping(0));
	} else {
		(strcmp(argv[1], "goto") == 0 ? run_by_goto : run_by_dispatch)(random_code(rounds));
		done();
	}
	return 0;
}
