/* Times between timestamps, in proportion to the instructions that ran. */
#pragma once

#include "common/base/util.h"

/* Dates instructions up to a timestamp, by counting back from it. */
struct interpolation {
	uint64_t instruction;
	int64_t ns, earliest;
	double ns_per_instruction;
};

struct interpolator {
	uint64_t instruction;
	int64_t ns;
	double ns_per_instruction; /* of the last stretch that had a timestamp at both ends */
	bool broken;		   /* unknown time has passed since `ns` */
};

#define INTERPOLATOR_INIT                     \
	{                                     \
		.ns = NO_TIME, .broken = true \
	}

/* A timestamp came after @instruction instructions. */
static inline struct interpolation interpolator_time(struct interpolator *clock,
						     uint64_t instruction, int64_t ns)
{
	struct interpolation line = { instruction, ns,
				      clock->ns == NO_TIME ? ns : MIN(ns, clock->ns), 0 };

	if (!clock->broken && instruction > clock->instruction)
		clock->ns_per_instruction =
			(double)(ns - line.earliest) / (double)(instruction - clock->instruction);
	line.ns_per_instruction = clock->ns_per_instruction;
	clock->instruction = instruction;
	clock->ns = ns;
	clock->broken = false;
	return line;
}

/* Tracing stopped: what ran since the last timestamp gets its time. */
static inline struct interpolation interpolator_break(struct interpolator *clock)
{
	clock->broken = true;
	return (struct interpolation){ clock->instruction, clock->ns, clock->ns, 0 };
}

static inline int64_t interpolate(const struct interpolation *line, uint64_t instruction)
{
	double back =
		(double)(int64_t)(line->instruction - instruction) * line->ns_per_instruction + 0.5;

	return back >= (double)(line->ns - line->earliest) ? line->earliest
							   : line->ns - (int64_t)back;
}
