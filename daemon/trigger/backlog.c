#include "daemon/trigger/backlog.h"

#include "daemon/runtime/thread.h"

/* Each holds a copy of the context switches too. */
#define MAX_SNAPSHOTS 16
#define MAX_INCIDENTS 48
#define MAX_INCIDENTS_OF_USER (MAX_INCIDENTS / 2)
#define MAX_INCIDENTS_OF_PROGRAM 8

static struct incident *incident_at(const GPtrArray *incidents, unsigned index)
{
	return incidents->pdata[index];
}

void backlog_init(struct backlog *backlog, struct freeze_target target)
{
	*backlog = (struct backlog){ target, g_ptr_array_new(), g_ptr_array_new() };
}

static void free_incidents(GPtrArray *incidents)
{
	for (unsigned i = 0; i < incidents->len; i++)
		incident_free(incident_at(incidents, i));
	g_ptr_array_unref(incidents);
}

void backlog_clear(struct backlog *backlog)
{
	g_clear_pointer(&backlog->frozen, free_incidents);
	g_clear_pointer(&backlog->waiting, free_incidents);
}

struct memory_use {
	unsigned snapshots;
	size_t spare_bytes;
	bool has_reserve;
};

enum counted { ALL_INCIDENTS, BUT_PROVISIONAL };

static bool is_counted(const struct incident *incident, enum counted counted)
{
	return counted == ALL_INCIDENTS || incident->kind != INCIDENT_PROVISIONAL;
}

static bool is_first_to_hold(const struct backlog *backlog, unsigned index, enum counted counted)
{
	const struct snapshot *snapshot = incident_at(backlog->frozen, index)->snapshot;

	for (unsigned i = 0; i <= index; i++)
		if (is_counted(incident_at(backlog->frozen, i), counted) &&
		    incident_at(backlog->frozen, i)->snapshot == snapshot)
			return i == index;
	return false;
}

static struct memory_use memory_use(const struct backlog *backlog, enum counted counted)
{
	struct memory_use use = { 0 };

	for (unsigned i = 0; i < backlog->frozen->len; i++) {
		const struct snapshot *snapshot = incident_at(backlog->frozen, i)->snapshot;

		if (!is_first_to_hold(backlog, i, counted))
			continue;
		use.snapshots++;
		use.has_reserve |= snapshot->place == SNAPSHOT_IN_RESERVE;
		use.spare_bytes +=
			snapshot->place == SNAPSHOT_IN_SPARE ? snapshot_size(snapshot) : 0;
	}
	return use;
}

/* How many more snapshots fit, if the rings are full. */
static size_t room(const struct backlog *backlog, enum counted counted)
{
	const struct snapshot_sizes sizes = backlog->target.sizes(backlog->target.context);
	const struct memory_use use = memory_use(backlog, counted);
	const size_t spare = sizes.spare - MIN(sizes.spare, use.spare_bytes);

	return MIN(!use.has_reserve + spare / MAX(sizes.full, 1),
		   MAX_SNAPSHOTS - MIN(use.snapshots, MAX_SNAPSHOTS));
}

static void discard(struct backlog *backlog, unsigned index)
{
	backlog->target.discard(backlog->target.context,
				g_ptr_array_steal_index(backlog->frozen, index));
}

static int64_t freeze(const struct backlog *backlog, int cpu, int pid)
{
	int64_t now = now_ns();

	backlog->target.freeze(backlog->target.context, cpu, pid);
	return now;
}

static int likeness(const struct program *a, const struct program *b)
{
	return (a->key == b->key) + (a->uid == b->uid);
}

/* The oldest provisional incident of @program, or else of its user, or else of any. */
static unsigned first_to_give_way(const struct backlog *backlog, const struct program *program)
{
	unsigned chosen = 0;
	int best = -1;

	for (unsigned i = 0; i < backlog->frozen->len; i++) {
		const struct incident *incident = incident_at(backlog->frozen, i);

		if (incident->kind == INCIDENT_PROVISIONAL &&
		    likeness(&incident->crash.program, program) > best) {
			best = likeness(&incident->crash.program, program);
			chosen = i;
		}
	}
	return chosen;
}

