/* The clients of the control socket: accepting them, and bounding what each can cost. */
#pragma once

#include <systemd/sd-bus.h>

#include "daemon/config/access.h"
#include "daemon/runtime/alarm.h"

struct connection {
	struct listener *listener;
	sd_bus *bus;
	uid_t uid;
	enum right right;
	struct alarm deadline;
	uint64_t serial; /* names it to jobs, which may outlast it; also its trigger's ticket */

	/* The methods' own. A connection has one call in progress, and one trigger, at a time. */
	sd_bus_message *call;
	int64_t awaited_session;
	bool awaits_decoding, awaits_trigger, armed;
	int64_t trigger_session; /* what its trigger led to, until that has been told */
	GError *trigger_error;
};

struct listener {
	const sd_bus_vtable *methods; /* which get the connection as their data */
	const struct right_groups *groups;
	void (*closing)(struct connection *connection);
	void *context;

	sd_event *loop;
	char *path;
	int fd;
	sd_event_source *source;
	struct alarm retry;
	GHashTable *connections; /* by serial */
	uint64_t last_serial;
};

/* The first four members must be set. */
bool listener_open(struct listener *listener, sd_event *loop, const char *path, GError **error);
void listener_close(struct listener *listener);

/* NULL if it has been closed. */
struct connection *listener_find(const struct listener *listener, uint64_t serial);
