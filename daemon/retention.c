/* Too old goes first. Then, while the store is too large or the disk too full, the rule whose
 * sessions take the most space loses its oldest, so that a noisy rule pushes out only its own.
 *
 * Never removed: sessions that are kept or still being saved, and, but for its age, the newest.
 * When something else has filled the disk, and removing every session would not cure that, none is
 * removed for it unless a new one has taken its place.
 */
#include "daemon/retention.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/content.h"
#include "common/sysfs.h"
#include "daemon/log.h"
#include "daemon/trigger/incident.h"

#define BLOCK_SIZE 512

struct candidate {
	int64_t id;
	uint64_t bytes;
	struct share *share;
};

/* The sessions of one rule. */
struct share {
	uint64_t bytes;
	GQueue candidates; /* oldest first */
};

struct pass {
	const struct store *store;
	const struct retention_request *request;
	struct store_usage usage;
	int64_t wall_ns;
	GHashTable *shares;
	uint64_t removable_bytes; /* an upper bound, since images may be shared */
	uint64_t held_bytes;	  /* of the images that the history needs */
};

static uint64_t space_of(const struct stat *status)
{
	return MAX((uint64_t)status->st_blocks * BLOCK_SIZE, (uint64_t)status->st_size);
}

uint64_t file_space(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0 ? space_of(&status) : 0;
}

bool retention_label(const struct store *store, int64_t id, const char *rule, GError **error)
{
	g_autofree char *path = store_file(store, id, "rule");

	return g_file_set_contents_full(path, rule, -1, G_FILE_SET_CONTENTS_NONE, 0644, error);
}

/* Negative if the clock was set back. */
static int64_t age_of(const struct pass *pass, const struct stat *status)
{
	return pass->wall_ns - status->st_mtim.tv_sec * NS_PER_S - status->st_mtim.tv_nsec;
}

static void come_back_in(struct pass *pass, int64_t ns)
{
	pass->usage.next_due_ns = MIN(pass->usage.next_due_ns, ns);
}

static bool is_needed(const struct pass *pass, const char *name)
{
	return pass->request->image_is_needed(pass->request->context, name);
}

static void account_freed(struct pass *pass, uint64_t bytes)
{
	pass->usage.bytes -= MIN(pass->usage.bytes, bytes);
	pass->usage.free_bytes += bytes;
}

static bool discard_image(struct pass *pass, const char *name, const struct stat *status)
{
	bool discarded = content_discard(pass->store->pool, name, pass->request->image_is_needed,
					 pass->request->context);

	if (discarded)
		account_freed(pass, space_of(status));
	return discarded;
}

static void survey_image(void *name, void *context)
{
	struct pass *pass = context;
	g_autofree char *path = g_build_filename(pass->store->pool, name, NULL);
	struct stat status;

	if (lstat(path, &status) < 0)
		return;
	pass->usage.bytes += space_of(&status);
	if (is_needed(pass, name))
		pass->held_bytes += space_of(&status);
	else if (!discard_image(pass, name, &status) && status.st_nlink > 1)
		pass->removable_bytes += space_of(&status);
}

static void release_image(void *name, void *context)
{
	struct pass *pass = context;
	g_autofree char *path = g_build_filename(pass->store->pool, name, NULL);
	struct stat status;

	if (lstat(path, &status) == 0)
		discard_image(pass, name, &status);
}

static bool is_kept(const struct store *store, int64_t id)
{
	return sysfs_exists("%s/%" PRId64 ".keep", store->path, id);
}

static void remove_session(struct pass *pass, int64_t id, uint64_t bytes, const char *bound)
{
	const struct log_session entry = { MESSAGE_SESSION_REMOVED, id, NULL };
	g_autofree char *directory = store_file(pass->store, id, "images");
	g_autoptr(GPtrArray) images = directory_names(directory, NULL);
	g_autoptr(GError) error = NULL;

	if (!store_delete(pass->store, id, DELETE_UNLESS_KEPT, &error)) {
		log_message(LOG_WARNING, "%s", error->message);
		return;
	}
	log_session(LOG_INFO, entry, "session %" PRId64 " was removed to keep to store.%s", id,
		    bound);
	pass->usage.sessions--;
	pass->usage.removed++;
	account_freed(pass, bytes);
	if (images)
		g_ptr_array_foreach(images, release_image, pass);
}

static struct share *share_of(struct pass *pass, const char *rule)
{
	struct share *share = g_hash_table_lookup(pass->shares, rule);

	if (!share) {
		share = g_new0(struct share, 1);
		g_hash_table_insert(pass->shares, g_strdup(rule), share);
	}
	return share;
}

