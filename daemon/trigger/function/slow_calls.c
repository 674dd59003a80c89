#include "daemon/trigger/function/slow_calls.h"

#include "daemon/trigger/function/function_threads.h"
#include "daemon/trigger/function/thread_stack.h"

#define SHORTEST_LOOK_NS (100 * NS_PER_US)
#define LONGEST_LOOK_NS (50 * NS_PER_MS)
/* After so many looks that found nothing, it is cheaper to be woken. */
#define IDLE_LOOKS 4
#define MAX_CALLS 16384
#define MAX_INQUIRIES 64
/* How many older calls are searched for the one that a call is nested in. */
#define NESTING_REACH 256

enum call_state {
	STATE_OPEN,
	STATE_REPORTED,
	/* It is kept in case the stack thread was wrong, and its exit comes after all. */
	STATE_LEFT,
};

struct tracked_call {
	struct open_call open; /* first, since it is the key */
	enum call_state state;
	bool loops; /* the next hit of an entry is no new call */
	struct stack_inquiry *inquiry;
	GList link;
};

/* A call that is with the stack thread, who reads only the copies here. */
struct stack_inquiry {
	struct open_call open;
	struct function_shape shape;
	struct thread *thread;
	enum call_verdict verdict;
	struct slow_calls *calls;  /* NULL once they are gone */
	struct tracked_call *call; /* NULL once it has ended */
};

struct slow_calls {
	int64_t threshold_ns;
	struct function_shape shape;
	struct slow_calls_owner owner;
	GHashTable *by_frame;
	GQueue by_age;
	GList *next_due; /* in `by_age`: the oldest that has not been sent to the stack thread */
	GQueue inquiries;
	struct stack_inquiry *answered;
	int64_t last_sample_ns;
};

static guint hash_frame(const void *key)
{
	const struct open_call *call = key;

	return (guint)(call->sp >> 3 ^ call->sp >> 32 ^ call->goroutine >> 5) +
	       31 * (guint)call->pid;
}

static gboolean same_frame(const void *a, const void *b)
{
	const struct open_call *x = a, *y = b;

	return x->sp == y->sp && x->pid == y->pid && x->goroutine == y->goroutine;
}

struct slow_calls *slow_calls_new(int64_t threshold_ns, const struct function_shape *shape,
				  struct slow_calls_owner owner)
{
	struct slow_calls *calls = g_new0(struct slow_calls, 1);

	calls->threshold_ns = threshold_ns;
	calls->shape = *shape;
	calls->owner = owner;
	calls->by_frame = g_hash_table_new(hash_frame, same_frame);
	return calls;
}

static void forget(struct slow_calls *calls, struct tracked_call *call)
{
	if (call->inquiry)
		call->inquiry->call = NULL;
	if (calls->next_due == &call->link)
		calls->next_due = call->link.next;
	g_hash_table_remove(calls->by_frame, call);
	g_queue_unlink(&calls->by_age, &call->link);
	g_free(call);
}

static void forget_all(struct slow_calls *calls)
{
	while (calls->by_age.head)
		forget(calls, calls->by_age.head->data);
}

void slow_calls_free(struct slow_calls *calls)
{
	struct stack_inquiry *inquiry;

	if (!calls)
		return;
	forget_all(calls);
	while ((inquiry = g_queue_pop_head(&calls->inquiries)))
		inquiry->calls = NULL;
	g_hash_table_unref(calls->by_frame);
	g_free(calls);
}

/* A coroutine that its thread started later looks much the same, but has a stack of its own. */
static bool is_on_same_stack(const struct open_call *outer, const struct open_call *inner,
			     bool is_recursion)
{
	if (inner->goroutine)
		return outer->goroutine == inner->goroutine && outer->pid == inner->pid;
	return outer->tid == inner->tid &&
	       (is_recursion || outer->sp - inner->sp < SAME_STACK_DISTANCE);
}

static struct tracked_call *find_outer(const struct slow_calls *calls,
				       const struct tracked_call *inner)
{
	const bool is_recursion =
		call_runs_at(&inner->open, &calls->shape, inner->open.return_address - 1);
	const GList *link = inner->link.prev;

	for (unsigned i = 0; link && i < NESTING_REACH; i++, link = link->prev) {
		struct tracked_call *outer = link->data;

		if (inner->open.entered_ns - outer->open.entered_ns > calls->threshold_ns)
			break;
		if (is_on_same_stack(&outer->open, &inner->open, is_recursion) &&
		    outer->state != STATE_LEFT && outer->open.sp > inner->open.sp)
			return outer;
	}
	return NULL;
}

/* An inner call may end, and so be known to be slow, before the outer ones have been inspected. */
static void report(struct slow_calls *calls, struct tracked_call *call, enum call_verdict verdict)
{
	struct tracked_call *outer = call;

	for (; outer && outer->state != STATE_REPORTED; outer = find_outer(calls, outer))
		outer->state = STATE_REPORTED;
	if (!outer)
		calls->owner.found(calls->owner.context, &call->open, verdict);
}

static bool make_room(struct slow_calls *calls)
{
	struct tracked_call *oldest = g_queue_peek_head(&calls->by_age);

	if (calls->by_age.length < MAX_CALLS)
		return true;
	if (oldest->state == STATE_OPEN) {
		calls->owner.overflowed(calls->owner.context);
		return false;
	}
	forget(calls, oldest);
	return true;
}

