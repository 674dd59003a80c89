#include "daemon/capture/samples/stack_ring.h"

#include <asm/perf_regs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "common/base/sysfs.h"

#define BIT(number) (UINT64_C(1) << (number))
#define WORD sizeof(uint64_t)
/* A record's size has 16 bits. This allows for a chain of a thousand frames. */
#define ROOM_BESIDES_STACK (8 * KIB)

/* A sample has them in the order of their numbers. */
#ifdef __aarch64__
#define REGISTERS (BIT(PERF_REG_ARM64_X29) | BIT(PERF_REG_ARM64_LR) | BIT(PERF_REG_ARM64_SP))
enum { FP, LR, SP, N_REGISTERS };
#else
#define REGISTERS (BIT(PERF_REG_X86_BP) | BIT(PERF_REG_X86_SP))
enum { FP, SP, N_REGISTERS, LR = N_REGISTERS };
#endif

/* A read-only mapping is what makes the ring overwrite itself. */
static bool map_ring(struct perf_event *event, size_t ring_size, GError **error)
{
	void *page = mmap(NULL, page_size() + ring_size, PROT_READ, MAP_SHARED, event->fd, 0);

	if (page == MAP_FAILED)
		return fail_errno(error,
				  "cannot lock memory for samples, which needs CAP_IPC_LOCK");
	event->page = page;
	event->mapped = page_size() + ring_size;
	return true;
}

bool stack_ring_open(struct stack_ring *ring, struct perf_event_attr attr, const char *filter,
		     int cpu, size_t ring_size, uint32_t stack_size, GError **error)
{
	attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU |
			   PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	attr.sample_regs_user = REGISTERS;
	attr.sample_stack_user = stack_size;
	attr.write_backward = attr.disabled = true;
	ring->max_record = stack_size + ROOM_BESIDES_STACK;
	if (!perf_event_open(&ring->event, &attr, -1, cpu, 0, error))
		return false;
	if (map_ring(&ring->event, ring_size, error) &&
	    (!filter || ioctl(ring->event.fd, PERF_EVENT_IOC_SET_FILTER, filter) == 0 ||
	     fail_errno(error, "the kernel refuses the filter '%s'", filter)) &&
	    (ioctl(ring->event.fd, PERF_EVENT_IOC_ENABLE, 0) == 0 ||
	     fail_errno(error, "cannot start sampling")))
		return true;
	perf_event_close(&ring->event);
	return false;
}

/* It counts down from 0. */
static uint64_t head_of(const struct stack_ring *ring)
{
	return __atomic_load_n(&ring->event.page->data_head, __ATOMIC_ACQUIRE);
}

/* How many bytes from @head on are still as they were. One record may be in the writing. */
static size_t intact_size(const struct stack_ring *ring, uint64_t head)
{
	size_t size = ring->event.page->data_size, spoilt;

	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	spoilt = head - head_of(ring) + ring->max_record;
	return MIN(-head, size - MIN(spoilt, size));
}

GByteArray *stack_ring_read(const struct stack_ring *ring, uint64_t *head, bool *ret_lost_some)
{
	const uint64_t newest = head_of(ring), unread = *head - newest;
	const size_t size = MIN(unread, intact_size(ring, newest));
	GByteArray *bytes = g_byte_array_set_size(g_byte_array_new(), (unsigned)size);

	if (size)
		copy_from_records(bytes->data, ring->event.page, newest, size);
	g_byte_array_set_size(bytes, (unsigned)MIN(size, intact_size(ring, newest)));
	*head = newest;
	*ret_lost_some = bytes->len < unread;
	return bytes;
}

uint64_t stack_ring_unread(const struct stack_ring *ring, uint64_t head)
{
	return head - head_of(ring);
}

/* Read the start of the next sample at or after *@offset from @head. */
static bool peek_sample(const struct stack_ring *ring, uint64_t head, size_t *offset,
			struct stack_record *ret_record)
{
	for (;; *offset += ret_record->header.size) {
		copy_from_records(ret_record, ring->event.page, head + *offset,
				  sizeof(*ret_record));
		if (!ret_record->header.size ||
		    *offset + ret_record->header.size > intact_size(ring, head))
			return false;
		if (ret_record->header.type == PERF_RECORD_SAMPLE)
			return true;
	}
}

