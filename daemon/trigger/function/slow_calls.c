#include "daemon/trigger/function/slow_calls.h"

/* While samples keep coming, look often enough for their rings, and no more often than is cheap. */
#define LONGEST_LOOK_NS (4 * NS_PER_MS)
#define SHORTEST_LOOK_NS (100 * NS_PER_US)
#define LONGEST_QUIET_LOOK_NS (50 * NS_PER_MS)
#define MAX_OPEN_CALLS 16384

struct slow_calls {
	int64_t threshold_ns;
	slow_call_fn *found;
	void *context;
	GHashTable *by_thread; /* of links of `by_age` */
	GQueue by_age;
	int64_t last_sample_ns;
};

struct slow_calls *slow_calls_new(int64_t threshold_ns, slow_call_fn *found, void *context)
{
	struct slow_calls *calls = g_new0(struct slow_calls, 1);

	calls->threshold_ns = threshold_ns;
	calls->found = found;
	calls->context = context;
	calls->by_thread = g_hash_table_new(NULL, NULL);
	return calls;
}

static void forget_all(struct slow_calls *calls)
{
	g_hash_table_remove_all(calls->by_thread);
	g_queue_clear_full(&calls->by_age, g_free);
}

void slow_calls_free(struct slow_calls *calls)
{
	if (!calls)
		return;
	forget_all(calls);
	g_hash_table_unref(calls->by_thread);
	g_free(calls);
}

static void forget(struct slow_calls *calls, GList *link)
{
	g_autofree struct open_call *call = link->data;

	g_hash_table_remove(calls->by_thread, GINT_TO_POINTER(call->tid));
	g_queue_delete_link(&calls->by_age, link);
}

static void take(void *context, const struct sample *sample)
{
	struct slow_calls *calls = context;
	GList *link = g_hash_table_lookup(calls->by_thread, GINT_TO_POINTER(sample->tid));
	struct open_call *call = link ? link->data : NULL;

	calls->last_sample_ns = sample->at_ns;
	if (call && sample->stack_pointer < call->stack_pointer)
		return;
	if (call && sample->tag == PROBE_EXIT &&
	    sample->at_ns - call->entered_ns > calls->threshold_ns)
		calls->found(calls->context, call, true);
	if (call)
		forget(calls, link);
	if (sample->tag != PROBE_ENTRY || calls->by_age.length == MAX_OPEN_CALLS)
		return;
	call = g_new(struct open_call, 1);
	*call = (struct open_call){ sample->pid, sample->tid, sample->cpu, sample->at_ns,
				    sample->stack_pointer };
	g_queue_push_tail(&calls->by_age, call);
	g_hash_table_insert(calls->by_thread, GINT_TO_POINTER(call->tid), calls->by_age.tail);
}

/* A call that begins after @now cannot be slow before @now plus the threshold, so nothing is late
 * for looking only then.
 */
static int64_t caught_up(void *context, int64_t now, bool lost)
{
	struct slow_calls *calls = context;
	int64_t quiet_ns = now - calls->last_sample_ns, wait;
	const struct open_call *oldest;

	if (lost) {
		forget_all(calls);
		quiet_ns = 0;
	}
	while ((oldest = g_queue_peek_head(&calls->by_age)) &&
	       now - oldest->entered_ns >= calls->threshold_ns) {
		calls->found(calls->context, oldest, false);
		forget(calls, calls->by_age.head);
	}
	if (!oldest && quiet_ns >= LONGEST_LOOK_NS)
		return TIME_MAX;
	wait = MIN(calls->threshold_ns, CLAMP(quiet_ns, LONGEST_LOOK_NS, LONGEST_QUIET_LOOK_NS));
	if (oldest)
		wait = MIN(wait, oldest->entered_ns + calls->threshold_ns - now);
	return now + MAX(wait, SHORTEST_LOOK_NS);
}

struct probe_reader slow_calls_reader(struct slow_calls *calls)
{
	return (struct probe_reader){ take, caught_up, calls };
}
