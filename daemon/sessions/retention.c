/* Too old goes first. Then, while the store is too large or the disk too full, the history loses
 * its copies down to half of the capacity, and after that the rule whose sessions take the most
 * space loses its oldest, so that a noisy rule pushes out only its own. An image is charged in
 * equal parts to the rules whose sessions have it.
 *
 * Never removed: sessions that are kept or still being saved, and, but for its age, the newest.
 * When something else has filled the disk, and removing every session would not cure that, none is
 * removed for it unless a new one has taken its place.
 */
#include "daemon/sessions/retention.h"

#include <errno.h>
#include <string.h>

#include "common/base/sysfs.h"
#include "common/store/content.h"
#include "common/store/store_survey.h"
#include "daemon/runtime/log.h"
#include "daemon/trigger/incident.h"

/* Nobody waits for a pass that removes more sessions than this. */
#define MANY_SESSIONS 32

/* The sessions of one rule. */
struct share {
	uint64_t bytes;
	GHashTable *images; /* how many of its sessions have each */
	GQueue candidates;  /* of struct stored_session, oldest first */
};

struct pass {
	const struct store *store;
	const struct retention_request *request;
	struct room *room;
	struct store_usage usage;
	int64_t wall_ns;
	bool stopped, spares_unclaimed;
	GHashTable *shares;
	GHashTable *sharers; /* a GPtrArray of shares for each image */
	GHashTable *pool;    /* by name, the history's images that may yet be evicted */
	GPtrArray *expired;
	GArray *evictions;
	unsigned evictions_tried;
	bool has_new_copies;	  /* a removed session has left images to the history alone */
	uint64_t removable_bytes; /* an upper bound, since the newest or kept may have an image */
	uint64_t held_bytes;	  /* of the images that the history needs */
};

bool retention_label(const struct store *store, int64_t id, const char *rule, GError **error)
{
	g_autofree char *path = store_file(store, id, "rule");

	return g_file_set_contents_full(path, rule, -1, G_FILE_SET_CONTENTS_NONE, 0644, error);
}

static void account_freed(struct pass *pass, uint64_t bytes)
{
	pass->usage.bytes -= MIN(pass->usage.bytes, bytes);
	pass->usage.free_bytes += bytes;
	room_account(pass->room, -(int64_t)bytes);
}

static bool discard_image(struct pass *pass, const struct stored_image *image)
{
	bool discarded =
		!image->sessions &&
		(!image->name || content_discard(pass->store->pool, image->name, held_files_contain,
						 pass->request->held_files));

	if (discarded)
		account_freed(pass, image->bytes);
	return discarded;
}

static void take_image(UNUSED void *inode, void *data, void *context)
{
	struct stored_image *image = data;
	struct pass *pass = context;

	if (image->name && held_files_contain(pass->request->held_files, image->name)) {
		pass->held_bytes += image->bytes;
		g_hash_table_insert(pass->pool, image->name, image);
	} else if (image->sessions) {
		pass->removable_bytes += image->bytes;
	} else if (!pass->spares_unclaimed) {
		discard_image(pass, image);
	}
}

static void remove_session(struct pass *pass, const struct stored_session *session,
			   const char *bound)
{
	const struct log_session entry = { MESSAGE_SESSION_REMOVED, .id = session->id };
	g_autoptr(GError) error = NULL;

	if (!store_delete(pass->store, session->id, DELETE_UNLESS_KEPT, &error)) {
		if (error->code != EBUSY)
			log_message(LOG_WARNING, "%s", error->message);
		return;
	}
	log_session(LOG_INFO, entry, "session %" PRId64 " was removed to keep to store.%s",
		    session->id, bound);
	pass->usage.sessions--;
	account_freed(pass, session->bytes);
	for (unsigned i = 0; i < session->images->len; i++) {
		struct stored_image *image = session->images->pdata[i];

		image->sessions--;
		if (!discard_image(pass, image) && !image->sessions)
			pass->has_new_copies = true;
	}
	if (++pass->usage.removed % MANY_SESSIONS)
		return;
	pass->stopped = !room_prolong_pass(pass->room);
	pass->request->progressed(pass->request->context, &pass->usage);
}

static void share_free(void *data)
{
	struct share *share = data;

	g_queue_clear(&share->candidates);
	g_hash_table_unref(share->images);
	g_free(share);
}

static struct share *share_of(struct pass *pass, const char *rule)
{
	struct share *share = g_hash_table_lookup(pass->shares, rule);

	if (!share) {
		share = g_new0(struct share, 1);
		share->images = g_hash_table_new(NULL, NULL);
		g_hash_table_insert(pass->shares, g_strdup(rule), share);
	}
	return share;
}

