#include "client/support/shared_path.h"

#include "common/session/samples.h"

/* In per cent of the samples: what a name needs. */
#define NAME_SHARE 80

enum direction { TO_CALLEES = -1, TO_CALLERS = 1 };

/* A sample's stack, without the kernel. */
struct ballot {
	GArray *functions; /* their ids, innermost first */
	int anchor;	   /* the index of the shared function's outermost call */
	uint32_t marker;   /* the function that says why the stack is cut short, or 0 */
};

static struct ballot *ballot_new(struct session *session, uint32_t id, uint32_t function_id,
				 const GArray *outer)
{
	struct ballot *ballot = g_new0(struct ballot, 1);

	ballot->functions = g_array_new(false, false, sizeof(uint32_t));
	for (; id; id = sample_frame(session, id)->parent) {
		const struct sample_frame *frame = sample_frame(session, id);

		if (outer && functions_hold(outer, frame->function_id))
			break;
		if (frame->function_id == function_id)
			ballot->anchor = (int)ballot->functions->len;
		if (frame_is_marker(session, id))
			ballot->marker = frame->function_id;
		else if (!frame->kernel)
			g_array_append_val(ballot->functions, frame->function_id);
	}
	return ballot;
}

static void ballot_free(void *ballot)
{
	g_array_unref(((struct ballot *)ballot)->functions);
	g_free(ballot);
}

/* The function that is @offset calls from the shared one; 0 beyond the stack's ends. */
static uint32_t vote_of(const struct ballot *ballot, int offset)
{
	const int index = ballot->anchor + offset;

	return index >= 0 && index < (int)ballot->functions->len
		       ? g_array_index(ballot->functions, uint32_t, index)
		       : 0;
}

/* The vote of more than half, if there is one. */
static uint32_t leading_vote(const GPtrArray *voters, int offset)
{
	uint32_t leader = 0;

	for (unsigned i = 0, lead = 0; i < voters->len; i++) {
		if (!lead)
			leader = vote_of(voters->pdata[i], offset);
		lead = leader == vote_of(voters->pdata[i], offset) ? lead + 1 : lead - 1;
	}
	return leader;
}

/* A stack that is cut short has no say in the callers that it lacks. Returns one's marker, or 0. */
static uint32_t excuse_cut_stacks(GPtrArray *voters, int offset)
{
	uint32_t marker = 0;

	for (unsigned i = voters->len; i-- > 0;) {
		const struct ballot *ballot = voters->pdata[i];

		if (ballot->marker && !vote_of(ballot, offset)) {
			marker = ballot->marker;
			g_ptr_array_remove_index_fast(voters, i);
		}
	}
	return marker;
}

static void add_name(GPtrArray *path, enum direction direction, const char *name)
{
	g_ptr_array_insert(path, direction == TO_CALLEES ? 0 : -1, g_strdup(name));
}

static void extend_path(GPtrArray *path, struct session *session, const GPtrArray *ballots,
			enum direction direction)
{
	g_autoptr(GPtrArray) voters = g_ptr_array_new();
	unsigned against = 0;

	g_ptr_array_extend(voters, (GPtrArray *)ballots, NULL, NULL);
	for (int offset = direction;; offset += direction) {
		const uint32_t marker =
			direction == TO_CALLERS ? excuse_cut_stacks(voters, offset) : 0;
		const uint32_t leader = leading_vote(voters, offset);

		if (!voters->len) {
			add_name(path, direction, session_function(session, marker)->name);
			return;
		}
		for (unsigned i = voters->len; i-- > 0;)
			if (vote_of(voters->pdata[i], offset) != leader) {
				g_ptr_array_remove_index_fast(voters, i);
				against++;
			}
		if (100 * voters->len < NAME_SHARE * (voters->len + against)) {
			if (direction == TO_CALLERS)
				add_name(path, direction, "...");
			return;
		}
		if (!leader)
			return;
		add_name(path, direction, session_function(session, leader)->label);
	}
}

GPtrArray *path_of_samples(struct session *session, const GArray *samples, uint32_t function_id,
			   const GArray *outer, bool with_callees)
{
	g_autoptr(GPtrArray) ballots = g_ptr_array_new_with_free_func(ballot_free);
	GPtrArray *path = path_of_words(session_function(session, function_id)->label);

	if (!samples->len)
		return path;
	for (unsigned i = 0; i < samples->len; i++)
		g_ptr_array_add(ballots,
				ballot_new(session, g_array_index(samples, struct sample, i).frame,
					   function_id, outer));
	if (with_callees)
		extend_path(path, session, ballots, TO_CALLEES);
	extend_path(path, session, ballots, TO_CALLERS);
	return path;
}
