/* Noticing that a kept file has changed, without a system call for each time that it is mapped.
 * An inotify watch does not keep a filesystem mounted. Safe from any thread.
 */
#pragma once

#include "common/base/util.h"

struct watches;

/* The fields are atomic. */
struct file_watch {
	bool disturbed;	    /* its path or inode may now stand for other bytes */
	int64_t written_ns; /* when its own bytes were seen to change, or 0 */
};

struct watches *watches_new(GError **error);
void watches_free(struct watches *watches);

/* Readable when watches_update() has something to do. */
int watches_fd(const struct watches *watches);
void watches_update(struct watches *watches, int64_t now_ns);

/* Watch the file behind @fd. NULL if the system allows no more. */
struct file_watch *watches_add(struct watches *watches, int fd);
void watches_release(struct watches *watches, struct file_watch *watch);