/* @share gets its first session with @image, or loses its last. */
static void divide_anew(struct pass *pass, struct stored_image *image, struct share *share)
{
	GPtrArray *sharers = g_hash_table_lookup(pass->sharers, image);

	if (!sharers)
		g_hash_table_insert(pass->sharers, image, sharers = g_ptr_array_new());
	for (unsigned i = 0; i < sharers->len; i++)
		((struct share *)sharers->pdata[i])->bytes -= image->bytes / sharers->len;
	if (!g_ptr_array_remove_fast(sharers, share))
		g_ptr_array_add(sharers, share);
	for (unsigned i = 0; i < sharers->len; i++)
		((struct share *)sharers->pdata[i])->bytes += image->bytes / sharers->len;
}

/* @step is 1 to add @session, and -1 to take it off. */
static void charge(struct pass *pass, struct share *share, const struct stored_session *session,
		   int step)
{
	share->bytes = step > 0 ? share->bytes + session->bytes : share->bytes - session->bytes;
	for (unsigned i = 0; i < session->images->len; i++) {
		void *image = session->images->pdata[i];
		int before = GPOINTER_TO_INT(g_hash_table_lookup(share->images, image));

		g_hash_table_insert(share->images, image, GINT_TO_POINTER(before + step));
		if (!before || !(before + step))
			divide_anew(pass, image, share);
	}
}

static void take_session(struct pass *pass, struct stored_session *session, bool newest)
{
	g_autofree char *rule = sysfs_text("%s/%" PRId64 ".rule", pass->store->path, session->id);
	const int64_t max_age = pass->request->max_age_ns;
	/* Negative if the clock was set back. */
	const int64_t age = pass->wall_ns - MAX(session->saved_ns, 0);
	struct share *share = share_of(pass, rule ?: "");

	if (rule && strcmp(rule, MANUAL_RULE) != 0 && age >= 0 && age < BUDGET_HOURS * NS_PER_HOUR)
		pass->usage.bytes_by_age[age / NS_PER_HOUR] += session->bytes;
	if (sysfs_exists("%s/%" PRId64 ".keep", pass->store->path, session->id)) {
		pass->usage.kept++;
	} else if (age >= max_age) {
		g_ptr_array_add(pass->expired, session);
	} else {
		pass->usage.next_due_ns = MIN(pass->usage.next_due_ns, time_add(max_age, -age));
		charge(pass, share, session, 1);
		if (newest)
			return;
		pass->removable_bytes += session->bytes;
		g_queue_push_tail(&share->candidates, session);
	}
}

static int64_t oldest_id(const struct share *share)
{
	return ((const struct stored_session *)share->candidates.head->data)->id;
}

static bool remove_one(struct pass *pass, const char *bound)
{
	const struct stored_session *session;
	struct share *largest = NULL;
	GHashTableIter shares;
	void *value;

	for (g_hash_table_iter_init(&shares, pass->shares);
	     g_hash_table_iter_next(&shares, NULL, &value);) {
		struct share *share = value;

		if (share->candidates.length &&
		    (!largest || share->bytes > largest->bytes ||
		     (share->bytes == largest->bytes && oldest_id(share) < oldest_id(largest))))
			largest = share;
	}
	if (!largest)
		return false;
	session = g_queue_pop_head(&largest->candidates);
	charge(pass, largest, session, -1);
	remove_session(pass, session, bound);
	return true;
}

/* Those that a session has when their turn comes are passed over. */
static bool evict_one(struct pass *pass, bool even_if_mapped)
{
	while (pass->evictions_tried < pass->evictions->len) {
		const struct eviction *next =
			&g_array_index(pass->evictions, struct eviction, pass->evictions_tried);
		const struct stored_image *image = g_hash_table_lookup(pass->pool, next->name);

		if (next->mapped && !even_if_mapped)
			return false;
		pass->evictions_tried++;
		if (!image || image->sessions)
			continue;
		/* One that cannot go belongs to a session that is being saved. */
		g_hash_table_remove(pass->pool, next->name);
		if (held_files_evict(pass->request->held_files, next->name)) {
			pass->held_bytes -= image->bytes;
			account_freed(pass, image->bytes);
			return true;
		}
	}
	return false;
}

static uint64_t held_beyond_half(const struct pass *pass, uint64_t capacity)
{
	return pass->held_bytes - MIN(pass->held_bytes, capacity / 2);
}

/* The bytes beyond half of the capacity that the history holds, and no session. */
static uint64_t copies_in_excess(const struct pass *pass, uint64_t capacity)
{
	uint64_t unshared = 0;
	GHashTableIter each;
	void *value;

	for (g_hash_table_iter_init(&each, pass->pool);
	     g_hash_table_iter_next(&each, NULL, &value);) {
		const struct stored_image *image = value;

		if (!image->sessions && held_files_contain(pass->request->held_files, image->name))
			unshared += image->bytes;
	}
	return MIN(unshared, held_beyond_half(pass, capacity));
}

