#include "daemon/worker/decode/unwind/taken_stacks.h"

#include <string.h>
#include <zstd.h>

#include "daemon/worker/decode/switches.h"
#include "daemon/worker/decode/unwind/fault_words.h"
#include "daemon/worker/decode/unwind/unwinder.h"

#define DAMAGED "the stacks are damaged"
#define WORD sizeof(uint64_t)
/* From a system call to the function of the C library that the program called. */
#define MAX_LIBRARY_FRAMES 6

enum {
	PID,
	TID,
	AT_NS,
	MISSING,
	ARRIVED_NS,
	LEFT_NS,
	STATE,
	CPU,
	IS_ARM,
	PC,
	REGISTERS,
	IS_CUT,
	SYSCALL,
	MUTEX_ADDRESS,
	IS_SURELY_MUTEX,
	OWNER_TID,
	SIGNAL,
	SIGNAL_CODE,
	IS_SENT_BY_SELF,
	FAULT_ADDRESS,
	FAULT_ACCESS,
};

/* A thread that was reaped as the daemon looked at it has no id. It then counts as unseen. */
#define THREADS_QUERY                                                                                \
	"SELECT pid, tid, at_ns, missing, arrived_ns, left_ns, state, cpu, machine = 'aarch64', pc," \
	" registers, is_cut, syscall, mutex_address, is_surely_mutex, owner_tid, signal,"            \
	" signal_code, is_sent_by_self, fault_address, fault_access FROM stack_threads"              \
	" WHERE tid != 0 ORDER BY tid"

struct taken_stacks {
	GPtrArray *all;
	GHashTable *by_tid;
};

struct stack_loading {
	const struct raw_input *input;
	struct taken_stacks *stacks;
	sqlite3_stmt *parts; /* in the order of tids */
	bool has_part;
	struct unwinder *unwinder;
	uint64_t *words;
};

static void taken_stack_free(void *data)
{
	struct taken_stack *stack = data;

	g_array_unref(stack->frames);
	g_free(stack->missing);
	g_free(stack->syscall);
	g_free(stack->fault);
	g_free(stack);
}

void taken_stacks_free(struct taken_stacks *stacks)
{
	if (!stacks)
		return;
	g_hash_table_unref(stacks->by_tid);
	g_ptr_array_unref(stacks->all);
	g_free(stacks);
}

static struct taken_stack *stack_of_tid(const struct taken_stacks *stacks, int tid)
{
	return g_hash_table_lookup(stacks->by_tid, GINT_TO_POINTER(tid));
}

static struct taken_stack *add_stack(const struct stack_loading *loading, int pid, int tid,
				     int64_t at_ns, const char *missing)
{
	struct taken_stack *stack = g_new(struct taken_stack, 1);

	*stack = (struct taken_stack){
		pid,
		tid,
		history_find_thread(loading->input->history, tid, at_ns, at_ns),
		at_ns,
		at_ns,
		.frames = g_array_new(false, false, sizeof(struct taken_frame)),
		.missing = g_strdup(missing),
		.cpu = -1,
		.owner_tid = -1,
	};
	g_ptr_array_add(loading->stacks->all, stack);
	g_hash_table_insert(loading->stacks->by_tid, GINT_TO_POINTER(tid), stack);
	return stack;
}

static bool read_parts(struct stack_loading *loading, int tid, GArray *parts, GError **error)
{
	sqlite3_stmt *row = loading->parts;
	size_t used = 0;

	for (; loading->has_part && sql_int(row, 0, -1) <= tid; loading->has_part = sql_next(row)) {
		const void *packed = sqlite3_column_blob(row, 2);
		const size_t size =
			ZSTD_decompress(loading->words + used, STACK_MAX_SIZE - used * WORD, packed,
					(size_t)sqlite3_column_bytes(row, 2));
		const struct stack_words part = { (uint64_t)sql_int64(row, 1, 0),
						  loading->words + used, size / WORD };

		if (ZSTD_isError(size))
			return fail(error, DAMAGED ": %s", ZSTD_getErrorName(size));
		if (sql_int(row, 0, -1) != tid || parts->len == STACK_MAX_PARTS)
			return fail(error, DAMAGED);
		g_array_append_val(parts, part);
		used += part.count;
	}
	return true;
}

/* A thread that began after the history was cut runs in its process's address space. */
static const struct history_thread *address_space_of(const struct stack_loading *loading,
						     const struct taken_stack *stack)
{
	if (stack->thread && stack->thread->pid == stack->pid)
		return stack->thread;
	return history_find_thread(loading->input->history, stack->pid, stack->at_ns, stack->at_ns);
}

