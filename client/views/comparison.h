/* Two profiles, function by function. Sessions cover different lengths of time, so what is compared
 * is a rate, never a total.
 */
#pragma once

#include "client/views/named_profile.h"

enum { SIDE_A, SIDE_B, N_SIDES };

enum comparison_basis {
	PER_CALL,      /* the mean of the function's own whole calls */
	PER_ROOT_CALL, /* its part in a mean call of the filter's function */
	SHARE_OF_SAMPLES,
};

enum change_verdict {
	VERDICT_SLOWER,
	VERDICT_NEW,
	VERDICT_GONE,
	VERDICT_FASTER,
	VERDICT_SAME,
	VERDICT_UNKNOWN
};

struct compared_side {
	const struct named_totals *totals; /* NULL if the function was not seen */
	double calls;			   /* with PER_ROOT_CALL, in each of those */
	double cost, self_cost;		   /* NAN if unknown */
	bool is_partial; /* the cost is that of one call, of which the trace has only a part */
};

struct compared_function {
	const char *name;
	enum change_verdict verdict;
	struct compared_side sides[N_SIDES];
	double impact;
};

struct comparison {
	enum comparison_basis basis;
	bool by_time;			      /* else by instructions, or samples */
	const struct named_profile *profiles; /* N_SIDES */
};

/* struct compared_function, by verdict and then by how much it matters. */
GArray *comparison_run(const struct comparison *comparison);