struct goal {
	uint64_t reserve, wanted_free;
	uint64_t excused; /* copies that should go but must stay for now push out no session */
};

/* The bound that is not kept, or NULL. */
static const char *broken_bound(const struct pass *pass, const struct goal *goal)
{
	const struct store_usage *usage = &pass->usage;

	if (pass->stopped)
		return NULL;
	if (usage->bytes - MIN(usage->bytes, goal->excused) + goal->reserve > usage->max_bytes)
		return "max_size";
	return usage->free_bytes + goal->excused < goal->wanted_free ? "keep_free" : NULL;
}

/* Nothing is removed in vain: neither for a copy, nor for a disk that would stay too full. */
static struct goal set_goal(const struct pass *pass, uint64_t capacity, bool disk_has_size)
{
	const struct room_demand *demand = &pass->request->demand;
	const struct store_usage *usage = &pass->usage;
	const uint64_t removable = pass->removable_bytes + pass->held_bytes;
	struct goal goal = { .reserve = demand->session };

	if (usage->bytes + demand->copies <= capacity ||
	    usage->bytes + demand->copies - capacity <= removable)
		goal.reserve += demand->copies;
	goal.wanted_free = disk_has_size ? usage->keep_free_bytes + goal.reserve : 0;
	if (usage->free_bytes + pass->removable_bytes + held_beyond_half(pass, capacity) <
	    goal.wanted_free)
		goal.wanted_free = MIN(goal.wanted_free, usage->free_bytes + demand->grown);
	return goal;
}

static void trim_copies(struct pass *pass, struct goal *goal, uint64_t capacity)
{
	pass->has_new_copies = false;
	pass->evictions_tried = 0;
	goal->excused = 0;
	while (broken_bound(pass, goal) &&
	       pass->held_bytes + pass->request->demand.copies > capacity / 2 &&
	       evict_one(pass, pass->held_bytes > capacity / 2))
		;
	goal->excused = copies_in_excess(pass, capacity);
}

static void make_room(struct pass *pass, const struct room_figures *figures)
{
	const uint64_t capacity = room_capacity(figures);
	struct goal goal = set_goal(pass, capacity, figures->has_size);
	const char *bound;

	trim_copies(pass, &goal, capacity);
	while ((bound = broken_bound(pass, &goal)) &&
	       (remove_one(pass, bound) || evict_one(pass, false)))
		if (pass->has_new_copies)
			trim_copies(pass, &goal, capacity);
}

bool retention_enforce(const struct store *store, const struct retention_request *request,
		       struct store_usage *ret_usage, GError **error)
{
	g_autoptr(GHashTable) shares =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, share_free);
	g_autoptr(GHashTable) sharers =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
	g_autoptr(GHashTable) pool = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GPtrArray) expired = g_ptr_array_new();
	g_autoptr(GArray) evictions = NULL;
	AUTO(store_survey) struct store_survey *survey = store_survey_new(store, error);
	struct pass pass = { store,
			     request,
			     held_files_room(request->held_files),
			     .wall_ns = g_get_real_time() * NS_PER_US,
			     .shares = shares,
			     .sharers = sharers,
			     .pool = pool,
			     .expired = expired };
	struct room_figures figures;

	if (!survey || !room_read(pass.room, &figures, error))
		return false;
	figures.used = survey->bytes;
	room_measured(pass.room, survey->bytes);
	pass.usage = (struct store_usage){ .sessions = survey->sessions->len,
					   .bytes = survey->bytes,
					   .max_bytes = figures.max_size,
					   .keep_free_bytes = figures.keep_free,
					   .free_bytes = figures.free,
					   .next_due_ns = TIME_MAX };
	pass.spares_unclaimed = request->starting &&
				survey->bytes + request->demand.session + request->demand.copies <=
					room_capacity(&figures);
	g_hash_table_foreach(survey->images, take_image, &pass);
	for (unsigned i = 0; i < survey->sessions->len; i++)
		take_session(&pass, &g_array_index(survey->sessions, struct stored_session, i),
			     i == survey->sessions->len - 1);
	for (unsigned i = 0; i < expired->len && !pass.stopped; i++)
		remove_session(&pass, expired->pdata[i], "max_age");
	/* After a long pass the figures are old, and the next follows at once. */
	if (pass.usage.removed < MANY_SESSIONS) {
		pass.evictions = evictions = held_files_list_evictions(request->held_files);
		make_room(&pass, &figures);
	} else {
		pass.usage.next_due_ns = 0;
	}
	*ret_usage = pass.usage;
	return true;
}
