/* The store: a directory of sessions and the images that they need.
 *
 *   last-id         the highest id given out; locked while the next is taken
 *   images/NAME     the pool of code and symbol files, named by content
 *   ID.images/NAME  hard links into the pool. A pool file with one link is in no session.
 *   ID.raw          what was captured or imported (raw.h)
 *   ID.db           what was decoded from it (session_schema.h)
 *   ID.early        a part of that, with what the triggering thread needs, until there is an ID.db
 *   ID.failed       why there is no ID.db
 *   ID.keep         exempts the session from retention
 *   ID.rule         the rule that caused it, for retention; an import has none
 *   staging/        work in progress, locked by the process that does it
 *
 * The top directory's mode is the only gate: everything in it is readable by whoever passes it.
 * Published files never change.
 *
 * Any client may be suspended at any step, so nothing here makes the daemon wait for one. Steps
 * that race are ordered so that the later one notices, and the one lock can be broken.
 */
#pragma once

#include "common/base/util.h"

#define SYSTEM_STORE "/var/lib/backtrail"

#define STORE_LAST_ID "last-id"
#define STORE_POOL "images"
#define STORE_STAGING "staging"
/* What follows "ID." in the name of a new session's stage. */
#define STAGE_NEW "new-"

/* The names inside a stage. */
#define STAGE_RAW "raw"
#define STAGE_DB "db"
#define STAGE_IMAGES "images"

enum session_state {
	SESSION_ABSENT,
	SESSION_SAVING,
	SESSION_SAVED,
	SESSION_DECODED,
	SESSION_FAILED
};

struct store {
	char *path;   /* absolute */
	char *pool;   /* the path of images/ */
	char *bundle; /* if the store only caches a bundle: its path, as the user gave it */
};

/* @path if given, else $BACKTRAIL_STORE, else the system's store if this user may read it (or
 * write it, with @writing), else the user's own. A reader who has a store of their own, and cannot
 * write the system's, gets their own.
 */
char *store_choose(const char *path, bool writing);

/* With @create, a missing store is made, closed to other users. Without, it reads as empty. */
struct store *store_open(const char *path, bool create, GError **error);
void store_free(struct store *store);
DEFINE_AUTO(store)

/* "STORE/ID.@suffix" */
char *store_file(const struct store *store, int64_t id, const char *suffix);

/* The int64_t ids of the sessions in any state, ascending. */
GArray *store_list(const struct store *store, GError **error);
enum session_state store_state(const struct store *store, int64_t id);
const char *session_state_name(enum session_state state);

/* The session that "last" or a number names. Fails with code ENOENT if there is none, and with
 * EINVAL if @name is neither.
 */
bool store_resolve(const struct store *store, const char *name, int64_t *ret_id, GError **error);

/* Make the store's directories, and last-id with at least @highest_id, if they were removed. */
bool store_repair(const struct store *store, int64_t highest_id, GError **error);
/* The highest id that was given out, as far as the store still tells. */
bool store_highest_id(const struct store *store, int64_t *ret_id, GError **error);

/* Become the store's one daemon, until the descriptor is closed. Returns -1 on failure. */
int store_claim(const struct store *store, GError **error);

bool store_set_kept(const struct store *store, int64_t id, bool kept, GError **error);

enum deletion { DELETE_ALWAYS, DELETE_UNLESS_KEPT };
bool store_delete(const struct store *store, int64_t id, enum deletion deletion, GError **error);

/* For the end of a job that opens a session's files as it goes: what it made of them holds only if
 * the session is still there. If not, that replaces any other @error.
 */
bool store_check_present(const struct store *store, int64_t id, GError **error);

/* Remove stages that nobody holds, and files of sessions without an ID.raw. Unless the store has a
 * daemon, which knows what its history needs, also remove the pool's files that are in no session.
 */
void store_sweep(const struct store *store);

/* A private directory in which a session's files are made. */
struct stage {
	const struct store *store;
	int64_t id;
	char *path;
	char *raw, *db, *images; /* paths of STAGE_RAW, STAGE_DB and STAGE_IMAGES in it */
	int fd;			 /* the directory, locked */
	/* If set, it does the work of content_add() for stage_add_image(). */
	char *(*add_content)(void *context, const void *data, size_t size, int *ret_pin,
			     GError **error);
	void *context;
};

/* A stage for a new session, which takes the next id and is `saving` from now on. */
struct stage *stage_new_session(const struct store *store, GError **error);
/* The same for the daemon, which remembers @highest_id. It repairs the store, and takes the lock
 * away from a process that keeps it for seconds.
 */
struct stage *stage_new_capture(const struct store *store, int64_t highest_id, GError **error);
/* Another stage for the new session @id, whose first was removed. */
struct stage *stage_new_again(const struct store *store, int64_t id, GError **error);
/* A stage for decoding session @id, with links to its raw file and its images. */
struct stage *stage_new_decode(const struct store *store, int64_t id, GError **error);
/* Removes the directory with whatever was not published. */
void stage_free(struct stage *stage);
DEFINE_AUTO(stage)

/* Link the pool's file @name into the stage. Fails with code ENOENT if the pool lacks it. */
bool stage_link_image(const struct stage *stage, const char *name, GError **error);
/* Copy bytes into the pool and the stage. Return the name that they got. */
char *stage_add_image(const struct stage *stage, const void *data, size_t size, GError **error);

/* Link the stage's images into ID.images. */
bool stage_publish_images(const struct stage *stage, GError **error);
/* Publish the images and then the raw file: the session is `saved`. The stage keeps its links,
 * so it can go on to decode.
 */
bool stage_publish_raw(const struct stage *stage, GError **error);
/* Is the session so large that an ID.early is worth the delay to its ID.db? */
bool stage_wants_early(const struct stage *stage);
/* Publish STAGE_DB as ID.early. The session stays `saved`. */
bool stage_publish_early(const struct stage *stage, GError **error);
/* The session is `decoded`. Fails if it was deleted meanwhile. */
bool stage_publish_db(const struct stage *stage, GError **error);
/* Record why decoding failed. The session is `failed` unless an earlier ID.db exists. */
bool store_mark_failed(const struct store *store, int64_t id, const char *why, GError **error);
