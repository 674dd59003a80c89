/* A call goes on while its return address is on its stack. That alone can mislead in three ways:
 * the word may lie below the stack pointer; it may lie in a later frame that never wrote over it;
 * and a later call from the same place may have put it there again.
 */
#include "daemon/trigger/function/call_check.h"

#include <errno.h>
#include <string.h>

#include "daemon/runtime/guarded_call.h"
#include "daemon/trigger/function/covering_frame.h"
#include "daemon/trigger/function/function_threads.h"
#include "daemon/trigger/function/goroutine_check.h"
#include "daemon/trigger/function/thread_stack.h"

#ifdef __aarch64__
#define HAS_LINK_REGISTER true
#else
#define HAS_LINK_REGISTER false
#endif

#define WORD sizeof(uint64_t)
#define PATIENCE_US 200000
#define MAX_SEARCHED_FRAME (64 * KIB)
#define MAX_FRAME_SIZE MIB
#define MAX_RECORDS 4096
/* How far above the stack pointer the innermost frame record is looked for. */
#define FIRST_RECORD_REACH 512
/* How far from a return address the code is taken to be the caller's. */
#define CALLER_REACH (4 * KIB)
/* The stack thread is a real-time thread, so after a burst it takes a quarter of a CPU at most. */
#define BURST_NS (200 * NS_PER_MS)
#define TIME_PER_CPU_TIME 4

struct check {
	struct open_call call;
	struct function_shape shape;
	struct thread_stack *stack;
	enum call_verdict verdict;
	int64_t cpu_ns;
};

/* What the chain of arm64's frame records says of the stack below the call's caller. */
struct chain {
	bool is_whole; /* it leads from the innermost frame up to the caller's, or further */
	bool is_exact; /* its start is no guess */
	bool is_empty, has_call;
	uint64_t callee_returns_to; /* with has_call: 0 if the call's record is the innermost */
};

bool call_runs_at(const struct open_call *call, const struct function_shape *shape,
		  uint64_t address)
{
	for (uint32_t i = 0; i < shape->n_parts; i++)
		if (code_address(address) - call->bias - shape->parts[i].start <
		    shape->parts[i].size)
			return true;
	return false;
}

static bool runs_at(const struct check *check, uint64_t address)
{
	return call_runs_at(&check->call, &check->shape, address);
}

static bool is_return_address(const struct check *check, uint64_t word)
{
	return code_address(word) == check->call.return_address;
}

/* The last call of a part may be one that never returns, and so end where the part does. */
static bool returns_into_call(const struct check *check, uint64_t word)
{
	return runs_at(check, word - 1);
}

/* The highest place in the call's frame, as far as it may reach, whose word passes @test; or 0. */
static uint64_t search_frame(const struct check *check, bool anywhere,
			     bool (*test)(const struct check *, uint64_t))
{
	const uint64_t top = check->call.sp;
	g_autofree uint64_t *words = NULL;
	size_t size = MAX_SEARCHED_FRAME;

	if (!anywhere && !(check->shape.traits & TRAIT_UNKNOWN_SLOTS)) {
		uint64_t highest = 0;

		for (uint32_t i = 0; i < check->shape.n_slots; i++)
			if (test(check,
				 thread_stack_word(check->stack, top - check->shape.slots[i])))
				highest = MAX(highest, top - check->shape.slots[i]);
		return highest;
	}
	if (check->stack->copy && check->stack->sp <= top)
		size = MIN(size, (top - check->stack->sp) / WORD * WORD);
	words = g_malloc(size);
	/* The stack may end before that. */
	while (size && thread_stack_read(check->stack, top - size, words, size) != size)
		size = size / WORD / 2 * WORD;
	for (size_t i = size / WORD; i-- > 0;)
		if (test(check, words[i]))
			return top - size + i * WORD;
	return 0;
}

static struct chain follow_chain(const struct check *check, uint64_t record)
{
	struct chain chain = { .is_empty = record >= check->call.sp };
	uint64_t returns_to = 0;

