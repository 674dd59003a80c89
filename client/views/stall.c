#include "client/views/stall.h"

#include "client/support/operation_tally.h"
#include "client/support/view.h"

#define MIN_SAMPLES 100
#define MIN_CULPRIT_SAMPLES 10
/* In per cent: of the sampled latency, and of the operations. A misprediction costs its cycles
 * after the branch, where no latency counts them.
 */
#define MISSING_SHARE 50
#define MISPREDICTED_SHARE 2
/* In cycles. A core hides a miss that L2 serves. */
#define MIN_MISS_COST 20
/* A thread without samples in most parts of the stretch spent it waiting, and not on its loads. */
#define PARTS 16

struct stall_evidence {
	GHashTable *misses, *mispredictions; /* by instruction */
	uint64_t samples, mispredicted;
	double cycles, cache_cycles, tlb_cycles;
	unsigned busy_parts; /* a bit for each */
};

/* The wait to issue is a wait for another operation, which has samples of its own. */
static void take_operation(struct stall_evidence *evidence, struct session *session,
			   const struct operation_cursor *cursor, const struct operation *operation)
{
	const uint16_t *cycles = operation->cycles;
	const int own = MAX(cycles[LATENCY_TOTAL] - cycles[LATENCY_ISSUE], 0);
	const int translation = MIN(cycles[LATENCY_TRANSLATION], own);
	const int tlb = operation->events & EVENT_TLB_WALK ? translation : 0;
	const int cache = operation->events & EVENT_L1_REFILL ? own - translation : 0;
	struct operation miss = *operation;
	struct operation_tally *site;

	evidence->samples++;
	evidence->cycles += (double)cursor->weight * own;
	if (operation->kind == OPERATION_BRANCH && operation->events & EVENT_MISPREDICTED) {
		evidence->mispredicted++;
		tally_operation(&evidence->mispredictions, operation->site_id, cursor, operation);
	}
	if (!operation_is_access(operation) || tlb + cache < MIN_MISS_COST)
		return;
	evidence->cache_cycles += (double)cursor->weight * cache;
	evidence->tlb_cycles += (double)cursor->weight * tlb;
	miss.cycles[LATENCY_TOTAL] = (uint16_t)(tlb + cache);
	site = tally_operation(&evidence->misses, site_key(session, miss.site_id), cursor, &miss);
	tally_operation(&site->parts[0], data_object(session, miss.object_id)->group, cursor,
			&miss);
	tally_operation(&site->parts[1],
			tlb > cache ? 0
				    : g_quark_from_static_string(
					      operation_origin(&miss, cursor->midr).name),
			cursor, &miss);
}

static void gather(struct stall_evidence *evidence, struct session *session,
		   const struct session_thread *thread, int64_t from_ns, int64_t until_ns)
{
	AUTO_OPERATIONS struct operation_cursor cursor =
		operation_cursor_open(session, from_ns, until_ns);
	const bool is_open = from_ns == TIME_MIN || until_ns == TIME_MAX;
	const int64_t part_ns = time_between(from_ns, until_ns) / PARTS + 1;
	const struct operation *operation;

	evidence->busy_parts = is_open ? ~0U : 0;
	while ((operation = operation_cursor_next(&cursor))) {
		if (operation->thread_id != thread->id || !(operation->events & EVENT_RETIRED))
			continue;
		take_operation(evidence, session, &cursor, operation);
		if (!is_open)
			evidence->busy_parts |=
				1U << time_between(from_ns, operation->at_ns) / part_ns % PARTS;
	}
}

static const char *kinds_of_miss(const struct stall_evidence *evidence)
{
	if (evidence->tlb_cycles < evidence->cache_cycles / 10)
		return "cache";
	return evidence->cache_cycles < evidence->tlb_cycles / 10 ? "TLB" : "cache and TLB";
}

static char *describe_misses(struct session *session, const struct stall_evidence *evidence)
{
	const struct operation_tally *site = tallies_top(evidence->misses, TALLY_CYCLES);
	const double share =
		percent_of(evidence->cache_cycles + evidence->tlb_cycles, evidence->cycles);
	g_autofree char *where = NULL, *data = NULL;
	const char *origin;
	uint32_t object_id;

	if (!site || site->samples < MIN_CULPRIT_SAMPLES || share < MISSING_SHARE)
		return NULL;
	where = site_describe(session, site->site_id);
	object_id = tallies_top(site->parts[0], TALLY_CYCLES)->object_id;
	data = object_describe(session, object_id);
	origin = g_quark_to_string((GQuark)tallies_top(site->parts[1], TALLY_CYCLES)->key);
	return g_strdup_printf(
		"SPE finds that %s misses took %.0f%% of the cycles that its %s sampled operations spent executing; the worst, with %.0f%%, is the %s of %s%s in %s, mostly %s%s.",
		kinds_of_miss(evidence), share, format_count(evidence->samples).text,
		percent_of(site->cycles[LATENCY_TOTAL], evidence->cycles),
		operation_kind_name(site->kind), *data == '/' ? "data from " : "", data, where,
		origin ? "from " : "translating its address", origin ?: "");
}

static char *describe_mispredictions(struct session *session, const struct stall_evidence *evidence)
{
	const struct operation_tally *site = tallies_top(evidence->mispredictions, TALLY_COUNT);
	const double share = percent_of((double)evidence->mispredicted, (double)evidence->samples);
	g_autofree char *where = NULL;

	if (!site || site->samples < MIN_CULPRIT_SAMPLES || share < MISPREDICTED_SHARE)
		return NULL;
	where = site_describe(session, site->site_id);
	return g_strdup_printf(
		"SPE finds that %.1f%% of its %s sampled operations were mispredicted branches; the worst, with %.0f%% of those, is in %s.",
		share, format_count(evidence->samples).text,
		percent_of((double)site->samples, (double)evidence->mispredicted), where);
}

/* What a filter left out cannot be set against what it kept. */
char *stall_summary(struct session *session, const struct session_thread *thread, int64_t from_ns,
		    int64_t until_ns)
{
	struct stall_evidence evidence = { 0 };
	char *summary = NULL;

	if (!thread || thread->operations < MIN_SAMPLES || operation_sampling(session).filters)
		return NULL;
	gather(&evidence, session, thread, from_ns, until_ns);
	if (evidence.samples >= MIN_SAMPLES && __builtin_popcount(evidence.busy_parts) > PARTS / 2)
		summary = describe_misses(session, &evidence)
				  ?: describe_mispredictions(session, &evidence);
	g_clear_pointer(&evidence.misses, g_hash_table_unref);
	g_clear_pointer(&evidence.mispredictions, g_hash_table_unref);
	return summary;
}

bool show_stall(struct session *session, const struct session_thread *thread, int64_t from_ns,
		int64_t until_ns, json_object *json)
{
	g_autofree char *summary = stall_summary(session, thread, from_ns, until_ns);
	g_autofree char *name = summary ? thread_describe(thread) : NULL, *text = NULL;

	if (!summary)
		return false;
	text = from_ns == TIME_MIN
		       ? g_strdup_printf("%s, whenever it ran: %s", name, summary)
		       : g_strdup_printf("%s, from %s to %s: %s", name, format_time(from_ns).text,
					 format_time(until_ns).text, summary);
	if (json)
		json_set_text(json, "stall", text);
	else
		say_paragraph(STYLE_BOLD, text);
	return true;
}
