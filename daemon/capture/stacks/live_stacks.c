#include "daemon/capture/stacks/live_stacks.h"

#include <poll.h>
#include <string.h>
#include <sys/syscall.h>

#include "common/base/sysfs.h"
#include "daemon/capture/stacks/census.h"
#include "daemon/capture/stacks/process_memory.h"
#include "daemon/capture/stacks/running_stack.h"
#include "daemon/runtime/thread.h"

#define WORD sizeof(uint64_t)
#define MAX_SAMPLERS 256
/* How often to see whether a thread that has given no sample has gone to sleep. */
#define SLEEP_CHECK_MS 1
/* Memory that is held back for each thread that is still to be copied. */
#define LEAST_SHARE (4 * KIB)
/* After so many rounds in which it woke, a thread is not worth hurrying for. */
#define HURRIED_ROUNDS 3

#define MISSING_TOO_MANY "its process has more than " G_STRINGIFY(MAX_STACK_THREADS) " threads"

struct pursuit {
	struct thread_look look;      /* the latest */
	struct stack_copy *unchecked; /* made after that look, or NULL */
	struct perf_event sampler;
	bool is_listed; /* in this round */
	const char *failure;
};

struct live_taking {
	int pid, first_tid;
	GHashTable *stacks;
	GHashTable *pursuits; /* by tid: the threads that are not yet in `stacks` */
	unsigned round, samplers, copies;
	int memory;
	GArray *mappings; /* read at the first need */
	uint8_t *buffer;
};

static void pursuit_free(void *data)
{
	struct pursuit *pursuit = data;

	stack_copy_free(pursuit->unchecked);
	perf_event_close(&pursuit->sampler);
	g_free(pursuit);
}

/* Beyond its own mapping there may be a device, which a read would disturb. */
static uint64_t end_of_mapping(struct live_taking *taking, int tid, uint64_t address)
{
	const struct mapped_range *range;

	taking->mappings = taking->mappings ?: process_mappings(tid);
	range = mapped_range_at(taking->mappings, address);
	return range ? range->end : address;
}

static size_t share_of_memory(const struct live_taking *taking, const struct stack_copy *copy)
{
	const size_t room = stack_copies_room();
	const size_t others = copy->look.facts.tid == taking->first_tid
				      ? 0
				      : LEAST_SHARE * g_hash_table_size(taking->pursuits);

	return MIN(STACK_MAX_SIZE - copy->size, MAX(room - MIN(room, others), LEAST_SHARE));
}

static void copy_range(struct live_taking *taking, struct stack_copy *copy, uint64_t sp,
		       uint64_t top)
{
	const uint64_t from = sp - sp % WORD;
	const size_t share = share_of_memory(taking, copy);

	if (top - from > STACK_MAX_SIZE)
		top = end_of_mapping(taking, copy->look.facts.tid, from);
	if (top - from > share)
		copy->look.facts.flags |= LOOK_CUT;
	stack_copy_add(
		copy, from, taking->buffer,
		process_memory_read(taking->memory, from, taking->buffer, MIN(top - from, share)));
}

/* On a handler's stack, the kernel has saved the stack pointer that the signal interrupted. */
static uint64_t lowest_pointer_below(const struct stack_copy *copy, uint64_t top)
{
	uint64_t lowest = top, word;

	for (uint64_t at = look_frame(&copy->look).sp;
	     stack_copy_read(copy, at, &word, WORD) == WORD; at += WORD)
		if (word < lowest && top - word < STACK_MAX_SIZE - copy->size)
			lowest = word;
	return lowest;
}

static struct stack_copy *copy_still_thread(struct live_taking *taking,
					    const struct thread_look *look)
{
	struct stack_copy *copy = stack_copy_new(look);
	struct look_facts *facts = &copy->look.facts;

	if (taking->memory < 0)
		taking->memory = process_memory_open(taking->pid, facts->tid);
	copy_range(taking, copy, look_frame(look).sp, facts->handler_stack_top ?: facts->stack_top);
	if (facts->handler_stack_top)
		copy_range(taking, copy, lowest_pointer_below(copy, facts->stack_top),
			   facts->stack_top);
	if (facts->syscall == SYS_futex)
		process_memory_read(taking->memory, facts->first_argument, &facts->mutex,
				    sizeof(facts->mutex));
	taking->copies++;
	return copy;
}

static bool finish(struct live_taking *taking, struct pursuit *pursuit, struct stack_copy *copy)
{
	if (!copy)
		return false;
	taking->samplers -= pursuit->sampler.fd >= 0;
	stack_table_put(taking->stacks, copy);
	g_hash_table_remove(taking->pursuits, GINT_TO_POINTER(pursuit->look.facts.tid));
	return true;
}

static struct stack_copy *take_sample(const struct pursuit *pursuit)
{
	return pursuit->sampler.fd < 0 ? NULL
				       : running_stack_take(&pursuit->sampler, &pursuit->look);
}

static void request_sample(struct live_taking *taking, struct pursuit *pursuit)
{
	if (pursuit->sampler.fd >= 0 || taking->samplers == MAX_SAMPLERS)
		return;
	if (running_stack_request(&pursuit->sampler, pursuit->look.facts.tid))
		taking->samplers++;
	else
		pursuit->failure = "it was running, and the kernel refused to sample it";
}