static void share_free(void *share)
{
	g_queue_clear_full(&((struct share *)share)->candidates, g_free);
	g_free(share);
}

static void survey_session(struct pass *pass, int64_t id, bool newest)
{
	g_autofree char *raw = store_file(pass->store, id, "raw"),
			*db = store_file(pass->store, id, "db");
	g_autofree char *rule = sysfs_text("%s/%" PRId64 ".rule", pass->store->path, id);
	const int64_t max_age = pass->request->bounds.max_age_ns;
	struct candidate candidate = { id, 0, share_of(pass, rule ?: "") };
	struct stat status;
	int64_t age;

	if (lstat(raw, &status) < 0)
		return;
	age = age_of(pass, &status);
	candidate.bytes = space_of(&status) + file_space(db);
	pass->usage.sessions++;
	pass->usage.bytes += candidate.bytes;
	if (rule && strcmp(rule, MANUAL_RULE) != 0 && age >= 0 && age < BUDGET_HOURS * NS_PER_HOUR)
		pass->usage.bytes_by_age[age / NS_PER_HOUR] += candidate.bytes;
	if (is_kept(pass->store, id)) {
		pass->usage.kept++;
	} else if (age >= max_age) {
		remove_session(pass, id, candidate.bytes, "max_age");
	} else {
		come_back_in(pass, time_add(max_age, -age));
		candidate.share->bytes += candidate.bytes;
		if (newest)
			return;
		pass->removable_bytes += candidate.bytes;
		g_queue_push_tail(&candidate.share->candidates,
				  g_memdup2(&candidate, sizeof(candidate)));
	}
}

static int64_t oldest_id(const struct share *share)
{
	return ((const struct candidate *)share->candidates.head->data)->id;
}

static bool remove_one(struct pass *pass, const char *bound)
{
	g_autofree struct candidate *candidate = NULL;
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
	candidate = g_queue_pop_head(&largest->candidates);
	largest->bytes -= candidate->bytes;
	remove_session(pass, candidate->id, candidate->bytes, bound);
	return true;
}

static uint64_t amount_in_bytes(struct disk_amount amount, const struct statvfs *disk)
{
	double share = amount.percent / 100 * (double)disk->f_blocks * (double)disk->f_frsize;

	return amount.percent > 0 && disk->f_blocks ? MIN((uint64_t)share, amount.bytes)
						    : amount.bytes;
}

static void make_room(struct pass *pass)
{
	const struct store_usage *usage = &pass->usage;
	uint64_t reserve = pass->request->reserve, wanted_free = usage->keep_free_bytes + reserve;
	/* No removal frees the history's images, so they may not take all the room from sessions.
	 */
	uint64_t excused = pass->held_bytes - MIN(pass->held_bytes, usage->max_bytes / 2);

	if (usage->free_bytes + pass->removable_bytes < wanted_free)
		wanted_free = MIN(wanted_free, usage->free_bytes + pass->request->grown);

	while (usage->bytes + reserve > usage->max_bytes + excused && remove_one(pass, "max_size"))
		;
	while (usage->free_bytes < wanted_free && remove_one(pass, "keep_free"))
		;
}

bool retention_enforce(const struct store *store, const struct retention_request *request,
		       struct store_usage *ret_usage, GError **error)
{
	g_autoptr(GHashTable) shares =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, share_free);
	g_autoptr(GArray) ids = store_list(store, error);
	g_autoptr(GPtrArray) images = ids ? directory_names(store->pool, error) : NULL;
	struct pass pass = { store, request, .wall_ns = g_get_real_time() * NS_PER_US,
			     .shares = shares };
	struct statvfs disk;

	if (!images)
		return false;
	if (statvfs(store->path, &disk) < 0)
		return fail_errno(error, "cannot measure the disk of %s", store->path);
	pass.usage = (struct store_usage){
		.max_bytes = amount_in_bytes(request->bounds.max_size, &disk),
		.keep_free_bytes =
			disk.f_blocks ? amount_in_bytes(request->bounds.keep_free, &disk) : 0,
		.free_bytes = disk.f_bavail * disk.f_frsize,
		.next_due_ns = TIME_MAX,
	};
	g_ptr_array_foreach(images, survey_image, &pass);
	while (ids->len &&
	       store_state(store, g_array_index(ids, int64_t, ids->len - 1)) == SESSION_SAVING)
		g_array_set_size(ids, ids->len - 1);
	for (unsigned i = 0; i < ids->len; i++)
		survey_session(&pass, g_array_index(ids, int64_t, i), i == ids->len - 1);
	make_room(&pass);
	*ret_usage = pass.usage;
	return true;
}
