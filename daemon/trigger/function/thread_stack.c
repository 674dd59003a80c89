#include "daemon/trigger/function/thread_stack.h"

#include <asm/perf_regs.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "common/perf/perf_event.h"
#include "daemon/runtime/proc.h"
#include "daemon/runtime/thread.h"

#define COPY_SIZE (16 * KIB)
#define SAMPLE_AFTER_NS (20 * NS_PER_US)
/* How often to see whether a thread that has given no sample has gone to sleep. */
#define SLEEP_CHECK_MS 1
#define MAX_GUARD_SIZE MIB

#define REGISTER(name) (UINT64_C(1) << PERF_REG_##name)
#ifdef __aarch64__
#define REGISTERS \
	(REGISTER(ARM64_X29) | REGISTER(ARM64_LR) | REGISTER(ARM64_SP) | REGISTER(ARM64_PC))
#else
#define REGISTERS (REGISTER(X86_BP) | REGISTER(X86_SP) | REGISTER(X86_IP))
#endif

struct stack_sample {
	struct perf_event_header header;
	uint64_t abi, fp;
#ifdef __aarch64__
	uint64_t lr;
#endif
	uint64_t sp, pc, room;
	uint8_t bytes[COPY_SIZE];
	uint64_t size;
};

enum activity { ASLEEP, RUNNABLE, ENDED, HIDDEN };

/* "running", or a line that ends with the stack pointer and the program counter. */
static enum activity read_activity(int tid, uint64_t *ret_sp, uint64_t *ret_pc)
{
	g_autofree char *text = proc_read(tid, "syscall");
	g_auto(GStrv) words = g_strsplit(text ?: "", " ", -1);
	const unsigned count = g_strv_length(words);

	if (!text)
		return sysfs_exists("/proc/%d/stat", tid) ? HIDDEN : ENDED;
	if (count < 3)
		return RUNNABLE;
	*ret_sp = g_ascii_strtoull(words[count - 2], NULL, 16);
	*ret_pc = g_ascii_strtoull(words[count - 1], NULL, 16);
	return *ret_sp ? ASLEEP : ENDED;
}

struct thread_stack *thread_stack_open(int pid, int tid)
{
	g_autofree char *name = g_strdup_printf("task/%d/mem", tid);
	const struct thread_stack stack = { tid, .memory = proc_open(pid, name, O_RDONLY) };

	if (stack.memory >= 0)
		return g_memdup2(&stack, sizeof(stack));
	if (errno == ENOENT && pid > 0)
		errno = ESRCH;
	return NULL;
}

void thread_stack_free(struct thread_stack *stack)
{
	close_fd(&stack->memory);
	g_clear_pointer(&stack->copy, g_byte_array_unref);
	g_free(stack);
}

static size_t read_memory(const struct thread_stack *stack, uint64_t address, void *to, size_t size)
{
	const ssize_t done = pread(stack->memory, to, size, (off_t)address);

	return (size_t)MAX(done, 0);
}

/* Fails if it has moved meanwhile. */
static bool copy_sleeper(struct thread_stack *stack)
{
	uint64_t sp = 0, pc = 0;

	g_byte_array_set_size(stack->copy, COPY_SIZE);
	g_byte_array_set_size(
		stack->copy, (unsigned)read_memory(stack, stack->sp, stack->copy->data, COPY_SIZE));
	return read_activity(stack->tid, &sp, &pc) == ASLEEP && sp == stack->sp && pc == stack->pc;
}

static bool request_sample(struct perf_event *event, int tid)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_TASK_CLOCK,
		.sample_period = SAMPLE_AFTER_NS,
		.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
		.sample_regs_user = REGISTERS,
		.sample_stack_user = COPY_SIZE,
		.wakeup_events = 1,
		.disabled = 1,
	};

	return perf_event_open(event, &attr, tid, -1, 2 * COPY_SIZE, NULL) &&
	       ioctl(event->fd, PERF_EVENT_IOC_REFRESH, 1) == 0;
}

