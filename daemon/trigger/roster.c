#include "daemon/trigger/roster.h"

#include "daemon/tracker/thread_watcher.h"
#include "daemon/trigger/subject.h"

/* The kernel's PID_MAX_LIMIT. Only the pages that hold a set bit take memory. */
#define MAX_IDS (4 << 20)
#define WORD_BITS 64

struct roster {
	struct thread_watcher watcher;
	struct rule_config *config;
	struct tracker *tracker;
	_Atomic uint64_t *words;
};

static bool is_id(int id)
{
	return id >= 0 && id < MAX_IDS;
}

static uint64_t bit_of(int id)
{
	return UINT64_C(1) << id % WORD_BITS;
}

bool roster_has(const struct roster *roster, int id)
{
	return is_id(id) && roster->words[id / WORD_BITS] & bit_of(id);
}

static void set(struct roster *roster, int id, bool matches)
{
	if (!is_id(id) || roster_has(roster, id) == matches)
		return;
	if (matches)
		roster->words[id / WORD_BITS] |= bit_of(id);
	else
		roster->words[id / WORD_BITS] &= ~bit_of(id);
}

/* The leader's bit also stands for threads that are too new to have their own. */
bool roster_learn(struct roster *roster, int tid, const struct thread_facts *facts)
{
	const bool matches = facts_match(roster->config, facts);
	struct thread_facts leader = *facts;

	set(roster, tid, matches);
	leader.comm = NULL;
	if (tid != facts->pid)
		set(roster, facts->pid, matches && facts_match(roster->config, &leader));
	return matches;
}

static void thread_changed(struct thread_watcher *watcher, int tid,
			   const struct thread_facts *facts)
{
	struct roster *roster = (struct roster *)watcher;

	if (facts)
		roster_learn(roster, tid, facts);
	else
		set(roster, tid, false);
}

static void start_following(void *context)
{
	struct roster *roster = context;

	if (roster->tracker)
		tracker_watch_threads(roster->tracker, &roster->watcher);
}

struct roster *roster_open(struct rule_config *config, struct tracker *tracker)
{
	struct roster *roster;

	if (!rule_is_narrowed(config))
		return NULL;
	roster = g_atomic_rc_box_new(struct roster);
	*roster = (struct roster){
		{ thread_changed }, rule_config_ref(config), tracker, g_malloc0(MAX_IDS / CHAR_BIT)
	};
	job_post(start_following, roster);
	return roster;
}

static void stop_following(void *context)
{
	struct roster *roster = context;

	if (roster->tracker)
		tracker_unwatch_threads(roster->tracker, &roster->watcher);
	roster_unref(roster);
}

void roster_close(struct roster *roster)
{
	if (roster)
		job_post(stop_following, roster);
}

struct roster *roster_ref(struct roster *roster)
{
	return roster ? g_atomic_rc_box_acquire(roster) : NULL;
}

static void roster_clear(void *data)
{
	struct roster *roster = data;

	rule_config_free(roster->config);
	g_free((void *)roster->words);
}

void roster_unref(struct roster *roster)
{
	if (roster)
		g_atomic_rc_box_release_full(roster, roster_clear);
}
