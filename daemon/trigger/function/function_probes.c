#include "daemon/trigger/function/function_probes.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/sysfs.h"
#include "common/units.h"
#include "daemon/sandbox.h"
#include "daemon/trigger/function/function_reply.h"
#include "daemon/trigger/function/slow_calls.h"
#include "daemon/trigger/subject.h"

#define UPROBE_PMU "/sys/bus/event_source/devices/uprobe"
#define UPROBE_RETURN 1
#define SEARCH_TIMEOUT_NS (120 * NS_PER_S)

struct function_probes {
	struct probes *probes;
	struct slow_calls *calls;
	/* By descriptor, so that the probes go on the very file that was searched. */
	int file;
	char *path;
};

static char *describe(const struct event *event)
{
	const struct rule_config *config = event->detail;
	g_autofree char *process = describe_process(event->pid);

	if (!config->function.slower_than_ns)
		return g_strdup_printf("%s was called in %s", config->function.name, process);
	return g_strdup_printf("%s took longer than %s in %s", config->function.name,
			       format_duration(config->function.slower_than_ns).text, process);
}

static void take_entry(void *context, const struct sample *sample)
{
	struct rule *rule = context;

	gate_event(rule, &(struct event){ sample->pid, sample->tid, sample->cpu, sample->at_ns,
					  describe, rule->config });
}

/* The link is not followed, since the program may be on a dead mount. */
static bool is_alive(int pid, int tid)
{
	g_autofree char *link = g_strdup_printf("/proc/%d/task/%d/exe", pid, tid);
	char first;

	return readlink(link, &first, 1) > 0;
}

static void take_slow_call(void *context, const struct open_call *call, bool returned)
{
	struct rule *rule = context;

	if (returned || is_alive(call->pid, call->tid))
		gate_event(rule, &(struct event){ call->pid, call->tid, call->cpu,
						  call->entered_ns +
							  rule->config->function.slower_than_ns,
						  describe, rule->config });
}

static bool offsets_fit(const uint64_t *offsets, uint32_t count, uint32_t room, int image)
{
	struct stat status;

	if (count > room || fstat(image, &status) < 0)
		return false;
	for (uint32_t i = 0; i < count; i++)
		if (offsets[i] >= (uint64_t)status.st_size)
			return false;
	return true;
}

static bool ask_worker(const struct rule_config *config, int image,
		       const struct worker_config *worker, struct function_reply *reply,
		       GError **error)
{
	const struct sandbox_job job = {
		.arguments = (const char *[]){ FIND_FUNCTION_VERB, config->function.name, NULL },
		.input = image,
		.directory = -1,
		.captured = STDOUT_FILENO,
		.timeout_ns = SEARCH_TIMEOUT_NS,
	};
	g_autoptr(GString) output = g_string_new(NULL);

	if (!sandbox_run(worker, &job, output, error)) {
		g_prefix_error(error, "cannot read the symbols of %s: ", config->function.image);
		return false;
	}
	memset(reply, 0xff, sizeof(*reply));
	memcpy(reply, output->str, MIN(output->len, sizeof(*reply)));
	return (output->len == sizeof(*reply) && reply->finding < N_FUNCTION_FINDINGS &&
		(reply->finding != FUNCTION_FOUND || reply->n_entries) &&
		offsets_fit(reply->entries, reply->n_entries, MAX_FUNCTION_ENTRIES, image) &&
		offsets_fit(reply->exits, reply->n_exits, MAX_FUNCTION_EXITS, image)) ||
	       fail(error, "the worker's reply about %s makes no sense", config->function.image);
}