/* The first record is at the start of the ring. */
static bool take_sample(struct thread_stack *stack, const struct perf_event *event)
{
	const struct stack_sample *sample =
		(const void *)((const char *)event->page + event->page->data_offset);

	poll(&(struct pollfd){ event->fd, POLLIN, 0 }, 1, SLEEP_CHECK_MS);
	if (!__atomic_load_n(&event->page->data_head, __ATOMIC_ACQUIRE) ||
	    sample->header.type != PERF_RECORD_SAMPLE || sample->header.size != sizeof(*sample))
		return false;
	stack->was_running = true;
	stack->sp = sample->sp;
	stack->pc = sample->pc;
	stack->fp = sample->fp;
#ifdef __aarch64__
	stack->lr = sample->lr;
#endif
	g_byte_array_set_size(stack->copy, 0);
	g_byte_array_append(stack->copy, sample->bytes, (unsigned)MIN(sample->size, COPY_SIZE));
	return true;
}

/* Returns 0 or an errno, which is ETIMEDOUT if it is worth another try. */
static int try_to_locate(struct thread_stack *stack, struct perf_event *event)
{
	const enum activity activity = read_activity(stack->tid, &stack->sp, &stack->pc);

	if (activity == ENDED)
		return ESRCH;
	if (activity == ASLEEP && copy_sleeper(stack))
		return 0;
	if (event->fd < 0 && !request_sample(event, stack->tid))
		return errno;
	return take_sample(stack, event) ? 0 : ETIMEDOUT;
}

bool thread_stack_locate(struct thread_stack *stack, int64_t deadline)
{
	struct perf_event event = { .fd = -1 };
	int failure;

	stack->copy = g_byte_array_new();
	do
		failure = try_to_locate(stack, &event);
	while (failure == ETIMEDOUT && now_ns() < deadline);
	perf_event_close(&event);
	if (failure)
		g_clear_pointer(&stack->copy, g_byte_array_unref);
	errno = failure;
	return !failure;
}

size_t thread_stack_read(const struct thread_stack *stack, uint64_t address, void *to, size_t size)
{
	size_t copied = 0;

	if (stack->copy && address - stack->sp < stack->copy->len) {
		copied = MIN(size, stack->copy->len - (address - stack->sp));
		memcpy(to, stack->copy->data + (address - stack->sp), copied);
	}
	return copied == size ? size
			      : copied + read_memory(stack, address + copied, (char *)to + copied,
						     size - copied);
}

uint64_t thread_stack_word(const struct thread_stack *stack, uint64_t address)
{
	uint64_t word;

	return thread_stack_read(stack, address, &word, sizeof(word)) == sizeof(word) ? word : 0;
}

/* Take a line off @text, which is that of `maps`. Returns what follows its range, or NULL. */
static const char *next_mapping(char **text, struct address_range *ret_range)
{
	char *line = strsep(text, "\n");

	if (!line || !*line)
		return NULL;
	ret_range->start = g_ascii_strtoull(line, &line, 16);
	ret_range->end = g_ascii_strtoull(line + (*line == '-'), &line, 16);
	return line;
}

GArray *thread_stack_code(const struct thread_stack *stack)
{
	GArray *code = g_array_new(false, false, sizeof(struct address_range));
	g_autofree char *text = proc_read(stack->tid, "maps");
	char *unread = text;
	struct address_range range;

	for (const char *rest; (rest = next_mapping(&unread, &range));)
		if (g_str_has_prefix(rest, " r-x") || g_str_has_prefix(rest, " rwx"))
			g_array_append_val(code, range);
	return code;
}

/* Any but the first thread's is known by the guard pages below it. */
bool thread_stack_holds(const struct thread_stack *stack, uint64_t address)
{
	g_autofree char *text = proc_read(stack->tid, "maps");
	char *unread = text;
	struct address_range range;
	uint64_t guard_end = 0;

	for (const char *rest; (rest = next_mapping(&unread, &range));) {
		const bool is_guard =
			g_str_has_prefix(rest, " ---") && range.end - range.start <= MAX_GUARD_SIZE;

		if (stack->sp >= range.start && stack->sp < range.end)
			return address >= range.start && address < range.end &&
			       (range.start == guard_end || g_str_has_suffix(rest, " [stack]"));
		guard_end = is_guard ? range.end : 0;
	}
	return false;
}
