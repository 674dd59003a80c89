/* Who may do what. Root and the daemon's own user may do everything; others, by their groups. */
#pragma once

#include <sys/types.h>

#include "common/store/store.h"
#include "daemon/config/config.h"

#define NO_GROUP ((gid_t)-1)

enum right {
	RIGHT_NONE, /* but to ask for the status */
	RIGHT_TRIGGER,
	RIGHT_ADMIN,
};

struct right_groups {
	gid_t trigger, admin;
};

/* By name or number. NO_GROUP if there is none. It may block, on a directory service. */
gid_t group_id(const char *name);

/* The right of the process that connected to the socket @fd, as it was when it did. */
enum right peer_right(int fd, const struct right_groups *groups, uid_t *ret_uid);

/* Close the store to all but its owner and the group that may read. */
bool store_restrict(const struct store *store, const struct access_config *access, GError **error);

/* A non-blocking Unix socket at @path, which replaces one that nobody serves. -1 on failure. */
int socket_bind(const char *path, int type, mode_t mode, GError **error);
/* Fails if that would, for a stream socket, because of what is at @path. */
bool socket_is_free(const char *path, GError **error);