	for (unsigned i = 0; i < MAX_RECORDS && record < check->call.sp; i++) {
		const uint64_t next = thread_stack_word(check->stack, record),
			       word = code_address(thread_stack_word(check->stack, record + WORD));

		if (is_return_address(check, word) && next == check->call.fp)
			return (struct chain){ true, .has_call = true,
					       .callee_returns_to = returns_to };
		if (next <= record || next - record > MAX_FRAME_SIZE || next % WORD || !word ||
		    word % 4 || word - check->stack->sp < MAX_FRAME_SIZE)
			return chain;
		returns_to = word;
		record = next;
	}
	chain.is_whole = record >= check->call.sp && record - check->call.sp < MAX_FRAME_SIZE;
	return chain;
}

/* Where the frame pointer is not known, it helps that GCC puts a record at the foot of a frame. */
static struct chain read_chain(const struct check *check)
{
	const struct thread_stack *stack = check->stack;
	struct chain chain = { 0 };

	if (stack->has_registers && stack->fp >= stack->sp) {
		chain = follow_chain(check, stack->fp);
		chain.is_exact = true;
	}
	for (uint64_t at = stack->sp;
	     !stack->has_registers && !chain.is_whole && at < stack->sp + FIRST_RECORD_REACH;
	     at += WORD) {
		chain = follow_chain(check, at);
		chain.is_exact = at == stack->sp;
	}
	return chain;
}

static bool is_stub(const struct check *check, uint64_t address)
{
	const uint64_t code = thread_stack_word(check->stack, address);
	const uint32_t first = (uint32_t)code,
		       after_pad = first == 0xd503245f || first == 0xfa1e0ff3
					   ? (uint32_t)(code >> 32)
					   : first;

	if (HAS_LINK_REGISTER)
		return (after_pad & 0x9f00001f) == 0x90000010;			     /* adrp x16 */
	return (after_pad & 0xffff) == 0x25ff || (after_pad & 0xffffff) == 0x25fff2; /* jmp *SLOT */
}

/* Then another call from the same place would have hit the entry's probe. */
static bool site_calls_nothing_else(const struct check *check)
{
	const uint64_t after = check->call.return_address,
		       code = thread_stack_word(check->stack, after - WORD);
	const uint32_t last = (uint32_t)(code >> 32);
	uint64_t target;

	if (HAS_LINK_REGISTER ? last >> 26 != 0x25 : (code >> 24 & 0xff) != 0xe8)
		return false;
	target = HAS_LINK_REGISTER ? after - 4 + (uint64_t)(int64_t)((int32_t)(last << 6) >> 4)
				   : after + (uint64_t)(int64_t)(int32_t)last;
	return runs_at(check, target) || is_stub(check, target);
}

/* Some call from the call's place goes on. Is it this one? */
static enum call_verdict identify(const struct check *check, const struct chain *chain)
{
	const struct thread_stack *stack = check->stack;
	uint64_t inner;

	if (site_calls_nothing_else(check) || runs_at(check, stack->pc))
		return CALL_GOES_ON;
	if (HAS_LINK_REGISTER) {
		if (returns_into_call(check, chain->callee_returns_to) ||
		    returns_into_call(check, stack->lr))
			return CALL_GOES_ON;
		if (!chain->has_call || (!chain->callee_returns_to && !stack->has_registers))
			return CALL_AMBIGUOUS;
	} else if ((inner = search_frame(check, false, returns_into_call)) && inner >= stack->sp) {
		return CALL_GOES_ON;
	}
	return check->call.has_jumped ? CALL_AMBIGUOUS : CALL_WAS_LEFT;
}

/* The return address is in no frame, but a function that calls nothing keeps it in its register. */
static enum call_verdict judge_leaf(const struct check *check, const struct chain *chain)
{
	const struct thread_stack *stack = check->stack;
	const bool in_code = runs_at(check, stack->pc);

	if (stack->sp > check->call.sp || check->call.sp - stack->sp > MAX_FRAME_SIZE ||
	    (stack->has_registers && !is_return_address(check, stack->lr)))
		return CALL_WAS_LEFT;
	if (in_code)
		return CALL_GOES_ON;
	if (!check->call.has_jumped)
		return CALL_WAS_LEFT;
	if (!stack->has_registers)
		return chain->is_empty ? CALL_AMBIGUOUS : CALL_WAS_LEFT;
	/* The register also keeps it after the return. */
	if (stack->pc + CALLER_REACH - check->call.return_address < 2 * CALLER_REACH)
		return CALL_WAS_LEFT;
	return site_calls_nothing_else(check) ? CALL_GOES_ON : CALL_AMBIGUOUS;
}

