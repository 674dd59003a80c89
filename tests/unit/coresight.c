/* Capture on machines and kernels that the board cannot be. */
#include <unistd.h>

#include "daemon/capture/coresight/trace_part.h"
#include "tests/support/paper_server.h"

#define ETR "sys/bus/coresight/devices/tmc_etr0"
#define NEOVERSE_N2 0x410fd490

static const struct capture_config small = { .memory = 32 * MIB }, defaults;

static void assert_status(const char *pointer, const char *pattern)
{
	g_autoptr(json_object) status = paper_status();
	json_object *value = NULL;
	const char *text;

	json_pointer_get(status, pointer, &value);
	text = json_object_get_string(value) ?: "(none)";
	if (!g_pattern_match_simple(pattern, text))
		g_error("%s is '%s', not '%s'", pointer, text, pattern);
}

static void assert_ring_size(size_t size)
{
	g_autofree char *bytes = g_strdup_printf("%zu", size);

	assert_status("/cpus/0/ring_bytes", bytes);
}

static unsigned count_running(int cpus)
{
	unsigned count = 0;

	for (int cpu = 0; cpu < cpus; cpu++)
		count += paper_cpu(cpu)->is_running;
	return count;
}

static const struct trace_buffer *buffer_of(const struct snapshot *snapshot, unsigned index)
{
	return ((const struct trace_part *)snapshot->parts->pdata[0])->buffers->pdata[index];
}

/* The latencies that were written to the device, in order. */
static void assert_requests(const int32_t *wanted, size_t count)
{
	g_autofree char *bytes = NULL;
	size_t size;

	g_assert_true(g_file_get_contents("dev/cpu_dma_latency", &bytes, &size, NULL));
	g_assert_cmpuint(size, ==, count * sizeof(*wanted));
	g_assert_true(!count || memcmp(bytes, wanted, size) == 0);
}

static void pause_capture(struct capture *capture)
{
	capture_set_paused(capture, true);
}

static void resume_capture(struct capture *capture)
{
	capture_set_paused(capture, false);
}

static void beat(struct capture *capture)
{
	struct host_state host;

	memset(&host, 0xff, sizeof(host));
	capture_retry(capture, &host);
}

static void test_awake_where_idle_loses_trbe(void)
{
	paper_build((struct paper_design){ 2, "6.12.1", .has_deep_idle = true });
	paper_start(small, NULL);
	assert_status("/keeps_awake", "true");
	assert_status("/warnings/0", "*kept out of deep idle*7.2*more power*");
	paper_call(pause_capture);
	assert_status("/keeps_awake", "false");
	paper_call(resume_capture);
	assert_requests((const int32_t[]){ 0, -1, 0 }, 3);
	paper_end();
}

static void test_may_sleep_elsewhere(void)
{
	const struct paper_design designs[] = {
		{ 2, "7.2.0", .has_deep_idle = true },
		{ 2, "7.10.3", .has_deep_idle = true },
		{ 2, "6.12.1", .has_deep_idle = false },
		{ 2, "6.12.1", .has_etr = true, .has_deep_idle = true },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(designs); i++) {
		paper_build(designs[i]);
		paper_start(small, NULL);
		assert_status("/state", "recording");
		assert_status("/warnings", "[ ]");
		assert_requests(NULL, 0);
		paper_end();
	}
}

static void test_no_trace_at_risk_unless_asked(void)
{
	paper_build((struct paper_design){ 2, "6.1.0", .has_deep_idle = true });
	unlink("dev/cpu_dma_latency");
	paper_start(small, NULL);
	assert_status("/reason", "*cannot be kept awake*hang*");
	g_assert_cmpuint(count_running(2), ==, 0);
	paper_start((struct capture_config){ .memory = MIB, .keep_awake = KEEP_AWAKE_NEVER }, NULL);
	g_assert_cmpuint(count_running(2), ==, 2);
	assert_status("/warnings/0", "capture.keep_awake is false*hang*");
	paper_end();
}

