#include "daemon/runtime/kernel_features.h"

#include <errno.h>
#include <string.h>
#include <sys/utsname.h>

#include "common/base/sysfs.h"
#include "common/perf/perf_event.h"
#include "common/perf/pmu_format.h"

#define TRACE_PMU "/sys/bus/event_source/devices/cs_etm"

static const struct {
	const char *name, *since, *effect;
} features[N_KERNEL_FEATURES] = {
	[FEATURE_BPF] = { "BPF programs with BTF", "5.15",
			  "waits, handled faults and the whole stacks of sleeping threads need them" },
	[FEATURE_LOST_COUNTS] = { "counts of lost samples", "6.0",
				  "the events that a storm drops are worked out from the rule's hits" },
	[FEATURE_THREAD_ITERATOR] = { "BPF iterators over one process", "6.1",
				      "stacks are taken later on a machine with many threads" },
	[FEATURE_TRACE_PAUSE] = { "pausing trace at an event", "6.16",
				  "trace runs on until the daemon has woken" },
	[FEATURE_SPARSE_TIMESTAMPS] = { "sparse timestamps", "7.0",
					"a ring with timestamps covers less time" },
};

static _Atomic bool lacking[N_KERNEL_FEATURES];

void kernel_feature_note(enum kernel_feature feature, bool is_lacking)
{
	lacking[feature] = is_lacking;
}

bool kernel_lacks(enum kernel_feature feature)
{
	return lacking[feature];
}

/* A want of rights or room says nothing about the kernel. */
void kernel_features_note_bpf_failure(int code)
{
	if (code != EPERM && code != ENOMEM && code != EMFILE && code != ENFILE)
		kernel_feature_note(FEATURE_BPF, true);
}

static bool refuses_lost_counts(void)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_DUMMY,
					.read_format = PERF_FORMAT_LOST,
					.disabled = true,
					.exclude_kernel = true };
	AUTO_FD int fd = perf_event_open_fd(&attr, 0, -1, -1);

	return fd < 0 && errno == EINVAL;
}

bool has_pausable_trace(void)
{
	struct utsname machine;

	return uname(&machine) == 0 && strverscmp(machine.release, "6.16") >= 0 &&
	       sysfs_exists(TRACE_PMU);
}

void kernel_features_examine(void)
{
	g_autofree char *timestamp = sysfs_text(TRACE_PMU "/format/timestamp");

	kernel_feature_note(FEATURE_LOST_COUNTS, refuses_lost_counts());
	kernel_feature_note(FEATURE_TRACE_PAUSE, sysfs_exists(TRACE_PMU) && !has_pausable_trace());
	kernel_feature_note(FEATURE_SPARSE_TIMESTAMPS,
			    pmu_format_width(pmu_format_parse(timestamp)) == 1);
}

void kernel_features_status(json_object *status)
{
	json_object *lacks = json_set_array(status, "kernel_lacks");

	for (enum kernel_feature feature = 0; feature < N_KERNEL_FEATURES; feature++) {
		json_object *lack;

		if (!kernel_lacks(feature))
			continue;
		lack = json_append_object(lacks);
		json_set_text(lack, "feature", features[feature].name);
		json_set_text(lack, "since", features[feature].since);
		json_set_text(lack, "effect", features[feature].effect);
	}
}
