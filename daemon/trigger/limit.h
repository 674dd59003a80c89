/* Limits on how often and how much, and how programs share them. Times are those of now_ns().
 *
 * A limit is never exceeded, so it is shared by holding part of it back:
 * - A program that has used some gets more only while it has used less than is left, and never the
 *   last quarter or the last two. Those are for programs that have had nothing.
 * - The programs of one unprivileged user together get at most three quarters of what the others
 *   have left, and only the first of them may have the very last.
 */
#pragma once

#include "daemon/config/config.h"
#include "daemon/trigger/program.h"

#define BUDGET_HOURS 24

/* At most `amount` in any `period_ns`. A period of 0 is no limit. */
struct limit {
	uint64_t amount;
	int64_t period_ns;
};

static inline struct limit limit_of_rate(struct rate rate)
{
	return (struct limit){ rate.count, rate.period_ns };
}

/* What was used lately, and by whom. All zeros is empty. Each call is amortised O(1). */
struct usage {
	GQueue entries;
	GHashTable *by_program, *by_user;
	uint64_t total;
};

void usage_add(struct usage *usage, const struct program *program, uint64_t amount, int64_t when);
/* Take back the entry that was added for @when, if it is still there. */
void usage_refund(struct usage *usage, int64_t when);
/* The total within @period_ns. Older entries are forgotten. */
uint64_t usage_within(struct usage *usage, int64_t period_ns, int64_t now);
void usage_clear(struct usage *usage);

bool limit_is_reached(struct limit limit, struct usage *usage, int64_t now);
/* May @program have more? With NULL: may any program, even one that has used all there was? */
bool limit_has_share(struct limit limit, struct usage *usage, const struct program *program,
		     int64_t now);