/* A sampled stack is the shorter, so a copy that turns out to be sound is preferred. */
static void review(struct live_taking *taking, struct pursuit *pursuit,
		   const struct thread_look *look)
{
	AUTO(stack_copy) struct stack_copy *copy = g_steal_pointer(&pursuit->unchecked);
	const bool is_sound = copy && looks_agree(&pursuit->look, look);

	if (finish(taking, pursuit,
		   is_sound && copy->size ? g_steal_pointer(&copy) : take_sample(pursuit)))
		return;
	pursuit->look = *look;
	pursuit->is_listed = true;
	if (look_obstacle(look))
		finish(taking, pursuit, stack_copy_new(look));
	else if (is_sound)
		finish(taking, pursuit,
		       stack_copy_new_missing(look, "its stack could not be read"));
	else if (copy || look->facts.flags & LOOK_ON_CPU)
		request_sample(taking, pursuit);
}

static struct pursuit *pursuit_of(const struct live_taking *taking, int tid)
{
	return g_hash_table_lookup(taking->pursuits, GINT_TO_POINTER(tid));
}

static void begin_pursuit(struct live_taking *taking, const struct thread_look *look)
{
	const struct pursuit pursuit = { *look, .sampler.fd = -1,
					 .failure = "it neither stayed still nor gave a sample" };
	const int tid = look->facts.tid;

	if (stack_table_find(taking->stacks, tid))
		return;
	if (g_hash_table_size(taking->pursuits) >= MAX_STACK_THREADS && tid != taking->first_tid)
		stack_table_put(taking->stacks, stack_copy_new_missing(look, MISSING_TOO_MANY));
	else
		g_hash_table_insert(taking->pursuits, GINT_TO_POINTER(tid),
				    g_memdup2(&pursuit, sizeof(pursuit)));
}

static void advance(struct live_taking *taking, struct pursuit *pursuit)
{
	const struct look_facts *facts = &pursuit->look.facts;

	if (pursuit->is_listed && !(facts->flags & LOOK_ON_CPU))
		pursuit->unchecked = copy_still_thread(taking, &pursuit->look);
	if (pursuit->is_listed)
		pursuit->is_listed = false;
	else if (!finish(taking, pursuit, take_sample(pursuit)) &&
		 !sysfs_exists("/proc/%d/task/%d", facts->pid, facts->tid))
		finish(taking, pursuit, stack_copy_new_missing(&pursuit->look, MISSING_ENDED));
}

static void await_sample(const struct live_taking *taking)
{
	struct pollfd samplers[MAX_SAMPLERS];
	GHashTableIter each;
	nfds_t count = 0;
	void *pursuit;

	g_hash_table_iter_init(&each, taking->pursuits);
	while (g_hash_table_iter_next(&each, NULL, &pursuit))
		if (((struct pursuit *)pursuit)->sampler.fd >= 0)
			samplers[count++] =
				(struct pollfd){ ((struct pursuit *)pursuit)->sampler.fd, POLLIN,
						 0 };
	poll(samplers, count, SLEEP_CHECK_MS);
}

/* Threads that begin after the first round are left out. */
static void take_round(struct live_taking *taking, int only_tid)
{
	g_autoptr(GArray) looks = census_take(taking->pid, only_tid);
	g_autoptr(GList) pursuits = NULL;

	for (unsigned i = 0; !taking->round && i < looks->len; i++)
		begin_pursuit(taking, &g_array_index(looks, struct thread_look, i));
	for (unsigned i = 0; i < looks->len; i++) {
		const struct thread_look *look = &g_array_index(looks, struct thread_look, i);

		if (pursuit_of(taking, look->facts.tid))
			review(taking, pursuit_of(taking, look->facts.tid), look);
	}
	taking->copies = 0;
	pursuits = g_hash_table_get_values(taking->pursuits);
	for (const GList *each = pursuits; each; each = each->next)
		advance(taking, each->data);
	if (pursuits && (!taking->copies || taking->round >= HURRIED_ROUNDS))
		await_sample(taking);
	taking->round++;
}

static void give_up(UNUSED void *tid, void *data, void *stacks)
{
	const struct pursuit *pursuit = data;

	stack_table_put(stacks,
			take_sample(pursuit)
				?: stack_copy_new_missing(&pursuit->look, pursuit->failure));
}

/* However slow the machine, a copy is checked before time runs out. */
static void pursue(struct live_taking *taking, int only_tid)
{
	const int64_t deadline = now_ns() + LIVE_PATIENCE_NS;

	taking->round = taking->samplers = 0;
	do
		take_round(taking, only_tid);
	while (g_hash_table_size(taking->pursuits) &&
	       (taking->round <= HURRIED_ROUNDS || now_ns() < deadline));
	g_hash_table_foreach(taking->pursuits, give_up, taking->stacks);
	g_hash_table_remove_all(taking->pursuits);
}

void live_stacks_take(int pid, int first_tid, bool is_alone, GHashTable *stacks)
{
	g_autoptr(GHashTable) pursuits = g_hash_table_new_full(NULL, NULL, NULL, pursuit_free);
	g_autofree uint8_t *buffer = g_malloc(STACK_MAX_SIZE);
	struct live_taking taking = { pid,	first_tid,    stacks,
				      pursuits, .memory = -1, .buffer = buffer };

	if (first_tid > 0 && !stack_table_find(stacks, first_tid))
		pursue(&taking, first_tid);
	if (!is_alone)
		pursue(&taking, 0);
	close_fd(&taking.memory);
	g_clear_pointer(&taking.mappings, g_array_unref);
}