/* For @incident. There must be room once the provisional incidents are gone. */
static struct snapshot *collect(struct backlog *backlog, const struct incident *incident)
{
	while (!room(backlog, ALL_INCIDENTS))
		discard(backlog, first_to_give_way(backlog, &incident->crash.program));
	return backlog->target.collect(backlog->target.context,
				       memory_use(backlog, ALL_INCIDENTS).has_reserve
					       ? SNAPSHOT_IN_SPARE
					       : SNAPSHOT_IN_RESERVE);
}

/* Takes over the reference to @snapshot. */
static void enter(struct backlog *backlog, struct incident *incident, struct snapshot *snapshot,
		  int64_t freeze_ns)
{
	incident->snapshot = snapshot;
	incident->freeze_ns = freeze_ns;
	g_ptr_array_add(backlog->frozen, incident);
	backlog->target.cut(backlog->target.context, incident);
	if (incident->kind != INCIDENT_PROVISIONAL)
		backlog->target.save(backlog->target.context, incident);
}

static struct incident *incident_for(const struct claim *claim)
{
	struct incident *incident = g_new0(struct incident, 1);
	struct trigger trigger = claim->make_trigger(claim->context);

	incident->crash = claim->crash;
	incident->limited = claim->limited;
	incident_add(incident, &trigger);
	return incident;
}

static enum claim_outcome freeze_for(struct backlog *backlog, const struct claim *claim)
{
	const int64_t freeze_ns = freeze(backlog, claim->cpu, claim->pid);
	struct incident *incident = incident_for(claim);

	enter(backlog, incident, collect(backlog, incident), freeze_ns);
	return CLAIM_BEGAN_SESSION;
}

static enum claim_outcome start_waiting(struct backlog *backlog, const struct claim *claim)
{
	g_ptr_array_add(backlog->waiting, incident_for(claim));
	return CLAIM_BEGAN_SESSION;
}

/* The thread that saves @incident may close it at any moment. */
static enum claim_outcome note_on(struct incident *incident, const struct claim *claim)
{
	struct trigger trigger;

	if (!incident || !incident_has_room(incident))
		return CLAIM_DROPPED;
	trigger = claim->make_trigger(claim->context);
	if (incident_add(incident, &trigger))
		return CLAIM_NOTED;
	trigger_clear(&trigger);
	return CLAIM_DROPPED;
}

/* The last that is being saved straight after its freeze, or NULL. */
static struct incident *current_incident(const struct backlog *backlog)
{
	for (unsigned i = backlog->frozen->len; i-- > 0;)
		if (incident_at(backlog->frozen, i)->kind == INCIDENT_DIRECT)
			return incident_at(backlog->frozen, i);
	return NULL;
}

static bool same_crash(struct crash_identity a, struct crash_identity b)
{
	return a.pid == b.pid && a.fault_ns == b.fault_ns;
}

static struct incident *find_crash(const GPtrArray *incidents, struct crash_identity crash)
{
	for (unsigned i = incidents->len; i-- > 0;)
		if (same_crash(incident_at(incidents, i)->crash, crash))
			return incident_at(incidents, i);
	return NULL;
}

static struct incident *find_early(const struct backlog *backlog)
{
	for (unsigned i = 0; i < backlog->frozen->len; i++)
		if (incident_at(backlog->frozen, i)->crash.pid == EARLY_FREEZE(0).pid)
			return incident_at(backlog->frozen, i);
	return NULL;
}

static enum claim_outcome confirm(struct backlog *backlog, struct incident *provisional,
				  enum incident_kind kind, const struct claim *claim)
{
	provisional->kind = kind;
	provisional->crash = claim->crash;
	provisional->limited = claim->limited;
	note_on(provisional, claim);
	backlog->target.save(backlog->target.context, provisional);
	return CLAIM_BEGAN_SESSION;
}