static struct tracked_call *begin(struct slow_calls *calls, const struct open_call *open)
{
	static unsigned goroutines;
	struct tracked_call *call;

	if (!make_room(calls))
		return NULL;
	call = g_new(struct tracked_call, 1);
	*call = (struct tracked_call){ *open, .link.data = call };
	if (open->goroutine) {
		call->open.tid = FIRST_GOROUTINE_TID + (int)(goroutines++ % FIRST_GOROUTINE_TID);
		call->open.cpu = -1;
	}
	g_queue_push_tail_link(&calls->by_age, &call->link);
	g_hash_table_add(calls->by_frame, call);
	calls->next_due = calls->next_due ?: &call->link;
	return call;
}

/* The function that a call jumps to may be called by others, later, at the same depth. */
static bool belongs_to(const struct tracked_call *call, const struct open_call *seen,
		       uint32_t roles)
{
	return (roles & POINT_EARLY || seen->return_address == call->open.return_address) &&
	       !(roles & POINT_FOLLOWED && call->state == STATE_LEFT);
}

bool slow_calls_take(struct slow_calls *calls, const struct probe_record *sample,
		     const struct uprobe_hit *hit, const struct probe_point *point)
{
	const struct open_call seen = { sample->pid,
					sample->tid,
					sample->cpu,
					sample->at_ns,
					hit->sp + point->depth - hit->stack_top,
					hit->fp - hit->stack_top,
					code_address(hit->return_address),
					hit->ip - point->address,
					.has_jumped = calls->shape.traits & TRAIT_UNSEEN_EXITS,
					.goroutine = hit->goroutine };
	struct tracked_call *call = g_hash_table_lookup(calls->by_frame, &seen);
	const bool is_known = call && belongs_to(call, &seen, point->roles);

	calls->last_sample_ns = sample->at_ns;
	if (point->roles & POINT_ENTRY && !(is_known && call->loops)) {
		if (call)
			forget(calls, call);
		call = begin(calls, &seen);
	} else if (!is_known) {
		return false;
	}
	if (!call)
		return true;
	if (!seen.goroutine)
		call->open.tid = seen.tid;
	call->open.has_jumped |= !!(point->roles & POINT_JUMP);
	call->loops = point->roles & POINT_AGAIN;
	if (seen.entered_ns - call->open.entered_ns > calls->threshold_ns &&
	    call->state != STATE_REPORTED)
		report(calls, call, CALL_GOES_ON);
	if (point->roles & POINT_EXIT)
		forget(calls, call);
	return true;
}

/* The stack thread may have seen a later call at the same place, whose entry is still in a ring. */
static void take_answer(void *context)
{
	g_autofree struct stack_inquiry *inquiry = context;
	struct slow_calls *calls = inquiry->calls;

	if (calls) {
		g_queue_remove(&calls->inquiries, inquiry);
		calls->answered = inquiry;
		calls->owner.look(calls->owner.context);
	}
	stack_copy_free(inquiry->open.stack);
}

static void inspect(void *context)
{
	struct stack_inquiry *inquiry = context;

	inquiry->verdict = call_check(&inquiry->open, &inquiry->shape);
	thread_run(inquiry->thread, take_answer, NULL, inquiry);
}

static void inquire(struct slow_calls *calls, struct tracked_call *call)
{
	const struct stack_inquiry inquiry = { call->open, calls->shape, calls->owner.thread,
					       .calls = calls, .call = call };

	call->inquiry = g_memdup2(&inquiry, sizeof(inquiry));
	g_queue_push_tail(&calls->inquiries, call->inquiry);
	thread_run(stack_thread(), inspect, NULL, call->inquiry);
}

static void apply_answer(struct slow_calls *calls, const struct stack_inquiry *inquiry)
{
	struct tracked_call *call = inquiry ? inquiry->call : NULL;

	if (!call)
		return;
	call->inquiry = NULL;
	call->open.stack = inquiry->open.stack;
	if (call->state == STATE_OPEN && inquiry->verdict == CALL_WAS_LEFT)
		call->state = STATE_LEFT;
	else if (call->state == STATE_OPEN)
		report(calls, call, inquiry->verdict);
	call->open.stack = NULL;
}

/* Returns when the next is due. While the stack thread is behind, each answer leads to a look. */
static int64_t inquire_about_due(struct slow_calls *calls, int64_t now)
{
	for (; calls->next_due && calls->inquiries.length < MAX_INQUIRIES;
	     calls->next_due = calls->next_due->next) {
		struct tracked_call *call = calls->next_due->data;

		if (now - call->open.entered_ns < calls->threshold_ns)
			return call->open.entered_ns + calls->threshold_ns;
		if (call->state == STATE_OPEN)
			inquire(calls, call);
	}
	return TIME_MAX;
}

/* A call that begins after @now cannot be slow before @now plus the threshold, so nothing is late
 * for looking only then.
 */
int64_t slow_calls_catch_up(struct slow_calls *calls, int64_t now, bool lost)
{
	const int64_t interval = CLAMP(calls->threshold_ns, SHORTEST_LOOK_NS, LONGEST_LOOK_NS);
	int64_t due;

	if (lost)
		forget_all(calls);
	apply_answer(calls, g_steal_pointer(&calls->answered));
	due = inquire_about_due(calls, now);
	if (due == TIME_MAX && !lost && now - calls->last_sample_ns >= IDLE_LOOKS * interval)
		return TIME_MAX;
	return now + CLAMP(due - now, SHORTEST_LOOK_NS, interval);
}
