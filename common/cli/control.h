/* The daemon's control calls: D-Bus on its own Unix socket, peer to peer. docs/service.md has them.
 */
#pragma once

#include "common/base/util.h"

#define SYSTEM_SOCKET "/run/backtrail/control"
/* After the control socket's path: the socket that include/backtrail.h sends to. */
#define APPLICATION_SOCKET_SUFFIX ".app"

#define CONTROL_OBJECT "/org/backtrail"
#define CONTROL_INTERFACE "org.backtrail.Control1"

#define MAX_REASON_SIZE 4096

/* @path if given, else $BACKTRAIL_SOCKET, else the system's socket. A daemon that is not root has
 * one in its user's runtime directory, which that user's clients use if there is no system's.
 */
char *control_socket_path(const char *path, bool serving);

struct sockaddr_un;
bool socket_address(const char *path, struct sockaddr_un *ret_address, GError **error);