static bool is_free_for_event(const struct backlog *backlog)
{
	return !current_incident(backlog) && !find_crash(backlog->waiting, NO_CRASH) &&
	       room(backlog, BUT_PROVISIONAL);
}

static enum claim_outcome add_event(struct backlog *backlog, const struct claim *claim)
{
	struct incident *current = current_incident(backlog), *early = find_early(backlog);
	struct incident *next = find_crash(backlog->waiting, NO_CRASH);

	if (early && early->freeze_ns >= claim->at_ns)
		return confirm(backlog, early, INCIDENT_DIRECT, claim);
	if (is_free_for_event(backlog))
		return freeze_for(backlog, claim);
	if (claim->need == NEEDS_ANY_SESSION && note_on(current, claim) == CLAIM_NOTED)
		return CLAIM_NOTED;
	if (!next)
		return start_waiting(backlog, claim);
	next->limited |= claim->limited;
	return note_on(next, claim);
}

/* The first whose snapshot is as good for an event at @at_ns as a new one, or NULL. */
static const struct incident *find_covering(const struct backlog *backlog, int64_t at_ns)
{
	const struct incident *first = NULL;

	for (unsigned i = 0; i < backlog->frozen->len; i++) {
		const struct incident *incident = incident_at(backlog->frozen, i);

		if (incident->snapshot->best_until_ns >= at_ns &&
		    (!first || incident->freeze_ns < first->freeze_ns))
			first = incident;
	}
	return first;
}

struct program_use {
	unsigned all, of_user, of_program;
	struct incident *newest; /* of the program */
};

static void add_use(struct program_use *use, const GPtrArray *incidents,
		    const struct program *program)
{
	for (unsigned i = 0; i < incidents->len; i++) {
		struct incident *incident = incident_at(incidents, i);

		if (incident->kind == INCIDENT_PROVISIONAL)
			continue;
		use->all++;
		use->of_user += program_is_unprivileged(program) &&
				incident->crash.program.uid == program->uid;
		if (incident->crash.program.key == program->key) {
			use->of_program++;
			use->newest = incident;
		}
	}
}

static struct program_use use_by(const struct backlog *backlog, const struct program *program)
{
	struct program_use use = { 0 };

	add_use(&use, backlog->frozen, program);
	add_use(&use, backlog->waiting, program);
	return use;
}

static bool is_too_much(struct program_use use)
{
	return use.all >= MAX_INCIDENTS || use.of_user >= MAX_INCIDENTS_OF_USER ||
	       use.of_program >= MAX_INCIDENTS_OF_PROGRAM;
}

/* A program that already has an incident leaves the last of the memory to the others. */
static bool has_room_for_crash(const struct backlog *backlog, struct program_use use)
{
	return room(backlog, BUT_PROVISIONAL) > (use.of_program ? 1 : 0);
}

static struct incident *find_own(const struct backlog *backlog, const struct claim *claim)
{
	return find_crash(backlog->waiting, claim->crash)
		       ?: find_crash(backlog->frozen, claim->crash);
}

static enum claim_outcome add_crash(struct backlog *backlog, const struct claim *claim)
{
	struct incident *own = find_own(backlog, claim), *early = find_early(backlog);
	const struct incident *covering = find_covering(backlog, claim->at_ns);
	const struct program_use use = use_by(backlog, &claim->crash.program);