static enum call_verdict judge_slot(const struct check *check, uint64_t slot,
				    const struct chain *chain)
{
	const struct thread_stack *stack = check->stack;
	const uint64_t distance = slot < stack->sp ? stack->sp - slot : slot - stack->sp;
	enum call_verdict verdict;

	if (slot < stack->sp)
		return distance < SAME_STACK_DISTANCE || thread_stack_holds(stack, slot)
			       ? CALL_WAS_LEFT
			       : CALL_IS_PARKED;
	if (chain->is_whole && !chain->has_call && !(check->shape.traits & TRAIT_NO_RECORD)) {
		const enum call_verdict as_leaf = judge_leaf(check, chain);

		return as_leaf == CALL_WAS_LEFT && !chain->is_exact ? CALL_AMBIGUOUS : as_leaf;
	}
	if (distance >= SAME_STACK_DISTANCE && !chain->has_call && !thread_stack_holds(stack, slot))
		return CALL_IS_PARKED;
	verdict = identify(check, chain);
	return verdict == CALL_GOES_ON && !HAS_LINK_REGISTER && covering_frame_exists(stack, slot)
		       ? CALL_AMBIGUOUS
		       : verdict;
}

static enum call_verdict judge(struct check *check)
{
	const struct open_call *call = &check->call;
	struct chain chain = { 0 };
	uint64_t slot = call->sp;

	if (!HAS_LINK_REGISTER && !is_return_address(check, thread_stack_word(check->stack, slot)))
		return CALL_WAS_LEFT;
	if (!thread_stack_locate(check->stack))
		return errno == ESRCH ? CALL_WAS_LEFT : CALL_UNLOCATED;
	if (!HAS_LINK_REGISTER)
		return judge_slot(check, slot, &chain);
	if (check->stack->sp <= call->sp)
		chain = read_chain(check);
	if (chain.has_call)
		return identify(check, &chain);
	slot = search_frame(check, call->has_jumped, is_return_address);
	if (slot && slot >= check->stack->sp)
		return judge_slot(check, slot, &chain);
	/* An earlier call from the same place may have left a word below a leaf that still runs. */
	check->verdict = judge_leaf(check, &chain);
	return slot && check->verdict == CALL_WAS_LEFT ? judge_slot(check, slot, &chain)
						       : check->verdict;
}

static enum call_verdict check_thread(struct check *check)
{
	AUTO(thread_stack)
	struct thread_stack *stack = thread_stack_open(check->call.pid, check->call.tid);
	enum call_verdict verdict;

	if (!stack)
		return errno == ESRCH ? CALL_WAS_LEFT : CALL_UNREADABLE;
	check->stack = stack;
	verdict = judge(check);
	check->call.stack = stack_copy_ref(stack->copy);
	return verdict;
}

static void run_check(void *context)
{
	struct check *check = context;
	const int64_t start = thread_cpu_ns();

	check->verdict = check->call.goroutine ? goroutine_check(&check->call, &check->shape)
					       : check_thread(check);
	check->cpu_ns = thread_cpu_ns() - start;
}

static void check_free(void *context)
{
	g_autofree struct check *check = context;

	stack_copy_free(check->call.stack);
}

enum call_verdict call_check(struct open_call *call, const struct function_shape *shape)
{
	static int64_t rested_at;
	const int64_t rest_ns = rested_at - now_ns();
	g_autofree char *subject = g_strdup_printf("stack of %d", call->pid);
	struct check *check = g_memdup2(&(struct check){ *call, .shape = *shape }, sizeof(*check));
	enum call_verdict verdict;

	if (rest_ns > 0)
		g_usleep((gulong)(rest_ns / NS_PER_US));
	if (!guarded_call_run((struct guarded_call){ run_check, check_free, check, subject,
						     g_get_monotonic_time() + PATIENCE_US }))
		return CALL_UNREADABLE;
	rested_at = MAX(rested_at, now_ns() - BURST_NS) + TIME_PER_CPU_TIME * check->cpu_ns;
	verdict = check->verdict;
	call->stack = check->call.stack;
	g_free(check);
	return verdict;
}
