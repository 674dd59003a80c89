/* The core that systemd-coredump kept of a session's crash. */
#pragma once

#include "common/session/session.h"

/* Its path, or NULL. BACKTRAIL_CORES names another directory than systemd's. */
char *kept_core_find(struct session *session);
