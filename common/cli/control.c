#include "common/cli/control.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

char *control_socket_path(const char *path, bool serving)
{
	const char *given = path ?: g_getenv("BACKTRAIL_SOCKET");
	g_autofree char *own = NULL;

	if (given && *given)
		return g_strdup(given);
	if (geteuid() == 0)
		return g_strdup(SYSTEM_SOCKET);
	own = g_build_filename(g_get_user_runtime_dir(), "backtrail", "control", NULL);
	if (serving || (access(SYSTEM_SOCKET, F_OK) < 0 && access(own, F_OK) == 0))
		return g_steal_pointer(&own);
	return g_strdup(SYSTEM_SOCKET);
}

bool socket_address(const char *path, struct sockaddr_un *ret_address, GError **error)
{
	const size_t room = sizeof(ret_address->sun_path);

	*ret_address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return g_strlcpy(ret_address->sun_path, path, room) < room ||
	       fail(error, "the socket's path is longer than %zu bytes: %s", room - 1, path);
}