static bool add_frames(struct stack_loading *loading, struct taken_stack *stack, sqlite3_stmt *row,
		       GError **error)
{
	g_autoptr(GArray) parts = g_array_new(false, false, sizeof(struct stack_words));
	g_autoptr(GArray) frames = g_array_new(false, false, sizeof(struct unwound_frame));
	struct whole_stack whole = { stack->at_ns, .registers.pc = (uint64_t)sql_int64(row, PC, 0),
				     .is_cut = sql_int(row, IS_CUT, 0),
				     .is_at_signal = stack->state == STACK_SIGNAL };
	const void *registers = sqlite3_column_blob(row, REGISTERS);

	if (sqlite3_column_bytes(row, REGISTERS) != sizeof(whole.registers.words))
		return fail(error, DAMAGED);
	memcpy(whole.registers.words, registers, sizeof(whole.registers.words));
	if (!read_parts(loading, stack->tid, parts, error))
		return false;
	whole.parts = (const void *)parts->data;
	whole.n_parts = parts->len;
	if (!loading->unwinder)
		loading->unwinder = unwinder_new(loading->input, sql_int(row, IS_ARM, 0));
	stack->cut =
		unwind_whole(loading->unwinder, &whole, address_space_of(loading, stack), frames);
	for (unsigned i = 0; i < frames->len; i++) {
		const struct unwound_frame *frame = &g_array_index(frames, struct unwound_frame, i);
		const struct taken_frame taken = { frame->address,   frame->is_exact,
						   frame->is_signal, frame->is_guess,
						   frame->function,  frame->offset };

		g_array_append_val(stack->frames, taken);
	}
	return true;
}

/* The kernel told when it last got a CPU. The switch that ended that turn may be on record. */
static int64_t still_since(const struct switches *switches, const struct taken_stack *stack,
			   int64_t arrived_ns, int64_t left_ns)
{
	size_t count = 0;
	const struct turn *turns =
		switches_turns_of(switches, stack->tid, arrived_ns, stack->at_ns, &count);
	const struct turn *last = count ? &turns[count - 1] : NULL;

	if (last && last->until_ns < stack->at_ns &&
	    switches_cover(switches, last->cpu, last->until_ns, last->until_ns + 1))
		return last->until_ns;
	return MIN(left_ns, stack->at_ns);
}

static bool locks_a_mutex(const struct function *function)
{
	const char *name = function->symbol ? strstr(function->symbol, "pthread_mutex_") : NULL;

	return name && strstr(name, "lock") && !strstr(name, "unlock");
}

static bool is_in_mutex_lock(const struct taken_stack *stack)
{
	const struct taken_frame *frames = (const void *)stack->frames->data;

	for (unsigned i = 0; i < MIN(stack->frames->len, MAX_LIBRARY_FRAMES); i++) {
		if (frames[i].is_signal || frames[i].function->image != frames[0].function->image)
			break;
		if (locks_a_mutex(frames[i].function))
			return true;
	}
	return false;
}

static void read_signal(struct taken_stack *stack, sqlite3_stmt *row)
{
	const struct signal_cause cause = {
		sql_int(row, SIGNAL, 0),
		sql_int(row, SIGNAL_CODE, 0),
		(unsigned)sql_int(row, FAULT_ACCESS, 0) % N_FAULT_ACCESSES,
		sql_int(row, IS_SENT_BY_SELF, 0),
	};

	stack->signal = cause.signal;
	if (sqlite3_column_type(row, SIGNAL_CODE) == SQLITE_NULL)
		return;
	stack->fault = fault_in_words(cause);
	stack->is_at_fault = fault_is_at_pc(cause, sql_int(row, IS_ARM, 0));
	stack->has_fault_address = sqlite3_column_type(row, FAULT_ADDRESS) != SQLITE_NULL;
	stack->fault_address = (uint64_t)sql_int64(row, FAULT_ADDRESS, 0);
}

