/* The order in which a freeze stops rings, and the pool that shares its work. */
#include "daemon/capture/coresight/freeze.h"

#include <stdatomic.h>

#define N_CPUS 6
#define N_JOBS 192
#define ROUNDS 2000

struct machine {
	struct ring_setup setup;
	struct trace_source sources[N_CPUS];
	struct ring rings[N_CPUS];
	struct group groups[N_CPUS], *group_of_cpu[CPU_SETSIZE];
	struct freeze_plan plan;
};

static int64_t count_up(UNUSED const void *clock)
{
	static int64_t now;

	return ++now;
}

static void find_cpus_2_and_5(UNUSED const void *context, UNUSED int pid, cpu_set_t *cpus)
{
	CPU_SET(2, cpus);
	CPU_SET(5, cpus);
}

static void call_as_leader(job_fn *work, void *context)
{
	struct thread *leader = thread_new("leader", NULL);

	thread_call(leader, work, context);
	thread_free(leader);
}

static void stop_for_cpu_4(void *plan)
{
	freeze_stop(plan, 4, 1234);
}

static void assert_order(enum strategy strategy, const int *cpus)
{
	g_autofree struct machine *machine = g_new0(struct machine, 1);
	g_autoptr(GPtrArray) groups = g_ptr_array_new();

	machine->setup.now = count_up;
	machine->plan =
		(struct freeze_plan){ realtime_pool_new(NULL), find_cpus_2_and_5, .groups = groups,
				      .group_of_cpu = machine->group_of_cpu };
	for (int cpu = 0; cpu < N_CPUS; cpu++) {
		struct group *group = &machine->groups[strategy == STRATEGY_ETR ? 0 : cpu];
		struct ring *ring = &machine->rings[cpu];

		machine->sources[cpu].cpu = cpu;
		machine->group_of_cpu[cpu] = group;
		ring_init(ring, &machine->setup, &machine->sources[cpu]);
		ring->aux.state = RING_RECORDING;
		ring->stopped_ns = NO_TIME;
		if (!group->rings) {
			*group = (struct group){ .strategy = strategy,
						 .rings = g_ptr_array_new(),
						 .collector = ring };
			g_ptr_array_add(groups, group);
		}
		g_ptr_array_add(group->rings, ring);
	}
	call_as_leader(stop_for_cpu_4, &machine->plan);
	for (int i = 1; i < N_CPUS; i++)
		g_assert_cmpint(machine->rings[cpus[i]].stopped_ns, ==,
				machine->rings[cpus[i - 1]].stopped_ns + 1);
	for (unsigned i = 0; i < groups->len; i++)
		g_ptr_array_unref(machine->groups[i].rings);
	realtime_pool_free(machine->plan.pool);
}

static void test_event_and_process_come_first(void)
{
	assert_order(STRATEGY_TRBE, (const int[]){ 4, 2, 5, 0, 1, 3 });
}

static void test_collector_comes_last(void)
{
	assert_order(STRATEGY_ETR, (const int[]){ 4, 2, 5, 1, 3, 0 });
}

static void count_job(void *count)
{
	++*(unsigned *)count;
}

/* It ends only if three run at once. */
static void meet(void *arrived)
{
	for (++*(atomic_uint *)arrived; *(atomic_uint *)arrived < 3;)
		g_usleep(100);
}

static void lead(void *pool)
{
	unsigned counts[N_JOBS] = { 0 };
	atomic_uint arrived = 0;
	void *items[N_JOBS];

	realtime_pool_run(pool, meet, (void *[]){ &arrived, &arrived, &arrived }, 3);
	for (int i = 0; i < N_JOBS; i++)
		items[i] = &counts[i];
	for (unsigned round = 1; round <= ROUNDS; round++) {
		realtime_pool_run(pool, count_job, items, N_JOBS);
		for (int i = 0; i < N_JOBS; i++)
			g_assert_cmpuint(counts[i], ==, round);
	}
}

static void test_pool_does_each_job_once(void)
{
	struct realtime_pool *pool = realtime_pool_new(NULL);

	realtime_pool_prepare(pool, 24);
	call_as_leader(lead, pool);
	realtime_pool_free(pool);
}

int main(int argc, char **argv)
{
	sd_event *loop;
	int status;

	g_test_init(&argc, &argv, NULL);
	g_assert_true(sd_event_new(&loop) >= 0 && jobs_attach(loop, NULL));
	g_test_add_func("/freeze/event-and-process-come-first", test_event_and_process_come_first);
	g_test_add_func("/freeze/collector-comes-last", test_collector_comes_last);
	g_test_add_func("/freeze/pool-does-each-job-once", test_pool_does_each_job_once);
	status = g_test_run();
	jobs_detach();
	sd_event_unref(loop);
	return status;
}
