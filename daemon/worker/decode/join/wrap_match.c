/* Neither side need reach the thread's first frame, so the outermost frame of one is laid against
 * each frame of the other, and the two are compared inwards by function and return address. Frames
 * that agree may still be two calls, if one ended and the next began in the gap. So a call must
 * also be long beside the gap, and one that is not recursive must fix how the sides line up.
 */
#include "daemon/worker/decode/join/wrap_match.h"

/* How many times as long as something a call must be to count as long beside it. */
#define LONG 16
/* Calls that follow one another must be this long beside the gap, since one may end in it. */
#define LONG_IF_REPEATED 64
/* Two lengths within this ratio are alike. */
#define ALIKE 1.5

struct wrap_sides {
	const struct held_segment *held;
	const struct stack *stack;
	double gap;
};

const struct stack_reading *caller_exit(const struct stack *stack, unsigned index)
{
	return index + 1 < stack->callers->len ? &stack_caller(stack, index + 1)->since
					       : &stack->now;
}

static struct continued_call call_from(const struct held_segment *held, unsigned first,
				       unsigned caller)
{
	unsigned last = first;

	while (last + 1 < held->frames->len && (held_frame(held, last + 1)->flags & CALL_TAIL ||
						held_frame(held, last)->flags & CALL_EXCEPTION))
		last++;
	return (struct continued_call){ caller, first, last };
}

static bool has_same_site(const struct wrap_sides *sides, struct continued_call call)
{
	const uint64_t address = stack_caller(sides->stack, call.caller)->address;

	return address && call.last + 1 < sides->held->frames->len &&
	       held_frame(sides->held, call.last + 1)->return_address == address;
}

static bool has_same_function(const struct wrap_sides *sides, struct continued_call call)
{
	const struct function *function = stack_caller(sides->stack, call.caller)->function;
	const bool has_bounds = function->image && function != &function->image->unnamed;

	return held_frame(sides->held, call.last)->function == function &&
	       (has_bounds || has_same_site(sides, call));
}

static bool is_outermost_of_its_function(const struct wrap_sides *sides, struct continued_call call)
{
	const struct function *function = stack_caller(sides->stack, call.caller)->function;

	for (unsigned i = 0; i < call.first; i++)
		if (held_frame(sides->held, i)->function == function)
			return false;
	for (unsigned i = call.caller + 1; i < sides->stack->callers->len; i++)
		if (stack_caller(sides->stack, i)->function == function)
			return false;
	return true;
}

/* What both sides have seen of the call's function. */
static struct tally_entry tally_of_both(const struct wrap_sides *sides, struct continued_call call)
{
	struct tally_entry sum =
		tally_of(&sides->held->tally, held_frame(sides->held, call.last)->function);
	const struct tally_entry later =
		tally_of(&sides->stack->tally, stack_caller(sides->stack, call.caller)->function);

	sum.instructions += later.instructions;
	sum.frames[0] += later.frames[0];
	sum.frames[1] += later.frames[1];
	return sum;
}

static bool are_alike(double a, double b)
{
	return a <= ALIKE * b && b <= ALIKE * a;
}

static bool outlasts_gap(const struct wrap_sides *sides, struct continued_call call)
{
	const struct tally_entry seen = tally_of_both(sides, call);
	const double before = (double)(sides->held->end.instruction -
				       held_frame(sides->held, call.last)->entry.instruction);
	const double after = (double)(caller_exit(sides->stack, call.caller)->instruction -
				      sides->stack->segment_start.instruction);
	double usual;

	if (seen.frames[0] <= 2)
		return before + after >= LONG * sides->gap;
	usual = ((double)seen.instructions - before - after) / (seen.frames[0] - 2);
	if (usual >= LONG_IF_REPEATED * sides->gap)
		return before + after >= LONG_IF_REPEATED * sides->gap &&
		       !(are_alike(before, usual) && are_alike(after, usual));
	/* Two calls in a row would both have to be far longer than the others. */
	return MIN(before, after) >= LONG * MAX(usual, sides->gap);
}

/* A recursive call counts only as the caller of one that is sure. */
static void follow_inwards(const struct wrap_sides *sides, struct continued_call call,
			   GArray *calls)
{
	unsigned sure = 0;

	while (has_same_function(sides, call)) {
		const bool is_outermost = is_outermost_of_its_function(sides, call);

		if (is_outermost && !outlasts_gap(sides, call))
			break;
		g_array_append_val(calls, call);
		if (is_outermost && (sure || !tally_of_both(sides, call).frames[1]))
			sure = calls->len;
		if (!call.caller || !has_same_site(sides, call))
			break;
		call = call_from(sides->held, call.last + 1, call.caller - 1);
	}
	g_array_set_size(calls, sure);
}

/* Returns false if @calls has another match already. */
static bool try_match(const struct wrap_sides *sides, struct continued_call outermost,
		      GArray *calls)
{
	g_autoptr(GArray) found = g_array_new(false, false, sizeof(outermost));

	follow_inwards(sides, outermost, found);
	if (found->len && calls->len)
		return false;
	g_array_append_vals(calls, found->data, found->len);
	return true;
}

GArray *wrap_match(const struct held_segment *held, const struct stack *stack, double gap)
{
	GArray *calls = g_array_new(false, false, sizeof(struct continued_call));
	const struct wrap_sides sides = { held, stack, gap };
	const unsigned root = stack->callers->len - 1;
	bool is_sure = true;

	for (unsigned caller = 0; is_sure && caller < root; caller++)
		is_sure = try_match(&sides, call_from(held, 0, caller), calls);
	for (unsigned first = 0; is_sure && first < held->frames->len;) {
		const struct continued_call call = call_from(held, first, root);

		is_sure = try_match(&sides, call, calls);
		first = call.last + 1;
	}
	return g_array_set_size(calls, is_sure ? calls->len : 0);
}
