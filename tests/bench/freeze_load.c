/* Usage: freeze_load ROUNDS SLEEPERS
 *
 * Keeps every CPU busy, and has SLEEPERS more threads that sleep. In each round it wakes a bare
 * real-time thread of its own through an eventfd, and one in another process through a tracepoint,
 * and prints how long each took, in nanoseconds. It also makes one call of getpgid(), for a rule to
 * fire on. Then it waits for a line on standard input, and leaves the CPUs to the decoder.
 */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/perf/perf_event.h"
#include "daemon/runtime/tracefs.h"

#define MARKER_PID 4242424
#define SETTLING_US 10000

static const struct sched_param priority = { .sched_priority = 80 };
static int wakeup;
static _Atomic int64_t woke_at;
static _Atomic bool is_in_round;

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static void *sleep_and_wake(UNUSED void *context)
{
	eventfd_t count;

	while (eventfd_read(wakeup, &count) == 0)
		woke_at = now();
	return NULL;
}

/* The least that any daemon must do. Its samples are a header and a time. */
G_GNUC_NORETURN static void listen_to(struct perf_event *event, _Atomic int64_t *ret_delay_ns)
{
	union perf_record record;

	while (poll(&(struct pollfd){ event->fd, POLLIN, 0 }, 1, -1) == 1) {
		const int64_t woke_ns = now();

		for (; perf_event_peek(event, &record); perf_event_consume(event, &record))
			*ret_delay_ns = woke_ns - (int64_t)record.words[1];
	}
	_exit(1);
}

/* Returns where it puts its delay after each getppid() of this thread, or NULL. */
static const _Atomic int64_t *start_listener(void)
{
	AUTO(tracepoint)
	struct tracepoint *point = tracepoint_find("syscalls:sys_enter_getppid", NULL);
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
					.config = point ? point->id : 0,
					.sample_period = 1,
					.sample_type = PERF_SAMPLE_TIME,
					.wakeup_events = 1,
					.use_clockid = 1,
					.clockid = CLOCK_MONOTONIC };
	_Atomic int64_t *delay_ns = mmap(NULL, sizeof(*delay_ns), PROT_READ | PROT_WRITE,
					 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	const pid_t parent = getpid();
	struct perf_event event;
	pid_t child;

	if (!point || delay_ns == MAP_FAILED || (child = fork()) < 0)
		return NULL;
	if (child)
		return delay_ns;
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
	    sched_setscheduler(0, SCHED_FIFO, &priority) == 0 &&
	    perf_event_open(&event, &attr, parent, -1, page_size(), NULL))
		listen_to(&event, delay_ns);
	_exit(1);
}

static void *spin(UNUSED void *context)
{
	for (;;)
		if (!is_in_round)
			usleep(SETTLING_US / 4);
	return NULL;
}

static void *rest(UNUSED void *context)
{
	for (;;)
		pause();
	return NULL;
}

static void spin_for(int64_t ns)
{
	for (int64_t end = now() + ns; now() < end;)
		;
}

int main(int argc, char **argv)
{
	const _Atomic int64_t *listener_ns = start_listener();
	pthread_t thread;
	char line[8];

	wakeup = eventfd(0, 0);
	if (argc != 3 || !listener_ns || pthread_create(&thread, NULL, sleep_and_wake, NULL) != 0 ||
	    pthread_setschedparam(thread, SCHED_FIFO, &priority) != 0)
		return 1;
	for (int64_t i = g_ascii_strtoll(argv[2], NULL, 10); i > 0; i--)
		if (pthread_create(&thread, NULL, rest, NULL) != 0)
			return 1;
	for (unsigned i = 0; i < g_get_num_processors(); i++)
		pthread_create(&thread, NULL, spin, NULL);
	for (int64_t round = g_ascii_strtoll(argv[1], NULL, 10); round > 0; round--) {
		int64_t start;

		is_in_round = true;
		spin_for(SETTLING_US * NS_PER_US);
		start = now();
		eventfd_write(wakeup, 1);
		spin_for(SETTLING_US * NS_PER_US);
		while (woke_at < start)
			;
		getppid();
		spin_for(SETTLING_US * NS_PER_US);
		getpgid(MARKER_PID);
		spin_for(NS_PER_MS);
		is_in_round = false;
		printf("%" PRId64 " %" PRId64 "\n", woke_at - start, *listener_ns);
		fflush(stdout);
		if (!fgets(line, sizeof(line), stdin))
			return 1;
	}
	return 0;
}