static void test_silent_cpu_is_halted(void)
{
	struct snapshot *snapshot;

	paper_build((struct paper_design){ 2, .release = "7.3.0" });
	paper_start(small, NULL);
	paper_cpu(1)->is_silent = true;
	snapshot = paper_snapshot();
	g_assert_cmpuint(buffer_of(snapshot, 0)->runs->len, ==, 1);
	g_assert_cmpuint(buffer_of(snapshot, 1)->runs->len, ==, 0);
	g_assert_true(g_pattern_match_simple("CPU 1 *halted*", snapshot->notes->pdata[0]));
	snapshot_free(snapshot);
	assert_status("/cpus/1/restarts", "1");
	assert_status("/warnings/0", "CPU 1 *halted*");
	paper_cpu(1)->is_silent = false;
	snapshot = paper_snapshot();
	g_assert_cmpint(g_array_index(buffer_of(snapshot, 1)->runs, struct ring_run, 0).loss, ==,
			RAW_LOSS_TRUNCATED);
	g_assert_cmpuint(snapshot->notes->len, ==, 0);
	snapshot_free(snapshot);
	paper_end();
}

static void test_full_at_the_freeze(void)
{
	struct snapshot *snapshot;
	const GArray *runs;

	paper_build((struct paper_design){ 2, .release = "7.3.0" });
	paper_start(small, NULL);
	paper_cpu(1)->is_full = true;
	snapshot = paper_snapshot();
	runs = buffer_of(snapshot, 1)->runs;
	g_assert_cmpuint(buffer_of(snapshot, 0)->runs->len, ==, 1);
	g_assert_cmpuint(runs->len, ==, 2);
	g_assert_cmpint(g_array_index(runs, struct ring_run, 1).loss, ==, RAW_LOSS_TRUNCATED);
	snapshot_free(snapshot);
	paper_end();
}

static void assert_traced(struct paper_design design, unsigned count, const char *reason)
{
	paper_build(design);
	paper_start(small, NULL);
	paper_call(beat);
	g_assert_cmpuint(count_running(design.cpus), ==, count);
	assert_status("/reason", reason);
	paper_end();
}

static void test_trace_ids(void)
{
	assert_traced((struct paper_design){ 144, .release = "6.8.0" }, 111,
		      "33 of 144 CPUs*111 trace ids for the whole machine*");
	assert_traced((struct paper_design){ 144, .release = "6.12.0" }, 144, "(none)");
	assert_traced((struct paper_design){ 128, "6.12.0", .has_etr = true }, 111,
		      "17 of 128 CPUs*111 trace ids for all the CPUs of one ETR*");
	assert_traced((struct paper_design){ 80, "6.1.0", .has_etr = true }, 48,
		      "32 of 80 CPUs*before Linux 6.3 only CPUs 0 to 47*");
}

static void test_trace_ids_under_scope(void)
{
	const struct scope_place place = { .path = (char *)"/service", .fd = -1 };
	const struct trace_buffer *buffer;
	struct snapshot *snapshot;
	bool is_taken[128] = { 0 };

	paper_build((struct paper_design){ 80, "6.12.0", .has_etr = true });
	paper_start(small, &place);
	g_assert_cmpuint(count_running(80), ==, 80);
	paper_run_scope(70, 0x10);
	snapshot = paper_snapshot();
	buffer = buffer_of(snapshot, 0);
	for (unsigned i = 0; i < buffer->units->len; i++) {
		const struct raw_unit *unit = &g_array_index(buffer->units, struct raw_unit, i);

		g_assert_false(is_taken[unit->trace_id]);
		g_assert_true((unit->trace_id == 0x10) == (unit->cpu == 70));
		is_taken[unit->trace_id] = true;
	}
	g_assert_true(is_taken[0x10]);
	snapshot_free(snapshot);
	paper_end();
}

static void test_guests(void)
{
	paper_build((struct paper_design){ 1, "6.12.0", .has_etr = true });
	paper_write("10:232", "sys/class/misc/kvm/dev");
	paper_start(small, NULL);
	g_assert_true(paper_cpu(0)->attr.exclude_guest);
	assert_status("/warnings", "[ ]");
	paper_write("-1", "sys/bus/coresight/devices/ete0/ts_source");
	paper_start(small, NULL);
	assert_status("/warnings/0", "*cannot keep KVM guests out*");
	paper_start((struct capture_config){ .memory = MIB, .guests = true }, NULL);
	g_assert_false(paper_cpu(0)->attr.exclude_guest);
	assert_status("/warnings", "[ ]");
	paper_end();
}

