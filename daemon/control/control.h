/* The control socket. Its calls are in docs/control.md. */
#pragma once

#include "daemon/control/daemon.h"

struct control *control_open(struct daemon *daemon, GError **error);
/* After jobs_finish(). */
void control_free(struct control *control);

/* Answer the clients that wait for these; see struct session_handlers. */
void control_assigned(struct control *control, uint64_t ticket, int64_t id, const GError *error);
void control_progressed(struct control *control, int64_t id);
