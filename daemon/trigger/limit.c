#include "daemon/trigger/limit.h"

struct usage_entry {
	int64_t at_ns;
	uint64_t amount, program;
	uint32_t uid;
};

static uint64_t sum_of(GHashTable *sums, uint64_t key)
{
	return sums ? GPOINTER_TO_SIZE(g_hash_table_lookup(sums, GSIZE_TO_POINTER(key))) : 0;
}

static void change_sum(GHashTable **sums, uint64_t key, uint64_t change)
{
	uint64_t sum = sum_of(*sums, key) + change;

	*sums = *sums ?: g_hash_table_new(NULL, NULL);
	if (sum)
		g_hash_table_insert(*sums, GSIZE_TO_POINTER(key), GSIZE_TO_POINTER(sum));
	else
		g_hash_table_remove(*sums, GSIZE_TO_POINTER(key));
}

/* @change wraps around to subtract. */
static void account(struct usage *usage, const struct usage_entry *entry, uint64_t change)
{
	usage->total += change;
	change_sum(&usage->by_program, entry->program, change);
	change_sum(&usage->by_user, entry->uid, change);
}

/* The newest entry from @when or before, or NULL. */
static GList *newest_until(const struct usage *usage, int64_t when)
{
	GList *link = usage->entries.tail;

	while (link && ((struct usage_entry *)link->data)->at_ns > when)
		link = link->prev;
	return link;
}

void usage_add(struct usage *usage, const struct program *program, uint64_t amount, int64_t when)
{
	const struct usage_entry entry = { when, amount, program->key, program->uid };

	account(usage, &entry, amount);
	g_queue_insert_after(&usage->entries, newest_until(usage, when),
			     g_memdup2(&entry, sizeof(entry)));
}

static void forget(struct usage *usage, GList *link)
{
	g_autofree struct usage_entry *entry = link->data;

	account(usage, entry, -entry->amount);
	g_queue_delete_link(&usage->entries, link);
}

void usage_refund(struct usage *usage, int64_t when)
{
	GList *link = newest_until(usage, when);

	if (link && ((struct usage_entry *)link->data)->at_ns == when)
		forget(usage, link);
}

uint64_t usage_within(struct usage *usage, int64_t period_ns, int64_t now)
{
	const struct usage_entry *oldest;

	while ((oldest = g_queue_peek_head(&usage->entries)) && now - oldest->at_ns >= period_ns)
		forget(usage, usage->entries.head);
	return usage->total;
}

void usage_clear(struct usage *usage)
{
	g_queue_clear_full(&usage->entries, g_free);
	g_clear_pointer(&usage->by_program, g_hash_table_unref);
	g_clear_pointer(&usage->by_user, g_hash_table_unref);
	usage->total = 0;
}

bool limit_is_reached(struct limit limit, struct usage *usage, int64_t now)
{
	return usage_within(usage, limit.period_ns, now) >= limit.amount && limit.period_ns;
}

bool limit_has_share(struct limit limit, struct usage *usage, const struct program *program,
		     int64_t now)
{
	const uint64_t held_back = MAX(limit.amount / 4 + !!(limit.amount % 4), 2);
	uint64_t left, by_program, by_user;

	if (limit_is_reached(limit, usage, now))
		return false;
	if (!limit.period_ns)
		return true;
	left = limit.amount - usage->total;
	by_program = program ? sum_of(usage->by_program, program->key) : usage->total;
	by_user = program ? sum_of(usage->by_user, program->uid) : usage->total;
	if (by_program && (by_program >= left || left <= held_back))
		return false;
	return (program && !program_is_unprivileged(program)) || !by_user ||
	       (by_user / 3 < left && left > 1);
}