static bool load_thread(struct stack_loading *loading, sqlite3_stmt *row, GError **error)
{
	const int tid = sql_int(row, TID, 0), state = sql_int(row, STATE, 0);
	const int64_t at_ns = sql_int64(row, AT_NS, -1), arrived_ns = sql_int64(row, ARRIVED_NS, 0);
	struct taken_stack *stack;

	if (tid <= 0 || stack_of_tid(loading->stacks, tid) || at_ns < 0 || at_ns == TIME_MAX ||
	    state < 0 || state >= N_STACK_STATES)
		return fail(error, DAMAGED);
	stack = add_stack(loading, sql_int(row, PID, -1), tid, at_ns, sql_text(row, MISSING, NULL));
	if (stack->missing)
		return true;
	stack->state = (enum stack_state)state;
	stack->cpu = sql_int(row, CPU, -1);
	stack->syscall = g_strdup(sql_text(row, SYSCALL, NULL));
	if (arrived_ns > 0 && arrived_ns < at_ns)
		stack->since_ns = still_since(loading->input->switches, stack, arrived_ns,
					      MAX(sql_int64(row, LEFT_NS, at_ns), arrived_ns));
	read_signal(stack, row);
	if (!add_frames(loading, stack, row, error))
		return false;
	if (sql_int(row, IS_SURELY_MUTEX, 0) || is_in_mutex_lock(stack)) {
		stack->mutex_address = (uint64_t)sql_int64(row, MUTEX_ADDRESS, 0);
		stack->owner_tid = sql_int(row, OWNER_TID, -1);
	}
	return true;
}

/* The threads that lived at the event, and of which the daemon saw nothing. */
static void add_unseen(const struct stack_loading *loading, sqlite3_stmt *order)
{
	const struct history *history = loading->input->history;
	const int tid = sql_int(order, 1, -1), id = sql_int(order, 0, -1);
	const int64_t event_ns = sql_int64(order, 2, 0);
	const char *why = sql_text(order, 4, MISSING_ENDED);
	const struct history_thread *named = history_find_thread(history, id, event_ns, event_ns);
	const int pid = named ? named->pid : id;
	g_autoptr(GPtrArray) threads = history_threads_of(history, pid, event_ns);

	if (tid > 0 && !stack_of_tid(loading->stacks, tid))
		add_stack(loading, pid, tid, event_ns, why);
	for (unsigned i = 0; !sql_int(order, 3, 0) && i < threads->len; i++) {
		const struct history_thread *thread = threads->pdata[i];

		if (!stack_of_tid(loading->stacks, thread->tid))
			add_stack(loading, pid, thread->tid, event_ns, why);
	}
	if (tid > 0)
		stack_of_tid(loading->stacks, tid)->is_of_trigger = true;
}

static bool load(struct stack_loading *loading, GError **error)
{
	sqlite3 *raw = loading->input->raw;
	g_autoptr(sqlite3_stmt) threads = sql_query(raw, error, THREADS_QUERY, "");
	g_autoptr(sqlite3_stmt) parts =
		threads ? sql_query(
				  raw, error,
				  "SELECT tid, address, words FROM stack_words WHERE tid != 0 ORDER BY tid, rowid",
				  "")
			: NULL;
	g_autoptr(sqlite3_stmt) orders =
		parts ? sql_query(raw, error,
				  "SELECT pid, tid, event_ns, is_alone, missing FROM stack_orders"
				  " WHERE event_ns >= 0",
				  "")
		      : NULL;

	if (!orders)
		return false;
	loading->parts = parts;
	loading->has_part = sql_next(parts);
	while (sql_next(threads))
		if (!load_thread(loading, threads, error))
			return false;
	while (sql_next(orders))
		add_unseen(loading, orders);
	return sql_done(threads, error) && sql_done(parts, error) && sql_done(orders, error);
}

struct taken_stacks *taken_stacks_load(const struct raw_input *input, GError **error)
{
	struct taken_stacks *stacks = g_new(struct taken_stacks, 1);
	g_autofree uint64_t *words = g_malloc(STACK_MAX_SIZE);
	struct stack_loading loading = { input, stacks, .words = words };

	stacks->all = g_ptr_array_new_with_free_func(taken_stack_free);
	stacks->by_tid = g_hash_table_new(NULL, NULL);
	if (!load(&loading, error))
		g_clear_pointer(&stacks, taken_stacks_free);
	g_clear_pointer(&loading.unwinder, unwinder_free);
	return stacks;
}

const GPtrArray *taken_stacks_all(const struct taken_stacks *stacks)
{
	return stacks->all;
}

struct taken_stack *taken_stacks_find(const struct taken_stacks *stacks, int tid,
				      const struct history_thread *thread)
{
	struct taken_stack *stack = stack_of_tid(stacks, tid);

	return stack && stack->frames->len && (!thread || stack->thread == thread) ? stack : NULL;
}
