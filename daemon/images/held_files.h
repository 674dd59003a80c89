/* The files in the store's pool that the daemon needs though no session may have them, their quota
 * and their room. Safe from any thread. Adding, releasing and evicting wait for the disk.
 */
#pragma once

#include "daemon/images/room.h"

struct held_files;

/* One content. Its file may go, and come back when the same content is added again. */
struct held_file;

enum copy_purpose {
	COPY_FOR_LATER,	  /* nothing maps it now: within the quota, and only in unused room */
	COPY_FOR_HISTORY, /* within the quota */
	COPY_FOR_SESSION, /* beside the quota */
};

struct held_files *held_files_new(const struct store *store);
/* Leaves the files: a daemon that starts again finds them there. */
void held_files_free(struct held_files *held_files);
struct room *held_files_room(const struct held_files *held_files);

void held_files_set_quota(struct held_files *held_files, uint64_t quota);
/* What counts against the quota. */
uint64_t held_files_size(struct held_files *held_files);
/* Is adding @space bytes worth trying? A quota of 0 allows no file for any purpose. */
bool held_files_may_take(struct held_files *held_files, uint64_t space, enum copy_purpose purpose);
/* Fails with code EDQUOT if the quota rules out @space bytes, whatever else is held. */
bool held_files_check_quota(struct held_files *held_files, uint64_t space,
			    enum copy_purpose purpose, GError **error);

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
struct held_file *held_files_add(struct held_files *held_files, const struct original *original,
				 enum copy_purpose purpose, GError **error);
/* The same, for a session. */
struct held_file *held_files_add_bytes(struct held_files *held_files, const void *data, size_t size,
				       GError **error);
/* For a stage's add_content(): it takes room, and holds nothing. */
char *held_files_add_unheld(void *held_files, const void *data, size_t size, int *ret_pin,
			    GError **error);

/* The last release removes the file, unless a session links to it. @held_file may be NULL. */
void held_files_release(struct held_files *held_files, struct held_file *held_file);

const char *held_file_name(const struct held_file *held_file);
bool held_file_is_present(const struct held_file *held_file);
/* Some process has it mapped. */
void held_file_touch(struct held_file *held_file);

/* Until the matching held_files_unprotect(), evict nothing that was mapped lately. */
int64_t held_files_protect(struct held_files *held_files);
void held_files_unprotect(struct held_files *held_files, int64_t protection);

/* For retention. */

/* A content_claim_fn. */
bool held_files_contain(void *held_files, const char *name);
/* Notice files that were removed behind our back. Returns whether there were any. */
bool held_files_verify(struct held_files *held_files);

struct eviction {
	char *name;
	bool mapped; /* just now */
	int64_t touched_us;
};

/* The struct eviction that may be tried, those that were mapped longest ago first. */
GArray *held_files_list_evictions(struct held_files *held_files);
/* Remove the file, unless a session links to it. Returns whether it did. */
bool held_files_evict(struct held_files *held_files, const char *name);