	if (own && own->kind == INCIDENT_PROVISIONAL)
		return confirm(backlog, own, INCIDENT_CONFIRMED, claim);
	if (note_on(own, claim) == CLAIM_NOTED)
		return CLAIM_NOTED;
	if (is_too_much(use))
		return note_on(use.newest, claim);
	if (early && early->freeze_ns >= claim->at_ns && (!covering || covering == early))
		return confirm(backlog, early, INCIDENT_DIRECT, claim);
	if (covering) {
		enter(backlog, incident_for(claim), snapshot_ref(covering->snapshot),
		      covering->freeze_ns);
		return CLAIM_BEGAN_SESSION;
	}
	if (has_room_for_crash(backlog, use))
		return freeze_for(backlog, claim);
	return start_waiting(backlog, claim);
}

enum claim_outcome backlog_add(struct backlog *backlog, const struct claim *claim)
{
	return claim->need == NEEDS_OWN_SESSION ? add_crash(backlog, claim)
						: add_event(backlog, claim);
}

static bool has_waiting_crash(const struct backlog *backlog)
{
	return backlog->waiting->len > (find_crash(backlog->waiting, NO_CRASH) ? 1 : 0);
}

/* One freeze serves all that wait. */
void backlog_release(struct backlog *backlog, struct incident *incident)
{
	struct snapshot *snapshot;
	int64_t freeze_ns;

	g_ptr_array_remove(backlog->frozen, incident);
	if (!backlog->waiting->len || !room(backlog, BUT_PROVISIONAL) ||
	    (current_incident(backlog) && !has_waiting_crash(backlog)))
		return;
	freeze_ns = freeze(backlog, -1, -1);
	snapshot = collect(backlog, incident_at(backlog->waiting, 0));
	for (unsigned i = 0; i < backlog->waiting->len; i++)
		enter(backlog, incident_at(backlog->waiting, i),
		      i ? snapshot_ref(snapshot) : snapshot, freeze_ns);
	g_ptr_array_set_size(backlog->waiting, 0);
}

static struct incident *provisional_for(struct crash_identity identity)
{
	struct incident *incident = g_new0(struct incident, 1);

	incident->kind = INCIDENT_PROVISIONAL;
	incident->crash = identity;
	return incident;
}

static bool would_freeze(const struct backlog *backlog, const struct claim *claim)
{
	struct program_use use;

	if (claim->need != NEEDS_OWN_SESSION)
		return is_free_for_event(backlog);
	use = use_by(backlog, &claim->crash.program);
	return !find_own(backlog, claim) && !find_covering(backlog, claim->at_ns) &&
	       !is_too_much(use) && has_room_for_crash(backlog, use);
}

bool backlog_freeze_early(struct backlog *backlog, const struct claim *claim,
			  void (*frozen)(void *context))
{
	struct incident *incident;
	int64_t freeze_ns;

	if (find_early(backlog) || !would_freeze(backlog, claim))
		return false;
	freeze_ns = freeze(backlog, claim->cpu, claim->pid);
	frozen(claim->context);
	incident = provisional_for(EARLY_FREEZE(claim->at_ns));
	incident->crash.program = claim->crash.program;
	enter(backlog, incident, collect(backlog, incident), freeze_ns);
	return true;
}

bool backlog_add_provisional(struct backlog *backlog, struct crash_identity fault, int cpu)
{
	const struct incident *covering = find_covering(backlog, fault.fault_ns);
	struct incident *incident;
	int64_t freeze_ns;

	if (backlog->frozen->len >= MAX_INCIDENTS || (!covering && !room(backlog, BUT_PROVISIONAL)))
		return false;
	freeze_ns = covering ? covering->freeze_ns : freeze(backlog, cpu, fault.pid);
	incident = provisional_for(fault);
	enter(backlog, incident,
	      covering ? snapshot_ref(covering->snapshot) : collect(backlog, incident), freeze_ns);
	return !covering;
}

void backlog_drop_provisional(struct backlog *backlog, struct crash_identity fault)
{
	struct incident *incident = find_crash(backlog->frozen, fault);
	unsigned index;

	if (incident && incident->kind == INCIDENT_PROVISIONAL &&
	    g_ptr_array_find(backlog->frozen, incident, &index))
		discard(backlog, index);
}
