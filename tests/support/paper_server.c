#include "tests/support/paper_server.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define PMU "sys/bus/event_source/devices/cs_etm"
#define DEVICES "sys/bus/coresight/devices"
#define MAX_CPUS 256
#define TRACE_IDS 111
#define FALLBACK_BUFFER MIB
#define BUFFER_RELEASE_NS (25 * NS_PER_MS)

/* What things cost on the simulated clock. A restart comes to a tenth of a millisecond. */
#define MOVE_NS (25 * NS_PER_US)
#define IOCTL_NS (25 * NS_PER_US)
#define WAKE_NS NS_PER_US

struct event {
	struct paper_cpu public;
	int fd;
	struct perf_event_mmap_page *page;
	bool has_ring, is_writable, is_scoped, has_id;
	int64_t filled_ns; /* spent on the half of the ring that is being written */
};

static struct {
	struct paper_design design;
	char *directory;
	struct thread *thread;
	struct realtime_pool *pool;
	struct timer job;
	struct capture *capture;
	GPtrArray *plans;
	struct event events[MAX_CPUS];
	int open_rings, on_cpu;
	size_t etr_size;
	int64_t etr_freed_ns, clock_ns, job_waited_ns;
	_Atomic int64_t simulated_until_ns;
	atomic_uint slow_calls;
} paper;

static _Thread_local bool is_freeze_thread;

/* The sysfs tree. */

static char *make_room_for(const char *format, va_list arguments) G_GNUC_PRINTF(1, 0);
static char *make_room_for(const char *format, va_list arguments)
{
	char *path = g_strdup_vprintf(format, arguments);
	g_autofree char *parent = g_path_get_dirname(path);

	g_mkdir_with_parents(parent, 0700);
	return path;
}

void paper_write(const char *text, const char *format, ...)
{
	g_autofree char *path = NULL;
	va_list arguments;

	va_start(arguments, format);
	path = make_room_for(format, arguments);
	va_end(arguments);
	g_assert_true(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600,
					       NULL));
}

void paper_link(const char *target, const char *format, ...)
{
	g_autofree char *path = NULL;
	va_list arguments;

	va_start(arguments, format);
	path = make_room_for(format, arguments);
	va_end(arguments);
	g_assert_no_errno(symlink(target, path));
}

static void build_cpu(int cpu)
{
	g_autofree char *unit = g_strdup_printf("../../../coresight/devices/ete%d", cpu);
	g_autofree char *midr = g_strdup_printf("%#x", paper.design.midr ?: 0x410fd4f0);

	paper_link(unit, PMU "/cpu%d", cpu);
	paper_write("0x28000ea1", DEVICES "/ete%d/trcidr/trcidr0", cpu);
	paper_write("0xd0001088", DEVICES "/ete%d/trcidr/trcidr2", cpu);
	paper_write("1", DEVICES "/ete%d/ts_source", cpu);
	paper_write(midr, "sys/devices/system/cpu/cpu%d/regs/identification/midr_el1", cpu);
	paper_write("WFI", "sys/devices/system/cpu/cpu%d/cpuidle/state0/name", cpu);
	if (paper.design.has_deep_idle)
		paper_write("LPI-1", "sys/devices/system/cpu/cpu%d/cpuidle/state1/name", cpu);
	if (paper.design.has_etr)
		paper_link("../../tmc_etr0", DEVICES "/ete%d/connections/out:0", cpu);
	else
		paper_write("1", PMU "/sinks/trbe%d", cpu);
}

static void mark_freeze_thread(UNUSED void *context)
{
	is_freeze_thread = true;
}