GBytes *stack_ring_find(const struct stack_ring *ring, int tid, int64_t from_ns, int64_t until_ns)
{
	uint64_t head = head_of(ring);
	size_t found = 0, size = 0;
	struct stack_record record;
	g_autofree void *bytes = NULL;

	for (size_t at = 0; peek_sample(ring, head, &at, &record) && record.at_ns >= from_ns;
	     at += record.header.size)
		if (record.tid == tid && record.at_ns <= until_ns) {
			found = at;
			size = record.header.size;
		}
	if (!size)
		return NULL;
	bytes = g_malloc(size);
	copy_from_records(bytes, ring->event.page, head + found, size);
	return found + size <= intact_size(ring, head)
		       ? g_bytes_new_take(g_steal_pointer(&bytes), size)
		       : NULL;
}

unsigned kernel_max_frames(void)
{
	return (unsigned)sysfs_number(PERF_MAX_STACK_DEPTH,
				      "/proc/sys/kernel/perf_event_max_stack");
}

/* The words of a record that have not been read. */
struct words {
	const uint64_t *at, *end;
};

static struct words take(struct words *rest, uint64_t count)
{
	struct words taken = { rest->at, rest->at + MIN(count, (uint64_t)(rest->end - rest->at)) };

	rest->at = taken.end;
	return taken;
}

static uint64_t take_one(struct words *rest)
{
	return rest->at < rest->end ? *rest->at++ : 0;
}

static uint16_t store_frames(struct words chain, uint64_t wanted_context, GByteArray *to)
{
	uint64_t context = 0;
	uint16_t count = 0;

	for (; chain.at < chain.end; chain.at++)
		if (*chain.at >= (uint64_t)PERF_CONTEXT_MAX) {
			context = *chain.at;
		} else if (context == wanted_context) {
			g_byte_array_append(to, (const uint8_t *)chain.at, WORD);
			count++;
		}
	return count;
}

void stack_words_store(const void *words, size_t count, GByteArray *to)
{
	const unsigned place = to->len;
	uint64_t *stored;

	g_byte_array_append(to, words, (unsigned)(count * WORD));
	stored = (uint64_t *)(to->data + place);
	for (size_t i = 0; i < count; i++)
		stored[i] = address_or_zero(stored[i]);
}

void stack_record_store(const void *record, unsigned max_frames, GByteArray *to)
{
	const struct stack_record *start = record;
	struct words rest = { (const uint64_t *)(start + 1),
			      (const uint64_t *)record + start->header.size / WORD };
	struct words chain = take(&rest, take_one(&rest)), stack;
	struct stored_sample sample = { start->at_ns, start->pid, .tid = start->tid };
	uint64_t abi = take_one(&rest), registers[N_REGISTERS + 1] = { 0 };
	unsigned place = to->len;

	for (int i = 0; i < N_REGISTERS && abi != PERF_SAMPLE_REGS_ABI_NONE; i++)
		registers[i] = take_one(&rest);
	stack = take(&rest, take_one(&rest) / WORD);
	stack = take(&stack, abi == PERF_SAMPLE_REGS_ABI_64 ? take_one(&rest) / WORD : 0);
	if (abi == PERF_SAMPLE_REGS_ABI_64) {
		sample.sp = registers[SP];
		sample.fp = registers[FP];
		sample.lr = registers[LR];
	}
	g_byte_array_set_size(to, place + (unsigned)sizeof(sample));
	sample.kernel_frames = store_frames(chain, (uint64_t)PERF_CONTEXT_KERNEL, to);
	sample.user_frames = store_frames(chain, (uint64_t)PERF_CONTEXT_USER, to);
	sample.stack_words = (uint16_t)(stack.end - stack.at);
	stack_words_store(stack.at, sample.stack_words, to);
	if ((unsigned)sample.kernel_frames + sample.user_frames >= max_frames)
		sample.flags |= SAMPLE_CHAIN_FULL;
	memcpy(to->data + place, &sample, sizeof(sample));
}
