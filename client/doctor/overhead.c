#include "client/doctor/overhead.h"

#include <stdlib.h>

#include "client/doctor/machine.h"
#include "common/base/units.h"
#include "common/cli/terminal.h"

#define PAIRS 15
#define RUN_NS (100 * NS_PER_MS)
#define SORTED 1024
/* The daemon resumes by itself if doctor is killed. */
#define PAUSE_NS (10 * NS_PER_S)
#define MAX_FILL_NS (2 * NS_PER_S)
#define EMULATED_PAIRS 3

struct measured_overhead {
	int pairs;
	double percents[PAIRS]; /* sorted */
	int64_t covers_ns;
	bool ring_filled;
	char *meaningless; /* why, or NULL */
};

static int64_t monotonic_ns(void)
{
	return g_get_monotonic_time() * NS_PER_US;
}

static int compare_numbers(const void *a, const void *b)
{
	return COMPARE(*(const double *)a, *(const double *)b);
}

/* Sorting is dense in branches and indirect calls, which is what makes trace. */
static void sort_once(void)
{
	static double numbers[SORTED];
	uint32_t seed = 1;

	for (size_t i = 0; i < SORTED; i++)
		numbers[i] = seed = seed * 1664525 + 1013904223;
	qsort(numbers, SORTED, sizeof(*numbers), compare_numbers);
}

/* Returns the time that one sort took. */
static double work_for(int64_t ns)
{
	int64_t start = monotonic_ns(), now, rounds = 0;

	do {
		sort_once();
		rounds++;
	} while ((now = monotonic_ns()) - start < ns);
	return (double)(now - start) / (double)rounds;
}

static bool time_run(struct examined_daemon *examined, bool recorded, double *ret_time,
		     GError **error)
{
	if (!daemon_switch(examined->bus, recorded ? -1 : PAUSE_NS, error) ||
	    !examined_daemon_refresh(examined, error))
		return false;
	if (recorded && !number_in(examined->status, "recording"))
		return fail(error, "recording did not resume: %s",
			    text_in(examined->status, "reason"));
	work_for(RUN_NS / 10);
	*ret_time = work_for(RUN_NS);
	return true;
}

/* Which comes first alternates, so that a drift of the machine's speed cancels out. */
static bool time_pairs(struct examined_daemon *examined, struct measured_overhead *overhead,
		       GError **error)
{
	for (int pair = 0; pair < overhead->pairs; pair++) {
		bool first = pair % 2;
		double times[2];

		if (!time_run(examined, first, &times[first], error) ||
		    !time_run(examined, !first, &times[!first], error))
			return false;
		overhead->percents[pair] = 100 * (times[true] / times[false] - 1);
	}
	qsort(overhead->percents, (size_t)overhead->pairs, sizeof(double), compare_numbers);
	return true;
}

/* The ring is full once it reaches clearly less far back than the work has run. */
static bool fill_ring(struct examined_daemon *examined, int cpu, struct measured_overhead *overhead,
		      GError **error)
{
	for (int64_t worked = RUN_NS; worked <= MAX_FILL_NS && !overhead->ring_filled;
	     worked += RUN_NS) {
		work_for(RUN_NS);
		if (!examined_daemon_refresh(examined, error))
			return false;
		overhead->covers_ns = number_in(examined_daemon_cpu(examined, cpu), "covers_ns");
		overhead->ring_filled = overhead->covers_ns < worked / 2;
	}
	return true;
}

static bool has_spe(const struct examined_daemon *examined)
{
	return number_in(examined_daemon_source(examined, "spe"), "recording");
}

static void overhead_to_json(json_object *json, const struct examined_daemon *examined,
			     const struct measured_overhead *overhead)
{
	json_set_text(json, "mode", text_in(examined->status, "mode"));
	json_set_bool(json, "with_spe", has_spe(examined));
	json_set_int(json, "pairs", overhead->pairs);
	json_set(json, "median_percent", json_real(overhead->percents[overhead->pairs / 2]));
	json_set(json, "lower_quartile_percent",
		 json_real(overhead->percents[overhead->pairs / 4]));
	json_set(json, "upper_quartile_percent",
		 json_real(overhead->percents[overhead->pairs * 3 / 4]));
	json_set_int(json, "covers_ns", overhead->covers_ns);
	json_set_bool(json, "ring_filled", overhead->ring_filled);
	json_set_text(json, "meaningless", overhead->meaningless);
}

static void print_overhead(const struct examined_daemon *examined,
			   const struct measured_overhead *overhead)
{
	say(STYLE_BOLD, "\n%s%s slows a CPU-bound workload by %.2f%%.\n",
	    examined_daemon_is_sampled(examined) ? "Sampling" : "Tracing",
	    has_spe(examined) ? ", with SPE," : "", overhead->percents[overhead->pairs / 2]);
	say(STYLE_PLAIN,
	    "That is the median of %d interleaved pairs; half lie between %.2f%% and %.2f%%.\n",
	    overhead->pairs, overhead->percents[overhead->pairs / 4],
	    overhead->percents[overhead->pairs * 3 / 4]);
	say(STYLE_PLAIN, "The ring of its CPU covers %s %s.\n",
	    overhead->ring_filled ? "about" : "at least",
	    format_duration(overhead->covers_ns).text);
	if (overhead->meaningless)
		say(STYLE_ALERT, "%s\n", overhead->meaningless);
}

/* No hypervisor passes trace hardware on, so in a virtual machine it is a model. */
static char *why_meaningless(const struct examined_daemon *examined)
{
	g_autofree char *sign = virtual_machine_sign("/");
	bool is_emulated = sign && (has_spe(examined) ||
				    g_file_test("/sys/bus/event_source/devices/cs_etm/cpu0",
						G_FILE_TEST_EXISTS));

	if (!sign || (examined_daemon_is_sampled(examined) && !is_emulated))
		return NULL;
	return g_strdup_printf("This figure means nothing: the machine is emulated (%s).", sign);
}

bool measure_overhead(struct examined_daemon *examined, json_object *json, GError **error)
{
	g_autofree char *meaningless = why_meaningless(examined);
	struct measured_overhead overhead = { meaningless ? EMULATED_PAIRS : PAIRS,
					      .meaningless = meaningless };
	int cpu = examined_daemon_take_cpu(examined);
	bool timed = time_pairs(examined, &overhead, error);

	if (!daemon_switch(examined->bus, -1, timed ? error : NULL) || !timed ||
	    !fill_ring(examined, cpu, &overhead, error))
		return false;
	if (json)
		overhead_to_json(json, examined, &overhead);
	else
		print_overhead(examined, &overhead);
	return true;
}
