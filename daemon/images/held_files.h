/* The files in the store's pool that the daemon needs though no session may have them, their quota
 * and their room. Safe from any thread. Adding, releasing and evicting wait for the disk.
 */
#pragma once

#include "daemon/images/room.h"

struct holdings;

/* One content. Its file may go, and come back when the same content is added again. */
struct holding;

enum copy_purpose {
	COPY_FOR_LATER,	  /* nothing maps it now: within the quota, and only in unused room */
	COPY_FOR_HISTORY, /* within the quota */
	COPY_FOR_SESSION, /* beside the quota */
};

struct holdings *holdings_new(const struct store *store);
/* Leaves the files: a daemon that starts again finds them there. */
void holdings_free(struct holdings *holdings);
struct room *holdings_room(const struct holdings *holdings);

void holdings_set_quota(struct holdings *holdings, uint64_t quota);
/* What counts against the quota. */
uint64_t holdings_size(struct holdings *holdings);
/* Is adding @space bytes worth trying? A quota of 0 allows no file for any purpose. */
bool holdings_may_take(struct holdings *holdings, uint64_t space, enum copy_purpose purpose);
/* Fails with code EDQUOT if the quota rules out @space bytes, whatever else is held. */
bool holdings_check_quota(struct holdings *holdings, uint64_t space, enum copy_purpose purpose,
			  GError **error);

/* What is to be copied: `size` bytes at `bytes`, or else of `fd`. */
struct original {
	const char *name; /* of its content */
	uint64_t size, space;
	const void *bytes;
	int fd;
};

/* Put it in the pool, unless it is there, and hold it. Fails with code EDQUOT if it does not fit,
 * and with ESTALE if the file does not hold that content.
 */
struct holding *holdings_add(struct holdings *holdings, const struct original *original,
			     enum copy_purpose purpose, GError **error);
/* The same, for a session. */
struct holding *holdings_add_bytes(struct holdings *holdings, const void *data, size_t size,
				   GError **error);
/* For a stage's add_content(): it takes room, and holds nothing. */
char *holdings_add_unheld(void *holdings, const void *data, size_t size, int *ret_pin,
			  GError **error);

/* The last release removes the file, unless a session links to it. @holding may be NULL. */
void holdings_release(struct holdings *holdings, struct holding *holding);

const char *holding_name(const struct holding *holding);
bool holding_is_present(const struct holding *holding);
/* Some process has it mapped. */
void holding_touch(struct holding *holding);

/* Until the matching holdings_unprotect(), evict nothing that was mapped lately. */
int64_t holdings_protect(struct holdings *holdings);
void holdings_unprotect(struct holdings *holdings, int64_t protection);

/* For retention. */

/* A content_claim_fn. */
bool holdings_contain(void *holdings, const char *name);
/* Notice files that were removed behind our back. Returns whether there were any. */
bool holdings_verify(struct holdings *holdings);

struct eviction {
	char *name;
	bool mapped; /* just now */
	int64_t touched_us;
};

/* The struct eviction that may be tried, those that were mapped longest ago first. */
GArray *holdings_list_evictions(struct holdings *holdings);
/* Remove the file, unless a session links to it. Returns whether it did. */
bool holdings_evict(struct holdings *holdings, const char *name);
