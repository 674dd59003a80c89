#include "daemon/trigger/crash/reporter.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/epoll.h>

#include "daemon/capture/stacks/kernel_programs.h"
#include "daemon/capture/stacks/process_stacks.h"
#include "daemon/trigger/crash/signals.h"

/* No rate of crashes may keep a real-time thread running. */
#define STORM_WINDOW_NS (5 * NS_PER_MS)
#define STORM_REPORTS 128

struct reporter {
	struct thread *thread;
	struct report_reader reader;
	GPtrArray *links;
	struct ring_buffer *ring;
	int settings;
	uint64_t fault_signals, lost;

	struct watch watch;
	struct timer rest;
	int64_t window_start;
	unsigned reports_in_window;
};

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

static bool open_maps(struct reporter *reporter, GError **error)
{
	reporter->settings = kernel_map_fd("settings");
	reporter->watch.fd = kernel_map_fd("reports");
	reporter->ring = ring_buffer__new(reporter->watch.fd, take_report, reporter, NULL);
	return (reporter->ring &&
		kernel_programs_set(SETTING_FAULT_SIGNALS, reporter->fault_signals)) ||
	       fail_errno(error, "cannot set up a BPF program");
}

static bool attach(struct reporter *reporter, GError **error)
{
	struct bpf_object *object = kernel_programs_load(error);
	struct bpf_program *program = NULL;

	while (object && (program = bpf_object__next_program(object, program))) {
		struct bpf_link *link;

		if (!kernel_program_is_tracepoint(program))
			continue;
		link = bpf_program__attach(program);
		if (!link)
			return fail_errno(error, "cannot attach a BPF program to %s",
					  bpf_program__section_name(program));
		g_ptr_array_add(reporter->links, link);
	}
	return object;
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
	opened = stacks_prepare(error) && open_maps(reporter, error) &&
		 timer_open(&reporter->rest, rest_ended, reporter, error) &&
		 attach(reporter, error);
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
	g_free(reporter);
}

void reporter_add_fault_signals(struct reporter *reporter, uint64_t signals)
{
	reporter->fault_signals |= signals;
	kernel_programs_set(SETTING_FAULT_SIGNALS, reporter->fault_signals);
}

int reporter_find_ended_thread(int pid, int inner_tid)
{
	const struct inner_thread key = { pid, inner_tid };
	int32_t tid;

	return bpf_map_lookup_elem(kernel_map_fd("ended_threads"), &key, &tid) == 0 ? tid : -1;
}
