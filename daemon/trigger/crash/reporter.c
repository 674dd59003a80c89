#include "daemon/trigger/crash/reporter.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <malloc.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include "daemon/trigger/crash/signals.h"

/* No rate of crashes may keep a real-time thread running. */
#define STORM_WINDOW_NS (5 * NS_PER_MS)
#define STORM_REPORTS 128

/* Hidden, since on arm64 a local label cannot be reached through the GOT. */
__attribute__((visibility("hidden"))) extern const char reporter_object[], reporter_object_end[];
__asm__(".pushsection .rodata\n"
	".balign 8\n"
	"reporter_object: .incbin \"daemon/trigger/crash/reporter.bpf.o\"\n"
	"reporter_object_end:\n"
	".popsection");

struct reporter {
	struct thread *thread;
	struct report_reader reader;
	struct bpf_object *object;
	GPtrArray *links;
	struct ring_buffer *ring;
	int settings, ended_threads;
	uint64_t fault_signals, lost;

	struct watch watch;
	struct timer rest;
	int64_t window_start;
	unsigned reports_in_window;
};

static bool set(const struct reporter *reporter, uint32_t setting, uint64_t value)
{
	return bpf_map_update_elem(reporter->settings, &setting, &value, BPF_ANY) == 0;
}

/* A negative result ends the round, after this report. */
static int take_report(void *context, void *report, UNUSED size_t size)
{
	struct reporter *reporter = context;

	reporter->reader.take(reporter->reader.context, report);
	return ++reporter->reports_in_window < STORM_REPORTS ? 0 : -EAGAIN;
}

static void count_lost(struct reporter *reporter)
{
	uint64_t lost;

	if (bpf_map_lookup_elem(reporter->settings, &(uint32_t){ SETTING_LOST_ENDS }, &lost) < 0 ||
	    lost == reporter->lost)
		return;
	reporter->reader.lost(reporter->reader.context, lost - reporter->lost);
	reporter->lost = lost;
}

static void read_reports(void *context, UNUSED uint32_t events)
{
	struct reporter *reporter = context;
	const int64_t now = now_ns();

	if (now - reporter->window_start >= STORM_WINDOW_NS) {
		reporter->window_start = now;
		reporter->reports_in_window = 0;
	}
	if (ring_buffer__consume(reporter->ring) < 0)
		timer_set(&reporter->rest, now_ns() + STORM_WINDOW_NS);
	else
		watch_again(&reporter->watch);
	count_lost(reporter);
}

static void rest_ended(void *reporter)
{
	read_reports(reporter, 0);
}

static void start_watching(void *context)
{
	struct reporter *reporter = context;

	watch_start(&reporter->watch, reporter->thread);
	watch_start(&reporter->rest.watch, reporter->thread);
}

static void stop_watching(void *context)
{
	struct reporter *reporter = context;

	watch_stop(&reporter->watch);
	timer_close(&reporter->rest);
}

static bool load(struct reporter *reporter, GError **error)
{
	const uintptr_t size = (uintptr_t)reporter_object_end - (uintptr_t)reporter_object;
	struct stat namespace;

	libbpf_set_print(NULL);
	reporter->object = bpf_object__open_mem(reporter_object, size, NULL);
	if (!reporter->object || bpf_object__load(reporter->object) < 0)
		return fail_errno(error,
				  "cannot load a BPF program, which takes Linux 5.15 with BTF");
	reporter->settings = bpf_object__find_map_fd_by_name(reporter->object, "settings");
	reporter->ended_threads =
		bpf_object__find_map_fd_by_name(reporter->object, "ended_threads");
	reporter->watch.fd = bpf_object__find_map_fd_by_name(reporter->object, "reports");
	reporter->ring = ring_buffer__new(reporter->watch.fd, take_report, reporter, NULL);
	return (reporter->ring && stat("/proc/self/ns/pid", &namespace) == 0 &&
		set(reporter, SETTING_PID_NAMESPACE, namespace.st_ino) &&
		set(reporter, SETTING_FAULT_SIGNALS, reporter->fault_signals)) ||
	       fail_errno(error, "cannot set up a BPF program");
}

static bool attach(struct reporter *reporter, GError **error)
{
	struct bpf_program *program = NULL;

	while ((program = bpf_object__next_program(reporter->object, program))) {
		struct bpf_link *link = bpf_program__attach(program);

		if (!link)
			return fail_errno(error, "cannot attach a BPF program to %s",
					  bpf_program__section_name(program));
		g_ptr_array_add(reporter->links, link);
	}
	return true;
}

static void detach(void *link)
{
	bpf_link__destroy(link);
}

struct reporter *reporter_open(struct thread *thread, struct report_reader reader, GError **error)
{
	struct reporter *reporter = g_new(struct reporter, 1);
	bool opened;

	*reporter = (struct reporter){
		.thread = thread,
		.reader = reader,
		.links = g_ptr_array_new_with_free_func(detach),
		.fault_signals = CRASH_SIGNALS,
		.watch = { .events = EPOLLIN | EPOLLONESHOT,
			   .ready = read_reports,
			   .context = reporter },
	};
	opened = load(reporter, error) &&
		 timer_open(&reporter->rest, rest_ended, reporter, error) &&
		 attach(reporter, error);
	/* Loading reads the kernel's types, which take megabytes. */
	malloc_trim(0);
	if (opened)
		thread_call(thread, start_watching, reporter);
	else
		g_clear_pointer(&reporter, reporter_free);
	return reporter;
}

void reporter_free(struct reporter *reporter)
{
	if (!reporter)
		return;
	thread_call(reporter->thread, stop_watching, reporter);
	g_ptr_array_unref(reporter->links);
	ring_buffer__free(reporter->ring);
	bpf_object__close(reporter->object);
	g_free(reporter);
}

void reporter_add_fault_signals(struct reporter *reporter, uint64_t signals)
{
	reporter->fault_signals |= signals;
	set(reporter, SETTING_FAULT_SIGNALS, reporter->fault_signals);
}

int reporter_find_ended_thread(const struct reporter *reporter, int pid, int inner_tid)
{
	const struct inner_thread key = { pid, inner_tid };
	int32_t tid;

	return bpf_map_lookup_elem(reporter->ended_threads, &key, &tid) == 0 ? tid : -1;
}
