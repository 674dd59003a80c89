#include "daemon/capture/waits/wait_log.h"

#include <seccomp.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "common/perf/wait_format.h"
#include "daemon/capture/samples/stack_ring.h"
#include "daemon/capture/waits/sleep_probe.h"

#define WORD sizeof(uint64_t)
#define READ_PERIOD_NS NS_PER_S
/* With the size of the ring, this bounds the time that a flood of waits takes from a CPU. */
#define SHORTEST_REST_NS (50 * NS_PER_MS)
/* Of the memory. The rest is the probe's. */
#define LOGS_SHARE 4
#define MAX_SYSTEM_CALLS 1024

struct wait_tier {
	struct chunk_log log;
	GByteArray *unpacked;
	int64_t unpacked_from_ns, unpacked_until_ns; /* of the first and the last wait's end */
};

struct wait_log {
	struct capture_setup setup;
	struct sleep_probe *probe;
	struct watch filling;
	struct timer timer;
	bool attached;
	int64_t attached_ns, read_ns;
	int64_t offset_ns; /* from now_ns() to the clock of ID.raw, as of the last reading */
	struct wait_tier tiers[N_WAIT_TIERS];
	struct wait_tier *sleeping; /* while they are read: the tiers of those that go on */
	char *system_calls[MAX_SYSTEM_CALLS];

	/* For other threads to read. */
	_Atomic(const char *) problem;
	_Atomic int64_t reach_ns;
	_Atomic size_t size;
};

static const char *system_call_name(struct wait_log *log, int number)
{
	if (number < 0 || number >= MAX_SYSTEM_CALLS)
		return "";
	if (!log->system_calls[number])
		log->system_calls[number] =
			seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
	return log->system_calls[number] ?: "";
}

static void store_wait(struct wait_log *log, const struct sleep_record *record, int64_t until_ns,
		       GByteArray *to)
{
	const struct sleep_stack *stack = &record->stack;
	struct stored_wait wait = {
		.from_ns = record->sleeper.from_ns + log->offset_ns,
		.waker_tid = record->waker_tid,
		.has_ended = record->until_ns != 0,
		.sample = { until_ns + log->offset_ns, record->sleeper.pid, record->sleeper.tid,
			    .kernel_frames = (uint16_t)MIN(record->kernel_frames_size / WORD,
							   SLEEP_KERNEL_FRAMES) },
	};

	g_strlcpy(wait.system_call, system_call_name(log, record->sleeper.system_call),
		  sizeof(wait.system_call));
	if (stack->from_ns == record->sleeper.from_ns) {
		wait.sample.user_frames =
			(uint16_t)MIN(stack->frames_size / WORD, SLEEP_USER_FRAMES);
		wait.sample.stack_words =
			(uint16_t)(MIN(stack->words_size, SLEEP_STACK_SIZE) / WORD);
		wait.sample.flags = stack->is_brief || wait.sample.user_frames == SLEEP_USER_FRAMES
					    ? SAMPLE_CHAIN_FULL
					    : 0;
		wait.sample.sp = stack->sp;
		wait.sample.fp = stack->fp;
		wait.sample.lr = stack->lr;
	}
	g_byte_array_append(to, (const uint8_t *)&wait, sizeof(wait));
	g_byte_array_append(to, (const uint8_t *)record->kernel_frames,
			    (unsigned)(wait.sample.kernel_frames * WORD));
	g_byte_array_append(to, (const uint8_t *)stack->frames,
			    (unsigned)(wait.sample.user_frames * WORD));
	stack_words_store(stack->words, wait.sample.stack_words, to);
}

static void pack(struct wait_tier *tier)
{
	if (!tier->unpacked)
		return;
	chunk_log_add(&tier->log,
		      &(struct packed_chunk){ .from_ns = tier->unpacked_from_ns,
					      .until_ns = tier->unpacked_until_ns },
		      tier->unpacked);
	g_clear_pointer(&tier->unpacked, g_byte_array_unref);
}

static void take_sleep(void *context, const struct sleep_record *record)
{
	struct wait_log *log = context;
	const int64_t until_ns = record->until_ns ?: log->read_ns;
	struct wait_tier *tiers = record->until_ns ? log->tiers : log->sleeping;
	struct wait_tier *tier = &tiers[wait_tier(until_ns - record->sleeper.from_ns)];

	if (tier->unpacked && tier->unpacked->len + sizeof(struct stored_wait) + sizeof(*record) >
				      MIN(RAW_CHUNK_SIZE, tier->log.max_size / 2))
		pack(tier);
	if (!tier->unpacked) {
		tier->unpacked = g_byte_array_new();
		tier->unpacked_from_ns = until_ns + log->offset_ns;
	}
	tier->unpacked_until_ns = MAX(tier->unpacked_until_ns, until_ns + log->offset_ns);
	store_wait(log, record, until_ns, tier->unpacked);
}

static int64_t complete_since(const struct wait_log *log, unsigned tier,
			      const struct sleep_losses *losses)
{
	const int64_t lost_ns = MAX(losses->no_room_ns[tier], losses->too_many_threads_ns);
	const int64_t from_ns = MAX(MAX(log->attached_ns, lost_ns), log->read_ns - RECENT_NS);

	return MAX(from_ns + log->offset_ns, log->tiers[tier].log.dropped_until_ns);
}

static void read_clocks(struct wait_log *log)
{
	log->read_ns = now_ns();
	log->offset_ns = log->setup.now(log->setup.clock) - log->read_ns;
}

