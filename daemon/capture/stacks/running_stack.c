#include "daemon/capture/stacks/running_stack.h"

#include <sys/ioctl.h>
#include <time.h>

/* A record's size has 16 bits. */
#define COPY_SIZE (63 * KIB)
#define RING_SIZE (64 * KIB)
#define SAMPLE_AFTER_NS (20 * NS_PER_US)

struct running_sample {
	struct perf_event_header header;
	int64_t at_ns;
	uint64_t abi, registers[N_SAMPLED_REGISTERS], room;
	uint8_t bytes[COPY_SIZE];
	uint64_t size;
};

bool running_stack_request(struct perf_event *event, int tid)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_TASK_CLOCK,
		.sample_period = SAMPLE_AFTER_NS,
		.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
		.sample_regs_user = SAMPLED_REGISTERS,
		.sample_stack_user = COPY_SIZE,
		.wakeup_events = 1,
		.disabled = 1,
		.use_clockid = 1,
		.clockid = CLOCK_MONOTONIC,
	};

	if (perf_event_open(event, &attr, tid, -1, RING_SIZE, NULL) &&
	    ioctl(event->fd, PERF_EVENT_IOC_REFRESH, 1) == 0)
		return true;
	perf_event_close(event);
	return false;
}

/* The ring never wraps. Where the kernel allows one sample a tick, a notice of that comes first. */
static const struct running_sample *find_sample(const struct perf_event *event)
{
	const char *data = (const char *)event->page + event->page->data_offset;
	const uint64_t head = __atomic_load_n(&event->page->data_head, __ATOMIC_ACQUIRE);

	for (uint64_t at = 0; at + sizeof(struct running_sample) <= head;) {
		const struct perf_event_header *header = (const void *)(data + at);

		if (header->type == PERF_RECORD_SAMPLE)
			return header->size == sizeof(struct running_sample) ? (const void *)header
									     : NULL;
		at += header->size;
	}
	return NULL;
}

struct stack_copy *running_stack_take(const struct perf_event *event,
				      const struct thread_look *earlier)
{
	const struct running_sample *sample = find_sample(event);
	struct thread_look look = { earlier->facts, { 0 } };
	struct stack_copy *copy;

	if (!sample)
		return NULL;
	look.facts.at_ns = sample->at_ns;
	look.facts.flags = LOOK_ON_CPU | (sample->size == COPY_SIZE ? LOOK_CUT : 0);
	look.facts.syscall = -1;
	look_set_sampled(&look, sample->registers);
	if (sample->abi == PERF_SAMPLE_REGS_ABI_32)
		return stack_copy_new_missing(&look, MISSING_32_BIT);
	copy = stack_copy_new(&look);
	stack_copy_add(copy, look_frame(&look).sp, sample->bytes, MIN(sample->size, COPY_SIZE));
	return copy;
}
