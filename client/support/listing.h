/* What can be said of a session in any state, even a damaged one. */
#pragma once

#include "common/base/json.h"
#include "common/session/session.h"
#include "common/store/store_survey.h"

struct listing {
	int64_t id;
	const struct store *store;
	const char *state;	 /* as session_state_name(), or "damaged" */
	char *problem;		 /* why it is failed or damaged, or NULL */
	struct session *session; /* NULL unless it is decoded */

	/* From ID.db, or else from ID.raw; NULL if unknown. */
	char *host, *wall_time, *source, *origin, *rule, *reason;
	char *time; /* wall_time; where the recording has none, when it was imported */

	/* Set by listing_complete(). */
	bool kept;
	uint64_t bytes;	      /* on disk, with `image_bytes` */
	uint64_t image_bytes; /* its part of the images, which sessions share */
};

/* NULL if there is no such session any more. */
struct listing *listing_open(const struct store *store, int64_t id);
void listing_free(struct listing *listing);
DEFINE_AUTO(listing)

/* Look at the session's other files, and take in damage that reading has shown so far. With
 * @sound_images, a set that is at first empty, read every page, call and image to find more.
 * @survey may be NULL if the store could not be measured.
 */
void listing_complete(struct listing *listing, const struct store *store,
		      const struct store_survey *survey, GHashTable *sound_images);

json_object *listing_to_json(const struct listing *listing);

/* An import counts as made by the rule "import". */
static inline const char *listing_rule(const struct listing *listing)
{
	return listing->rule ?: listing->origin ? "import" : NULL;
}
