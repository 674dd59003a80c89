#include "daemon/trigger/function/function_search.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/runtime/sandbox.h"

#define SEARCH_TIMEOUT_NS (120 * NS_PER_S)

G_STATIC_ASSERT(sizeof(struct function_reply) <= SANDBOX_MAX_OUTPUT);

static bool makes_sense(const struct function_reply *reply, int image)
{
	struct stat status;

	if (reply->finding >= N_FUNCTION_FINDINGS || reply->inlining >= N_INLININGS ||
	    reply->n_points > MAX_FUNCTION_POINTS || reply->shape.n_parts > MAX_FUNCTION_PARTS ||
	    reply->shape.n_slots > MAX_FUNCTION_SLOTS ||
	    reply->inlined_in[FUNCTION_NAME_ROOM - 1] || reply->jumps_to[FUNCTION_NAME_ROOM - 1] ||
	    fstat(image, &status) < 0)
		return false;
	for (uint32_t i = 0; i < reply->n_points; i++)
		if (reply->points[i].offset >= (uint64_t)status.st_size)
			return false;
	return reply->finding != FUNCTION_FOUND ||
	       (reply->n_points && reply->points->roles & POINT_ENTRY);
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
	memcpy(reply, output->str, MIN(output->len, sizeof(*reply)));
	return (output->len == sizeof(*reply) && makes_sense(reply, image)) ||
	       fail(error, "the worker's reply about %s makes no sense", config->function.image);
}

static const char *problem_of(const struct rule_config *config, const struct function_reply *reply)
{
	static const char *const problems[N_FUNCTION_FINDINGS] = {
		[FUNCTION_NOT_ELF] = "the file is not an ELF program or library",
		[FUNCTION_FOREIGN] = "the file is for another architecture",
		[FUNCTION_MISSING] =
			"no such function was found; the name is missing from its symbols, or the function was inlined away",
		[FUNCTION_STRIPPED] =
			"no such function was found, and the file is stripped; install its debug symbols",
		[FUNCTION_INLINED] = "the function was inlined away: it has no entry of its own",
		[FUNCTION_INDIRECT] = "it is an indirect function; name one of its implementations",
		[FUNCTION_AMBIGUOUS] =
			"too many functions have that name; add its parameters, or its whole path",
		[FUNCTION_UNSAFE] =
			"its first instruction cannot be probed safely; name a function that calls it",
	};

	if (reply->finding == FUNCTION_FOUND && config->function.slower_than_ns &&
	    reply->shape.traits & TRAIT_MOVING_STACKS)
		return "its calls cannot be timed: Go moves its stack, and it is in assembly or from before Go 1.18";
	return problems[reply->finding];
}

bool function_search(const struct rule_config *config, int image,
		     const struct worker_config *worker, struct function_reply *ret_reply,
		     GError **error)
{
	const char *problem;

	if (!ask_worker(config, image, worker, ret_reply, error))
		return false;
	problem = problem_of(config, ret_reply);
	return !problem ||
	       fail(error, "%s in %s: %s", config->function.name, config->function.image, problem);
}

static char *remark_on_inlining(const struct function_reply *reply)
{
	switch (reply->inlining) {
	case INLINING_SEEN:
		return g_strdup_printf("it is also inlined%s%s, and those calls are not seen",
				       *reply->inlined_in ? ", as in " : "", reply->inlined_in);
	case INLINING_SUSPECTED:
		return g_strdup(
			"it may also be inlined, and such calls are not seen; only debug information can tell");
	case INLINING_NOT_SEARCHED:
		return g_strdup(
			"the debug information is too large to tell whether it is also inlined");
	default:
		return NULL;
	}
}

static char *remark_on_exits(const struct function_reply *reply)
{
	uint32_t roles = 0;

	for (uint32_t i = 0; i < reply->n_points; i++)
		roles |= reply->points[i].roles;
	if (reply->shape.traits & TRAIT_UNSEEN_EXITS)
		return g_strdup(
			"some of its exits cannot be probed: a call that takes one is not timed to its end, but looked for on its stack at the deadline");
	if (!(roles & POINT_JUMP))
		return NULL;
	return g_strdup_printf(
		"a call that ends by a jump out of it%s%s%s is not timed to its end, but looked for on its stack at the deadline",
		*reply->jumps_to ? " (as to " : "", reply->jumps_to, *reply->jumps_to ? ")" : "");
}

void function_search_remark(const struct rule_config *config, const struct function_reply *reply,
			    GPtrArray *remarks)
{
	char *const found[] = { remark_on_inlining(reply),
				config->function.slower_than_ns ? remark_on_exits(reply) : NULL };

	for (size_t i = 0; i < G_N_ELEMENTS(found); i++)
		if (found[i])
			g_ptr_array_add(remarks, found[i]);
}