static bool check_finding(const struct rule_config *config, const struct function_reply *reply,
			  GError **error)
{
	static const char *const problems[N_FUNCTION_FINDINGS] = {
		[FUNCTION_NOT_ELF] = "the file is not an ELF program or library",
		[FUNCTION_FOREIGN] = "the file is for another architecture",
		[FUNCTION_MISSING] = "no such function was found; the name is missing from its "
				     "symbols, or the function was inlined away",
		[FUNCTION_STRIPPED] = "no such function was found, and the file is stripped; "
				      "install its debug symbols",
		[FUNCTION_INLINED] = "the function was inlined away: it has no entry of its own",
		[FUNCTION_INDIRECT] = "it is an indirect function; name one of its implementations",
		[FUNCTION_AMBIGUOUS] = "too many functions have that name; add its parameters",
	};
	const char *problem = problems[reply->finding];

	if (!problem && config->function.slower_than_ns && reply->ending >= ENDING_UNKNOWN)
		problem = "the end of its calls cannot be probed safely; time a function that it "
			  "calls";
	return !problem ||
	       fail(error, "%s in %s: %s", config->function.name, config->function.image, problem);
}

static bool hold_file(struct function_probes *probes, int image, GError **error)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", image);

	probes->file = open(path, O_PATH | O_CLOEXEC);
	probes->path = g_strdup_printf("/proc/self/fd/%d", probes->file);
	return probes->file >= 0 || fail_errno(error, "cannot keep the program open");
}

static void add_uprobes(const struct function_probes *probes, struct perf_event_attr attr,
			const uint64_t *offsets, uint32_t count, int tag)
{
	attr.uprobe_path = (uintptr_t)probes->path;
	for (uint32_t i = 0; i < count; i++) {
		attr.probe_offset = offsets[i];
		probes_add(probes->probes, attr, NULL, tag);
	}
}

static bool plan_uprobes(const struct function_probes *probes, const struct function_reply *reply,
			 GError **error)
{
	int64_t type = sysfs_number(-1, UPROBE_PMU "/type");
	const struct perf_event_attr plain = { .type = (uint32_t)type };
	const struct perf_event_attr returning = { .type = plain.type, .config = UPROBE_RETURN };

	if (type < 0)
		return fail(error, "this kernel has no uprobes");
	if (probes->calls && reply->ending == ENDING_BY_RETURN_PROBE)
		add_uprobes(probes, returning, reply->entries, reply->n_entries, PROBE_EXIT);
	else if (probes->calls)
		add_uprobes(probes, plain, reply->exits, reply->n_exits, PROBE_EXIT);
	add_uprobes(probes, plain, reply->entries, reply->n_entries, PROBE_ENTRY);
	return true;
}

bool function_probes_cover(struct function_probes *probes, GError **error)
{
	if (probes_cover(probes->probes, error))
		return true;
	g_prefix_error(error, "cannot place a uprobe: ");
	return false;
}

struct function_probes *function_probes_new(struct rule *rule, int image,
					    const struct worker_config *worker,
					    const char **ret_note, GError **error)
{
	AUTO(function_probes) struct function_probes *probes = g_new0(struct function_probes, 1);
	int64_t threshold_ns = rule->config->function.slower_than_ns;
	struct probe_reader reader = { take_entry, NULL, rule };
	struct function_reply reply;

	if (!hold_file(probes, image, error) ||
	    !ask_worker(rule->config, image, worker, &reply, error) ||
	    !check_finding(rule->config, &reply, error))
		return NULL;
	if (threshold_ns) {
		probes->calls = slow_calls_new(threshold_ns, take_slow_call, rule);
		reader = slow_calls_reader(probes->calls);
	}
	probes->probes = probes_new(rule, reader, error);
	if (!probes->probes || !plan_uprobes(probes, &reply, error) ||
	    !function_probes_cover(probes, error))
		return NULL;
	*ret_note = threshold_ns && reply.ending == ENDING_BY_EXITS_EARLY
			    ? "a call that ends by jumping to a library, or through a pointer, is "
			      "timed up to that jump"
			    : NULL;
	return g_steal_pointer(&probes);
}

void function_probes_free(struct function_probes *probes)
{
	if (!probes)
		return;
	probes_free(probes->probes);
	slow_calls_free(probes->calls);
	close_fd(&probes->file);
	g_free(probes->path);
	g_free(probes);
}