static void test_scatter_gather_on_older_kernels(void)
{
	const char *const signs[][2] = {
		{ NULL, NULL },
		{ ETR "/mgmt/devid", "0x340" },
		{ ETR "/../iommu_group/type", "DMA-FQ" },
		{ ETR "/connections/out:0", NULL },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(signs); i++) {
		paper_build((struct paper_design){ 2, "6.1.0", .has_etr = true });
		if (signs[i][1])
			paper_write(signs[i][1], "%s", signs[i][0]);
		else if (signs[i][0])
			paper_link("../../catu0", "%s", signs[i][0]);
		paper_start(defaults, NULL);
		assert_ring_size(signs[i][0] ? 64 * MIB : 32 * MIB);
		paper_end();
	}
}

static void test_large_etr_only_if_asked(void)
{
	paper_build((struct paper_design){ 96, "6.12.0", .has_etr = true });
	paper_write("auto flat tmc-sg", ETR "/buf_modes_available");
	paper_start((struct capture_config){ .memory = 384 * MIB, .memory_is_set = true }, NULL);
	assert_status("/warnings/0", "*copies the 128 MiB of tmc_etr0 with interrupts off*");
	paper_start((struct capture_config){ .memory = 384 * MIB }, NULL);
	assert_ring_size(64 * MIB);
	g_assert_cmpuint(paper_etr_size(), ==, 64 * MIB);
	assert_status("/warnings", "[ ]");
	paper_end();
}

static void test_etr_shrinks_without_sleep(void)
{
	paper_build((struct paper_design){ 4, "6.12.0", .has_etr = true, .etr_memory = 5 * MIB });
	paper_start(defaults, NULL);
	paper_call(beat);
	assert_ring_size(4 * MIB);
	g_assert_cmpuint(paper_etr_size(), ==, 4 * MIB);
	g_assert_cmpuint(count_running(4), ==, 4);
	paper_end();
}

static void test_start_from_another_cpu(void)
{
	struct snapshot *snapshot;

	paper_build((struct paper_design){ 8, "6.12.0", .first_barred_cpu = 5 });
	paper_start(small, NULL);
	assert_status("/warnings/0", "CPU 5 and 2 more had to be started from another CPU*");
	snapshot = paper_snapshot();
	g_assert_true(g_pattern_match_simple("CPU 5 *no thread ids*", snapshot->notes->pdata[0]));
	snapshot_free(snapshot);
	paper_end();
}

/* All the rings halt while nobody empties them, as they do during a collection. */
static void test_restarts_end_and_let_triggers_pass(void)
{
	paper_build(
		(struct paper_design){ 128, "6.12.0", .midr = NEOVERSE_N2, .fill_ns = NS_PER_MS });
	paper_start(small, NULL);
	assert_status("/cpus/0/strategy", "trbe-writable");
	g_assert_cmpint(paper_simulate(10 * NS_PER_MS, 100 * NS_PER_MS), <, NS_PER_MS / 2);
	g_assert_cmpuint(count_running(128), ==, 128);
	assert_status("/cpus/127/restarts", "?");
	paper_end();
}

int main(int argc, char **argv)
{
	sd_event *loop;
	int status;

	g_test_init(&argc, &argv, NULL);
	g_assert_true(sd_event_new(&loop) >= 0 && jobs_attach(loop, NULL));
	g_test_add_func("/idle/awake-where-it-loses-the-trbe", test_awake_where_idle_loses_trbe);
	g_test_add_func("/idle/allowed-elsewhere", test_may_sleep_elsewhere);
	g_test_add_func("/idle/no-trace-at-risk-unless-asked", test_no_trace_at_risk_unless_asked);
	g_test_add_func("/idle/silent-cpu-is-halted", test_silent_cpu_is_halted);
	g_test_add_func("/freeze/full-trbe-is-a-gap", test_full_at_the_freeze);
	g_test_add_func("/ids/limits-are-named", test_trace_ids);
	g_test_add_func("/ids/under-a-scope", test_trace_ids_under_scope);
	g_test_add_func("/guests/only-if-asked", test_guests);
	g_test_add_func("/etr/scatter-gather-on-older-kernels",
			test_scatter_gather_on_older_kernels);
	g_test_add_func("/etr/large-only-if-asked", test_large_etr_only_if_asked);
	g_test_add_func("/etr/shrinks-without-sleep", test_etr_shrinks_without_sleep);
	g_test_add_func("/start/from-another-cpu", test_start_from_another_cpu);
	g_test_add_func("/restarts/end-and-let-triggers-pass",
			test_restarts_end_and_let_triggers_pass);
	status = g_test_run();
	jobs_detach();
	sd_event_unref(loop);
	return status;
}
