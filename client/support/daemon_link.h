/* The client's end of the control socket. */
#pragma once

#include <systemd/sd-bus.h>

#include "common/base/json.h"
#include "common/cli/command.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sd_bus, sd_bus_close_unref)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sd_bus_message, sd_bus_message_unref)

sd_bus *daemon_connect(const struct command *command, GError **error);

/* A call of @method, to append arguments to. */
sd_bus_message *daemon_request(sd_bus *bus, const char *method);
/* Append text as an array of bytes; NULL is empty. */
void daemon_request_add_text(sd_bus_message *request, const char *text);

/* Send @request and wait for the reply, for ever with TIME_MAX. The error's code is ETIMEDOUT if
 * none came, and EINVAL if the daemon found fault with the arguments.
 */
sd_bus_message *daemon_call(sd_bus_message *request, int64_t timeout_ns, GError **error);

/* For calls that the daemon answers without waiting for anything. */
#define DAEMON_PATIENCE_NS (120 * NS_PER_S)

bool daemon_call_for_id(sd_bus_message *request, int64_t timeout_ns, int64_t *ret_id,
			GError **error);
/* @pid is the subject, or 0. */
bool daemon_trigger(sd_bus *bus, const char *reason, int pid, int64_t *ret_id, GError **error);
/* Until the session is saved, or @decoded. Returns its state, or NULL; @error may be set with both.
 */
char *daemon_wait(sd_bus *bus, int64_t id, bool decoded, GError **error);
json_object *daemon_status(sd_bus *bus, GError **error);
/* Pause for @pause_ns (0 for good), or resume with a negative one. */
bool daemon_switch(sd_bus *bus, int64_t pause_ns, GError **error);