void paper_build(struct paper_design design)
{
	g_autofree char *cpus = g_strdup_printf("0-%d", design.cpus - 1);

	memset(&paper, 0, sizeof(paper));
	paper.design = design;
	paper.etr_freed_ns = now_ns();
	paper.directory = g_dir_make_tmp(NULL, NULL);
	g_assert_no_errno(chdir(paper.directory));
	paper_write(design.release, "proc/sys/kernel/osrelease");
	paper_write("CmaTotal: 65536 kB", "proc/meminfo");
	paper_write("", "dev/cpu_dma_latency");
	paper_write(cpus, "sys/devices/system/cpu/present");
	paper_write(cpus, "sys/devices/system/cpu/online");
	paper_write("9", PMU "/type");
	paper_write("config:15", PMU "/format/contextid");
	paper_write("config:15", PMU "/format/contextid2");
	paper_write("1", PMU "/sinks/tmc_etr0");
	paper_write("0x1000000", DEVICES "/tmc_etr0/mgmt/devid");
	for (int cpu = 0; cpu < design.cpus; cpu++)
		build_cpu(cpu);
	paper.thread = thread_new("freeze", NULL);
	paper.pool = realtime_pool_new(NULL);
	paper.plans = g_ptr_array_new();
	thread_call(paper.thread, mark_freeze_thread, NULL);
}

/* The kernel. */

struct paper_cpu *paper_cpu(int cpu)
{
	return &paper.events[cpu].public;
}

size_t paper_etr_size(void)
{
	return paper.etr_size;
}

static struct event *event_of(int fd)
{
	for (int cpu = 0; cpu < paper.design.cpus; cpu++)
		if (paper.events[cpu].page && paper.events[cpu].fd == fd)
			return &paper.events[cpu];
	return NULL;
}

/* Eight words, so that none lies across the end of the ring. */
static void add_record(struct event *event, uint32_t type, uint64_t first, uint64_t second,
		       uint64_t third)
{
	struct perf_event_mmap_page *page = event->page;
	const struct {
		struct perf_event_header header;
		uint64_t words[7];
	} record = { { type, 0, sizeof(record) },
		     { first, second, third, (uint64_t)paper.clock_ns } };

	memcpy((char *)page + page->data_offset + page->data_head % page->data_size, &record,
	       sizeof(record));
	page->data_head += sizeof(record);
}

static void hand_over(struct event *event, uint64_t size, uint64_t flags)
{
	add_record(event, PERF_RECORD_AUX, event->page->aux_head, size, flags);
	event->page->aux_head += size;
}

/* A writable ring wakes its reader at each half, and stops when it has no room. */
static void pass_time(int64_t ns)
{
	paper.clock_ns += ns;
	for (int cpu = 0; cpu < paper.design.cpus && paper.design.fill_ns; cpu++) {
		struct event *event = &paper.events[cpu];
		const struct perf_event_mmap_page *page = event->page;

		event->filled_ns += ns;
		while (event->public.is_running && event->is_writable &&
		       event->filled_ns >= paper.design.fill_ns / 2) {
			event->filled_ns -= paper.design.fill_ns / 2;
			event->public.is_running =
				page->aux_head - page->aux_tail < page->aux_size / 2;
			hand_over(event, page->aux_size / 2,
				  event->public.is_running ? 0 : PERF_AUX_FLAG_TRUNCATED);
			eventfd_write(event->fd, 1);
		}
	}
}

static bool reports_ids(void)
{
	return strverscmp(paper.design.release, "6.3") >= 0;
}

static bool has_id_left(void)
{
	const bool is_shared = paper.design.has_etr || strverscmp(paper.design.release, "6.12") < 0;

	return !reports_ids() || !is_shared || paper.open_rings < TRACE_IDS;
}

static void get_etr_buffer(size_t size)
{
	g_autofree char *words = NULL;

	if (!paper.etr_size || now_ns() >= paper.etr_freed_ns)
		paper.etr_size = size > (paper.design.etr_memory ?: size)
					 ? FALLBACK_BUFFER
					 : MAX(size, FALLBACK_BUFFER);
	words = g_strdup_printf("%#zx", paper.etr_size / sizeof(uint32_t));
	paper_write(words, DEVICES "/tmc_etr0/mgmt/rsz");
}

static void give_id(struct event *event, int id)
{
	if (!event->has_id && reports_ids())
		add_record(event, PERF_RECORD_AUX_OUTPUT_HW_ID, (uint64_t)id, 0, 0);
	event->has_id = true;
}

