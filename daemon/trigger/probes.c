#include "daemon/trigger/probes.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "common/base/sysfs.h"
#include "daemon/trigger/source.h"

#define ORDERED_RAW_ROOM 64
#define STORM_WINDOW_NS (5 * NS_PER_MS)
#define STORM_WAKEUPS 16

struct probes {
	struct rule *rule;
	struct probe_reader reader;
	GArray *plans;
	GPtrArray *cpus; /* changed on the freeze thread, while the setup thread waits */
	struct timer timer;
	bool resting;
	int64_t window_start;
	unsigned wakeups;
	GArray *batch; /* of struct kept_sample */
	uint64_t lost;
};

struct kept_sample {
	struct probe_record sample;
	uint8_t raw[ORDERED_RAW_ROOM];
};

static struct cpu_probes *cpu_at(const struct probes *probes, unsigned index)
{
	return probes->cpus->pdata[index];
}

static void drain_unordered(struct cpu_probes *cpu, int64_t now)
{
	struct probes *probes = cpu->owner;
	uint64_t lost = cpu_probes_drain(cpu, now, probes->reader.take, probes->reader.context);

	probes->lost += lost;
	if (lost)
		gate_events_lost(probes->rule, lost);
}

static void add_to_batch(void *batch, const struct probe_record *sample)
{
	struct kept_sample kept = { .sample = *sample };

	kept.sample.raw_size = MIN(sample->raw_size, sizeof(kept.raw));
	memcpy(kept.raw, sample->raw, kept.sample.raw_size);
	g_array_append_val(batch, kept);
}

static int compare_times(const void *a, const void *b)
{
	int64_t x = ((const struct probe_record *)a)->at_ns,
		y = ((const struct probe_record *)b)->at_ns;

	return (x > y) - (x < y);
}

/* Later samples stay behind, or a thread's could be seen out of order after it changed CPU. */
static int64_t drain_ordered(struct probes *probes, int64_t now)
{
	unsigned count = 0, busy_cpus = 0;
	uint64_t lost = 0;

	for (unsigned i = 0; i < probes->cpus->len; i++) {
		lost += cpu_probes_drain(cpu_at(probes, i), now, add_to_batch, probes->batch);
		busy_cpus += probes->batch->len > count;
		count = probes->batch->len;
	}
	if (busy_cpus > 1)
		g_array_sort(probes->batch, compare_times);
	probes->lost += lost;
	probes->rule->overflows += lost > 0;
	for (unsigned i = 0; i < count; i++) {
		struct kept_sample *kept = &g_array_index(probes->batch, struct kept_sample, i);

		kept->sample.raw = kept->raw;
		probes->reader.take(probes->reader.context, &kept->sample);
	}
	g_array_set_size(probes->batch, 0);
	return probes->reader.caught_up(probes->reader.context, now, lost);
}

/* Arming epoll polls the event, which spends the wakeup of any sample since the last look. */
static void listen_to(struct cpu_probes *cpu)
{
	if (!cpu->listening) {
		cpu_probes_muffle(cpu, false);
		watch_again(&cpu->watch);
	}
	cpu->listening = true;
	if (cpu_probes_hold_samples(cpu))
		timer_set(&cpu->owner->timer, now_ns());
}

static void rest_until(struct probes *probes, int64_t when)
{
	probes->resting = when != TIME_MAX;
	if (probes->resting)
		timer_set(&probes->timer, when);
	for (unsigned i = 0; i < probes->cpus->len && !probes->resting; i++)
		listen_to(cpu_at(probes, i));
}

static bool has_samples(const struct probes *probes)
{
	for (unsigned i = 0; i < probes->cpus->len; i++)
		if (cpu_probes_hold_samples(cpu_at(probes, i)))
			return true;
	return false;
}

static void look_everywhere(void *context)
{
	struct probes *probes = context;
	int64_t now = now_ns(), next = TIME_MAX;

	if (probes->reader.caught_up)
		next = drain_ordered(probes, now);
	for (unsigned i = 0; i < probes->cpus->len && !probes->reader.caught_up; i++)
		drain_unordered(cpu_at(probes, i), now);
	/* Samples that keep coming are taken in batches. */
	rest_until(probes, next == TIME_MAX && has_samples(probes) ? now + NS_PER_MS : next);
}

static bool is_storm(struct probes *probes, int64_t now)
{
	if (now - probes->window_start > STORM_WINDOW_NS) {
		probes->window_start = now;
		probes->wakeups = 0;
	}
	return ++probes->wakeups > STORM_WAKEUPS;
}

static void ring_ready(void *context, UNUSED uint32_t events)
{
	struct cpu_probes *cpu = context;
	struct probes *probes = cpu->owner;
	int64_t now = now_ns();

	cpu->listening = false;
	cpu_probes_muffle(cpu, true);
	if (probes->resting)
		return;
	if (probes->reader.caught_up) {
		look_everywhere(probes);
		return;
	}
	drain_unordered(cpu, now);
	if (is_storm(probes, now))
		rest_until(probes, now + STORM_WINDOW_NS);
	else
		listen_to(cpu);
}

static void ring_filling(void *probes, UNUSED uint32_t events)
{
	look_everywhere(probes);
}

