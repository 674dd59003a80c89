#include "daemon/config/access.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/cli/control.h"

#define GROUP_ENTRY_SIZE MIB

gid_t group_id(const char *name)
{
	g_autofree char *strings = g_malloc(GROUP_ENTRY_SIZE);
	struct group entry, *found = NULL;
	guint64 number;

	if (g_ascii_string_to_unsigned(name, 10, 0, NO_GROUP - 1, &number, NULL))
		return (gid_t)number;
	getgrnam_r(name, &entry, strings, GROUP_ENTRY_SIZE, &found);
	return found ? found->gr_gid : NO_GROUP;
}

static enum right right_of_group(gid_t group, const struct right_groups *groups)
{
	if (group == groups->admin)
		return RIGHT_ADMIN;
	return group == groups->trigger ? RIGHT_TRIGGER : RIGHT_NONE;
}

enum right peer_right(int fd, const struct right_groups *groups, uid_t *ret_uid)
{
	struct ucred peer = { .uid = (uid_t)-1 };
	socklen_t size = sizeof(peer);
	g_autofree gid_t *others = NULL;
	bool known = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
	enum right right = right_of_group(peer.gid, groups);

	*ret_uid = peer.uid;
	if (!known)
		return RIGHT_NONE;
	if (peer.uid == 0 || peer.uid == geteuid())
		return RIGHT_ADMIN;
	size = NGROUPS_MAX * sizeof(gid_t);
	others = g_malloc(size);
	if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, others, &size) < 0)
		return right;
	for (size_t i = 0; i < size / sizeof(gid_t); i++)
		right = MAX(right, right_of_group(others[i], groups));
	return right;
}

static bool holds_only_a_store(const char *path)
{
	static const char *const ours[] = { "images", STORE_STAGING, "last-id", "lost+found",
					    NULL };
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	const char *name;

	while (directory && (name = g_dir_read_name(directory)))
		if (!g_ascii_isdigit(*name) && *name != '.' && !g_strv_contains(ours, name))
			return false;
	return true;
}

bool store_restrict(const struct store *store, const struct access_config *access, GError **error)
{
	gid_t readers = geteuid() == 0 ? group_id(access->read) : NO_GROUP;
	struct stat status;

	if (stat(store->path, &status) < 0)
		return fail_errno(error, "cannot read %s", store->path);
	/* Closing a directory such as /tmp or /var/lib would break the machine. */
	if (status.st_mode & S_ISVTX || !holds_only_a_store(store->path))
		return !(status.st_mode & S_IRWXO) ||
		       fail(error,
			    "other users can read the store %s; it is left open because it holds other files too",
			    store->path);
	if ((readers != NO_GROUP && chown(store->path, (uid_t)-1, readers) < 0) ||
	    chmod(store->path, readers == NO_GROUP ? 0700 : 0750) < 0)
		return fail_errno(error, "cannot close the store %s to other users", store->path);
	return true;
}

static bool remove_stale_socket(const struct sockaddr_un *address, int type, GError **error)
{
	AUTO_FD int probe = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct stat status;

	if (lstat(address->sun_path, &status) < 0)
		return true;
	if (!S_ISSOCK(status.st_mode))
		return fail(error, "%s exists and is not a socket", address->sun_path);
	if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 ||
	    errno == EAGAIN)
		return fail(error, "another daemon is listening on %s", address->sun_path);
	return (errno == ECONNREFUSED && unlink(address->sun_path) == 0) ||
	       fail_errno(error, "cannot replace the socket %s", address->sun_path);
}

int socket_bind(const char *path, int type, mode_t mode, GError **error)
{
	g_autofree char *directory = g_path_get_dirname(path);
	struct sockaddr_un address;
	int fd;

	if (!socket_address(path, &address, error) || !remove_stale_socket(&address, type, error))
		return -1;
	fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0 || g_mkdir_with_parents(directory, 0755) < 0 ||
	    bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    chmod(path, mode) < 0) {
		set_error_errno(error, "cannot make the socket %s", path);
		close_fd(&fd);
	}
	return fd;
}

bool socket_is_free(const char *path, GError **error)
{
	struct sockaddr_un address;

	return socket_address(path, &address, error) &&
	       remove_stale_socket(&address, SOCK_STREAM, error);
}
