#include "client/views/comparison.h"

#include <math.h>
#include <string.h>

#define LEAST_CHANGE 0.1
/* Of two shares that are really equal, one pair in 370 is this many standard errors apart. */
#define STANDARD_ERRORS 3.0
/* By this factor a part of a call must outlast all other calls, to be shown in their place. */
#define OUTLASTING 2

static struct compared_side measure_side(const struct comparison *comparison, int side,
					 const char *name)
{
	const struct named_profile *profile = &comparison->profiles[side];
	const struct named_totals *totals = g_hash_table_lookup(profile->functions, name);
	const struct named_totals known = totals ? *totals : (struct named_totals){ 0 };
	const double divisor = (double)(comparison->basis == PER_CALL	     ? known.calls
					: comparison->basis == PER_ROOT_CALL ? profile->roots
									     : profile->weight);
	struct compared_side measured = { totals, (double)known.calls, NAN, NAN, false };

	if (divisor <= 0)
		return measured;
	if (comparison->basis == PER_ROOT_CALL)
		measured.calls /= divisor;
	measured.cost =
		(comparison->by_time ? (double)known.ns : (double)known.instructions) / divisor;
	measured.self_cost =
		(comparison->by_time ? (double)known.self_ns : (double)known.self_instructions) /
		divisor;
	return measured;
}

static double length_of(const struct comparison *comparison, struct longest_call call)
{
	return comparison->by_time ? (double)call.ns : (double)call.instructions;
}

/* A hang is a call that has not ended, and no mean of whole calls shows it. */
static void prefer_long_part(const struct comparison *comparison, struct compared_side *side,
			     const struct named_totals *other)
{
	double part, others;

	if (comparison->basis != PER_CALL || !side->totals || !other || !other->calls)
		return;
	part = length_of(comparison, side->totals->longest_part);
	others = MAX(length_of(comparison, other->longest_whole),
		     length_of(comparison, other->longest_part));
	if (part > OUTLASTING * MAX(others, length_of(comparison, side->totals->longest_whole)))
		*side = (struct compared_side){ side->totals, 1, part, NAN, true };
}

static bool may_be_chance(const struct comparison *comparison, double a, double b)
{
	const double in_a = (double)comparison->profiles[SIDE_A].weight,
		     in_b = (double)comparison->profiles[SIDE_B].weight;
	const double pooled = (a * in_a + b * in_b) / (in_a + in_b);

	return (b - a) * (b - a) <
	       STANDARD_ERRORS * STANDARD_ERRORS * pooled * (1 - pooled) * (1 / in_a + 1 / in_b);
}

static enum change_verdict judge(const struct comparison *comparison, const struct compared_side *a,
				 const struct compared_side *b)
{
	const bool is_small = ABS(b->cost - a->cost) <= LEAST_CHANGE * a->cost;

	if (comparison->basis == SHARE_OF_SAMPLES && may_be_chance(comparison, a->cost, b->cost))
		return is_small ? VERDICT_SAME : VERDICT_UNKNOWN;
	if (!a->totals || !b->totals)
		return a->totals ? VERDICT_GONE : VERDICT_NEW;
	if (isnan(a->cost) || isnan(b->cost))
		return VERDICT_UNKNOWN;
	if (is_small)
		return VERDICT_SAME;
	return b->cost > a->cost ? VERDICT_SLOWER : VERDICT_FASTER;
}

static double known_or_zero(double cost)
{
	return isnan(cost) ? 0 : cost;
}

static void add_function(const struct comparison *comparison, GArray *functions, const char *name)
{
	struct compared_function function = { name,
					      .sides = { measure_side(comparison, SIDE_A, name),
							 measure_side(comparison, SIDE_B, name) } };
	const struct compared_side *a = &function.sides[SIDE_A], *b = &function.sides[SIDE_B];

	prefer_long_part(comparison, &function.sides[SIDE_A], b->totals);
	prefer_long_part(comparison, &function.sides[SIDE_B], a->totals);
	function.verdict = judge(comparison, a, b);
	function.impact = ABS(known_or_zero(b->cost) - known_or_zero(a->cost));
	if (comparison->basis == PER_CALL)
		function.impact *= b->totals ? b->calls : a->calls;
	g_array_append_val(functions, function);
}

static int compare_functions(const void *a, const void *b)
{
	const struct compared_function *x = a, *y = b;

	return COMPARE(x->verdict, y->verdict) ?: COMPARE(y->impact, x->impact) ?: strcmp(x->name, y->name);
}

GArray *comparison_run(const struct comparison *comparison)
{
	GArray *functions = g_array_new(false, false, sizeof(struct compared_function));
	GHashTableIter each;
	void *name;

	for (int side = SIDE_A; side < N_SIDES; side++) {
		g_hash_table_iter_init(&each, comparison->profiles[side].functions);
		while (g_hash_table_iter_next(&each, &name, NULL))
			if (side == SIDE_A ||
			    !g_hash_table_contains(comparison->profiles[SIDE_A].functions, name))
				add_function(comparison, functions, name);
	}
	g_array_sort(functions, compare_functions);
	return functions;
}