static void read_ended(struct wait_log *log)
{
	const int64_t now = log->read_ns + log->offset_ns;
	struct sleep_losses losses;
	int64_t reach_ns = TIME_MIN;
	size_t size = 0;

	sleep_probe_read_ended(log->probe);
	losses = sleep_probe_losses(log->probe);
	for (unsigned i = 0; i < N_WAIT_TIERS; i++) {
		if (now - log->tiers[i].unpacked_from_ns >= LONGEST_CHUNK_NS)
			pack(&log->tiers[i]);
		chunk_log_expire(&log->tiers[i].log, now);
		reach_ns = MAX(reach_ns, complete_since(log, i, &losses));
		size += log->tiers[i].log.size;
	}
	log->reach_ns = reach_ns;
	log->size = size;
	timer_set(&log->timer, log->read_ns + READ_PERIOD_NS);
}

static void reading_is_due(void *log)
{
	read_clocks(log);
	read_ended(log);
}

static void ring_is_filling(void *context, UNUSED uint32_t events)
{
	struct wait_log *log = context;

	if (log->attached)
		timer_set(&log->timer, log->read_ns + SHORTEST_REST_NS);
}

struct sharing_job {
	struct wait_log *log;
	GArray *shared;
};

/* The sleepers come first: one that wakes meanwhile is then found twice, rather than never. */
static void share(void *context)
{
	const struct sharing_job *job = context;
	struct wait_log *log = job->log;
	struct wait_tier sleeping[N_WAIT_TIERS] = { 0 };
	struct sleep_losses losses;

	if (!log->attached)
		return;
	for (unsigned i = 0; i < N_WAIT_TIERS; i++)
		sleeping[i].log.max_size = SIZE_MAX;
	log->sleeping = sleeping;
	read_clocks(log);
	sleep_probe_read_sleeping(log->probe, log->read_ns - SHORTEST_WAIT_NS);
	log->sleeping = NULL;
	read_ended(log);
	losses = sleep_probe_losses(log->probe);
	for (unsigned i = 0; i < N_WAIT_TIERS; i++) {
		struct tier_waits waits = { tier_shortest_ns(i), .chunks = NULL };

		pack(&log->tiers[i]);
		pack(&sleeping[i]);
		waits.from_ns = complete_since(log, i, &losses);
		waits.chunks = chunk_log_share(&log->tiers[i].log);
		g_ptr_array_extend_and_steal(waits.chunks, chunk_log_share(&sleeping[i].log));
		chunk_log_clear(&sleeping[i].log);
		g_array_append_val(job->shared, waits);
	}
}

static void tier_waits_clear(void *waits)
{
	g_ptr_array_unref(((struct tier_waits *)waits)->chunks);
}

GArray *wait_log_share(struct wait_log *log)
{
	const struct sharing_job job = { log,
					 g_array_new(false, false, sizeof(struct tier_waits)) };

	g_array_set_clear_func(job.shared, tier_waits_clear);
	thread_run(packer_thread(), share, g_free, g_memdup2(&job, sizeof(job)));
	return job.shared;
}

static void attach(void *context)
{
	struct wait_log *log = context;
	g_autoptr(GError) error = NULL;

	if (log->attached)
		return;
	if (!sleep_probe_attach(log->probe, &error)) {
		log->problem = g_intern_string(error->message);
		return;
	}
	log->problem = NULL;
	log->attached = true;
	log->attached_ns = now_ns();
	reading_is_due(log);
}

static void detach(void *context)
{
	struct wait_log *log = context;

	sleep_probe_detach(log->probe);
	sleep_probe_read_ended(log->probe);
	for (struct wait_tier *tier = log->tiers; tier < log->tiers + N_WAIT_TIERS; tier++) {
		g_clear_pointer(&tier->unpacked, g_byte_array_unref);
		chunk_log_clear(&tier->log);
	}
	log->attached = false;
	log->reach_ns = NO_TIME;
	log->size = 0;
	timer_set(&log->timer, TIME_MAX);
}

void wait_log_set_paused(struct wait_log *log, bool paused)
{
	thread_run(packer_thread(), paused ? detach : attach, NULL, log);
}

const char *wait_log_problem(const struct wait_log *log)
{
	return log->problem;
}

int64_t wait_log_reach(const struct wait_log *log)
{
	return log->reach_ns;
}

size_t wait_log_size(const struct wait_log *log)
{
	return log->size;
}

static void start_watching(void *context)
{
	struct wait_log *log = context;

	watch_start(&log->filling, packer_thread());
	watch_start(&log->timer.watch, packer_thread());
	attach(log);
}

struct wait_log *wait_log_new(const struct capture_setup *setup, size_t memory, GError **error)
{
	struct wait_log *log = g_new0(struct wait_log, 1);

	log->probe = sleep_probe_load((struct sleep_probe_setup){ memory - memory / LOGS_SHARE,
								  setup->config.kernel, take_sleep,
								  log },
				      error);
	if (!log->probe || !timer_open(&log->timer, reading_is_due, log, error)) {
		sleep_probe_free(log->probe);
		g_free(log);
		return NULL;
	}
	log->setup = *setup;
	log->reach_ns = NO_TIME;
	log->filling = (struct watch){ .fd = sleep_probe_fd(log->probe),
				       .events = EPOLLIN | EPOLLET,
				       .ready = ring_is_filling,
				       .context = log };
	for (unsigned i = 0; i < N_WAIT_TIERS; i++)
		log->tiers[i].log.max_size = memory / LOGS_SHARE / N_WAIT_TIERS;
	thread_call(packer_thread(), start_watching, log);
	return log;
}

static void release(void *context)
{
	struct wait_log *log = context;

	detach(log);
	watch_stop(&log->filling);
	timer_close(&log->timer);
	sleep_probe_free(log->probe);
	for (size_t i = 0; i < MAX_SYSTEM_CALLS; i++)
		free(log->system_calls[i]);
}

void wait_log_free(struct wait_log *log)
{
	if (log)
		thread_run(packer_thread(), release, g_free, log);
}
