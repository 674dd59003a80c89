/* The socket that include/backtrail.h sends to. Whoever may write to it may trigger. */
#pragma once

#include "daemon/trigger/gate.h"

/* From the setup thread. Each message goes to those of @gate's rules that wait for one. */
struct application_socket *application_socket_open(const char *path, struct gate *gate,
						   GError **error);
/* Let the group that may trigger, if it exists, send. */
void application_socket_allow(struct application_socket *socket,
			      const struct access_config *access);
void application_socket_free(struct application_socket *socket);
