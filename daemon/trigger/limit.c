#include "daemon/trigger/limit.h"

bool limiter_allows(struct limiter *limiter, struct rate rate, int64_t now)
{
	const int64_t *oldest;

	while ((oldest = g_queue_peek_head(&limiter->times)) && now - *oldest >= rate.period_ns)
		g_free(g_queue_pop_head(&limiter->times));
	return !rate.period_ns || limiter->times.length < rate.count;
}

void limiter_add(struct limiter *limiter, int64_t now)
{
	g_queue_push_tail(&limiter->times, g_memdup2(&now, sizeof(now)));
}

void limiter_clear(struct limiter *limiter)
{
	g_queue_clear_full(&limiter->times, g_free);
}

static int64_t hour_of(int64_t when)
{
	return (when + 2 * NS_PER_HOUR * BUDGET_HOURS) / NS_PER_HOUR;
}

void budget_spend(struct budget *budget, int64_t when, uint64_t bytes)
{
	int64_t hour = hour_of(when);
	size_t slot = (size_t)hour % G_N_ELEMENTS(budget->hours);

	if (budget->hours[slot].hour != hour)
		budget->hours[slot].bytes = 0;
	budget->hours[slot].hour = hour;
	budget->hours[slot].bytes += bytes;
}

uint64_t budget_spent(const struct budget *budget, int64_t now)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(budget->hours); i++)
		if (hour_of(now) - budget->hours[i].hour <= BUDGET_HOURS)
			bytes += budget->hours[i].bytes;
	return bytes;
}
