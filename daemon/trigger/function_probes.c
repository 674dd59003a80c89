#include "daemon/trigger/function_probes.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/sysfs.h"
#include "common/units.h"
#include "daemon/sandbox.h"
#include "daemon/trigger/function_reply.h"
#include "daemon/trigger/slow_calls.h"
#include "daemon/trigger/subject.h"

#define UPROBE_PMU "/sys/bus/event_source/devices/uprobe"
#define UPROBE_RETURN 1
#define SEARCH_TIMEOUT_NS (120 * NS_PER_S)

struct function_probes {
	struct probes *probes;
	struct slow_calls *calls;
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

/* By descriptor, so that the probes go on the very file that was searched. */
static bool add_uprobes(struct probes *probes, int image, const uint64_t *offsets, uint32_t count,
			uint64_t flags, int tag, GError **error)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", image);
	int64_t type = sysfs_number(-1, UPROBE_PMU "/type");

	if (type < 0)
		return fail(error, "this kernel has no uprobes");
	for (uint32_t i = 0; i < count; i++) {
		const struct perf_event_attr attr = {
			.type = (uint32_t)type,
			.config = flags,
			.uprobe_path = (uintptr_t)path,
			.probe_offset = offsets[i],
		};

		if (!probes_add(probes, attr, NULL, tag, error)) {
			g_prefix_error(error, "cannot place a uprobe: ");
			return false;
		}
	}
	return true;
}

static bool add_exits(struct probes *probes, int image, const struct function_reply *reply,
		      GError **error)
{
	if (reply->ending == ENDING_BY_RETURN_PROBE)
		return add_uprobes(probes, image, reply->entries, reply->n_entries, UPROBE_RETURN,
				   PROBE_EXIT, error);
	return add_uprobes(probes, image, reply->exits, reply->n_exits, 0, PROBE_EXIT, error);
}

struct function_probes *function_probes_new(struct rule *rule, int image,
					    const struct worker_config *worker,
					    const char **ret_note, GError **error)
{
	AUTO(function_probes) struct function_probes *probes = g_new0(struct function_probes, 1);
	int64_t threshold_ns = rule->config->function.slower_than_ns;
	struct probe_reader reader = { take_entry, NULL, rule };
	struct function_reply reply;

	if (!ask_worker(rule->config, image, worker, &reply, error) ||
	    !check_finding(rule->config, &reply, error))
		return NULL;
	if (threshold_ns) {
		probes->calls = slow_calls_new(threshold_ns, take_slow_call, rule);
		reader = slow_calls_reader(probes->calls);
	}
	probes->probes = probes_new(rule, reader, error);
	if (!probes->probes || (threshold_ns && !add_exits(probes->probes, image, &reply, error)) ||
	    !add_uprobes(probes->probes, image, reply.entries, reply.n_entries, 0, PROBE_ENTRY,
			 error))
		return NULL;
	probes_start(probes->probes);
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
	g_free(probes);
}