static void stop_watching_cpu(struct cpu_probes *cpu)
{
	watch_stop(&cpu->watch);
	watch_stop(&cpu->filling);
}

static void plan_clear(void *plan)
{
	g_free(((struct probe_plan *)plan)->filter);
}

struct probes *probes_new(struct rule *rule, struct probe_reader reader, GError **error)
{
	AUTO(probes) struct probes *probes = g_new0(struct probes, 1);

	probes->rule = rule;
	probes->reader = reader;
	probes->batch = g_array_new(false, false, sizeof(struct kept_sample));
	probes->plans = g_array_new(false, false, sizeof(struct probe_plan));
	g_array_set_clear_func(probes->plans, plan_clear);
	probes->cpus = g_ptr_array_new();
	if (!timer_open(&probes->timer, look_everywhere, probes, error))
		return NULL;
	rule_watch(rule, &probes->timer.watch);
	return g_steal_pointer(&probes);
}

void probes_add(struct probes *probes, struct perf_event_attr attr, const char *filter, int tag)
{
	g_array_append_vals(probes->plans, &(struct probe_plan){ attr, g_strdup(filter), tag }, 1);
}

void tracepoint_add_to(const struct tracepoint *tracepoint, struct probes *probes,
		       const char *filter, int tag)
{
	const struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
					      .config = tracepoint->id };

	probes_add(probes, attr, filter, tag);
}

static struct cpu_probes *find_cpu(const struct probes *probes, int number)
{
	for (unsigned i = 0; i < probes->cpus->len; i++)
		if (cpu_at(probes, i)->cpu == number)
			return cpu_at(probes, i);
	return NULL;
}

struct replacement {
	struct probes *probes;
	struct cpu_probes *old, *cpu;
};

static void replace_cpu(void *context)
{
	const struct replacement *replacement = context;
	struct cpu_probes *cpu = replacement->cpu;
	struct probes *probes = replacement->probes;

	if (replacement->old) {
		look_everywhere(probes);
		stop_watching_cpu(replacement->old);
		g_ptr_array_remove(probes->cpus, replacement->old);
	}
	g_ptr_array_add(probes->cpus, cpu);
	cpu->watch = (struct watch){ .fd = cpu->bell.page ? cpu->bell.fd : cpu->ring.fd,
				     .events = EPOLLIN | EPOLLONESHOT,
				     .ready = ring_ready,
				     .context = cpu };
	cpu->owner = probes;
	cpu->listening = true;
	watch_start(&cpu->watch, probes->rule->gate->thread);
	if (!cpu->bell.page)
		return;
	cpu->filling = (struct watch){ .fd = cpu->ring.fd,
				       .events = EPOLLIN | EPOLLET,
				       .ready = ring_filling,
				       .context = probes };
	watch_start(&cpu->filling, probes->rule->gate->thread);
}

static void enable(const struct probes *probes, const GPtrArray *cpus)
{
	for (unsigned probe = 0; probe < probes->plans->len; probe++)
		for (unsigned i = 0; i < cpus->len; i++)
			cpu_probes_enable(cpus->pdata[i], probe);
}

bool probes_cover(struct probes *probes, GError **error)
{
	const cpu_set_t online = cpus_in_state("/sys", "online");
	g_autoptr(GPtrArray) opened = g_ptr_array_new();
	g_autoptr(GError) failure = NULL;

	for (int number = 0; number < CPU_SETSIZE && !failure; number++) {
		struct replacement replacement = { probes, .old = find_cpu(probes, number) };

		if (!cpu_in(number, &online) ||
		    (replacement.old && cpu_probes_are_running(replacement.old)))
			continue;
		replacement.cpu =
			cpu_probes_open(probes->plans, number, probes->reader.caught_up, &failure);
		if (replacement.cpu) {
			thread_call(probes->rule->gate->thread, replace_cpu, &replacement);
			cpu_probes_free(replacement.old);
			g_ptr_array_add(opened, replacement.cpu);
		} else if (failure->code == ENODEV) { /* it has just gone offline */
			g_clear_error(&failure);
		}
	}
	enable(probes, opened);
	if (!failure)
		return probes->cpus->len || fail(error, "no CPU takes the events");
	g_propagate_error(error, g_steal_pointer(&failure));
	return false;
}

void probes_look(struct probes *probes)
{
	look_everywhere(probes);
}

uint64_t probes_lost(const struct probes *probes)
{
	return probes->lost;
}

void probes_stop(struct probes *probes)
{
	timer_close(&probes->timer);
	for (unsigned i = 0; i < probes->cpus->len; i++)
		stop_watching_cpu(cpu_at(probes, i));
}

static void stop_watching(void *probes)
{
	probes_stop(probes);
}

void probes_free(struct probes *probes)
{
	if (!probes)
		return;
	thread_call(probes->rule->gate->thread, stop_watching, probes);
	for (unsigned i = 0; i < probes->cpus->len; i++)
		cpu_probes_free(cpu_at(probes, i));
	g_ptr_array_unref(probes->cpus);
	g_array_unref(probes->plans);
	g_array_unref(probes->batch);
	g_free(probes);
}