void paper_run_scope(int cpu, int id)
{
	give_id(&paper.events[cpu], id);
}

#define WRAPPER(type, name, ...)         \
	type __real_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
WRAPPER(bool, perf_event_open_at, struct perf_event *opened, struct perf_event_attr *attr,
	struct perf_target target, size_t size, UNUSED GError **error)
{
	struct perf_event_mmap_page *page = mmap(NULL, page_size() + size, PROT_READ | PROT_WRITE,
						 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	page->data_offset = page_size();
	page->data_size = size;
	*opened = (struct perf_event){ eventfd(0, EFD_NONBLOCK), page, page_size() + size };
	paper.events[target.cpu] = (struct event){
		{ .attr = *attr }, opened->fd, page, .is_scoped = target.is_cgroup
	};
	return true;
}

/* No event can pause another. */
WRAPPER(int, perf_event_open_for, UNUSED struct perf_event_attr *attr,
	UNUSED struct perf_target target, UNUSED int leader)
{
	errno = EINVAL;
	return -1;
}

WRAPPER(void, perf_event_close, struct perf_event *opened)
{
	struct event *event = event_of(opened->fd);

	if (event && event->has_ring && !--paper.open_rings)
		paper.etr_freed_ns = now_ns() + BUFFER_RELEASE_NS;
	if (event)
		*event = (struct event){ 0 };
	__real_perf_event_close(opened);
}

WRAPPER(void *, mmap, void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
	struct event *event = fd >= 0 ? event_of(fd) : NULL;

	if (!event)
		return __real_mmap(at, size, protection, flags, fd, offset);
	if (!has_id_left()) {
		errno = ENOMEM;
		return MAP_FAILED;
	}
	if (!paper.open_rings++ && paper.design.has_etr)
		get_etr_buffer(size);
	event->has_ring = true;
	event->is_writable = protection & PROT_WRITE;
	return __real_mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

WRAPPER(int, ioctl, int fd, unsigned long request, void *argument)
{
	struct event *event = event_of(fd);

	if (!event)
		return __real_ioctl(fd, request, argument);
	pass_time(IOCTL_NS);
	if (request == PERF_EVENT_IOC_ENABLE && !event->is_scoped)
		give_id(event, 1 + (int)(event - paper.events) % TRACE_IDS);
	if (request == PERF_EVENT_IOC_DISABLE && event->public.is_running &&
	    !event->public.is_silent)
		hand_over(event, 64, event->public.is_full ? PERF_AUX_FLAG_COLLISION : 0);
	event->public.is_running = request == PERF_EVENT_IOC_ENABLE;
	event->filled_ns = 0;
	return 0;
}

WRAPPER(ssize_t, read, int fd, void *bytes, size_t size)
{
	if (!is_freeze_thread || !event_of(fd))
		return __real_read(fd, bytes, size);
	pass_time(1);
	((int64_t *)bytes)[1] = paper.clock_ns;
	return (ssize_t)size;
}

WRAPPER(void, thread_visit, int cpu)
{
	if (cpu < (paper.design.first_barred_cpu ?: MAX_CPUS))
		paper.on_cpu = cpu;
	pass_time(MOVE_NS);
}

WRAPPER(int, sched_getcpu, void)
{
	return paper.on_cpu;
}

/* The freeze thread then does all by itself, which keeps this file free of locks. */
WRAPPER(void, realtime_pool_prepare, UNUSED struct realtime_pool *pool, UNUSED unsigned cpus)
{
}

/* As with perf, a descriptor that has been reported is no longer ready. */
WRAPPER(int, epoll_wait, int epoll, struct epoll_event *found, int room, int timeout)
{
	int count = 0;

	if (!is_freeze_thread)
		return __real_epoll_wait(epoll, found, room, timeout);
	while (!count && paper.clock_ns < paper.simulated_until_ns) {
		pass_time(WAKE_NS);
		count = __real_epoll_wait(epoll, found, room, 0);
	}
	if (!count) {
		paper.simulated_until_ns = 0;
		count = __real_epoll_wait(epoll, found, room, timeout);
	}
	if (count == 1 && event_of(((struct watch *)found->data.ptr)->fd))
		eventfd_read(((struct watch *)found->data.ptr)->fd, &(eventfd_t){ 0 });
	return count;
}

WRAPPER(gboolean, g_file_get_contents, const char *path, char **text, gsize *size, GError **error)
{
	paper.slow_calls += is_freeze_thread;
	return __real_g_file_get_contents(path, text, size, error);
}

WRAPPER(void, g_usleep, gulong us)
{
	paper.slow_calls += is_freeze_thread;
	__real_g_usleep(us);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* The daemon's part. */

static void call_with_capture(void *work)
{
	(*(void (**)(struct capture *))work)(paper.capture);
}

void paper_call(void (*work)(struct capture *capture))
{
	thread_call(paper.thread, call_with_capture, (void *)&work);
	jobs_finish();
}

static int64_t read_clock(UNUSED const void *clock)
{
	return paper.clock_ns;
}

static void swap(void *capture)
{
	capture_start(capture, paper.capture, false);
	paper.capture = capture;
}

static void check_settling(void *is_settling)
{
	*(bool *)is_settling = capture_is_settling(paper.capture);
}

void paper_start(struct capture_config config, const struct scope_place *scope)
{
	struct capture_setup setup = { "sys", config,	   paper.thread,     paper.pool,
				       scope, paper.plans, .now = read_clock };

	setup.config.mode = MODE_TRACE;
	setup.config.all_cpus = true;
	setup.config.memory = config.memory ?: 256 * MIB;
	thread_call(paper.thread, swap, capture_new(&setup, ALL_SOURCES));
	for (bool is_settling = true; is_settling; g_usleep(1000)) {
		jobs_finish();
		thread_call(paper.thread, check_settling, &is_settling);
	}
}

void paper_end(void)
{
	paper_call(capture_free);
	thread_free(paper.thread);
	realtime_pool_free(paper.pool);
	g_ptr_array_unref(paper.plans);
	g_assert_cmpuint(paper.slow_calls, ==, 0);
	g_assert_no_errno(chdir("/"));
	remove_tree(paper.directory, NULL);
	g_free(paper.directory);
}

static void note_status(void *sheet)
{
	capture_note_status(paper.capture, *(struct sheet *)sheet);
}

json_object *paper_status(void)
{
	struct sheet sheet = sheet_new(0);

	capture_prepare_status();
	thread_call(paper.thread, note_status, &sheet);
	return capture_status(sheet);
}

static void take_snapshot(void *ret_snapshot)
{
	capture_freeze(paper.capture, -1, -1);
	*(struct snapshot **)ret_snapshot = capture_collect(paper.capture, SNAPSHOT_IN_RESERVE);
}

struct snapshot *paper_snapshot(void)
{
	struct snapshot *snapshot;

	thread_call(paper.thread, take_snapshot, (void *)&snapshot);
	return snapshot;
}

static void note_job(UNUSED void *context)
{
	paper.job_waited_ns = paper.clock_ns - paper.job_waited_ns;
	timer_close(&paper.job);
}

/* A timer stands for the job, since the mailbox would keep the place that it has in the queue. */
static void begin_simulation(void *context)
{
	const int64_t *spans = context;

	pass_time(spans[0]);
	paper.job_waited_ns = paper.clock_ns;
	paper.simulated_until_ns = paper.clock_ns + spans[1];
	timer_open(&paper.job, note_job, NULL, NULL);
	timer_set(&paper.job, now_ns());
	watch_start(&paper.job.watch, paper.thread);
}

int64_t paper_simulate(int64_t blind_ns, int64_t then_ns)
{
	thread_call(paper.thread, begin_simulation, (int64_t[]){ blind_ns, then_ns });
	while (paper.simulated_until_ns)
		g_usleep(1000);
	return paper.job_waited_ns;
}
