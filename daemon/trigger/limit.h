/* Limits on how often, and how much. Times are those of now_ns(). */
#pragma once

#include "daemon/config/config.h"

/* The recent times at which something happened. All zeros is empty. */
struct limiter {
	GQueue times;
};

/* Would one more keep to @rate in every window? Amortised O(1). */
bool limiter_allows(struct limiter *limiter, struct rate rate, int64_t now);
void limiter_add(struct limiter *limiter, int64_t now);
void limiter_clear(struct limiter *limiter);

#define BUDGET_HOURS 24

/* Bytes spent in the last day, by the hour. All zeros is empty. */
struct budget {
	struct {
		int64_t hour;
		uint64_t bytes;
	} hours[BUDGET_HOURS + 1];
};

/* @when may be up to a day before the clock's zero. */
void budget_spend(struct budget *budget, int64_t when, uint64_t bytes);
uint64_t budget_spent(const struct budget *budget, int64_t now);
