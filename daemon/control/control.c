#include "daemon/control/control.h"

#include <errno.h>
#include <sys/socket.h>

#include "common/base/units.h"
#include "common/cli/control.h"
#include "daemon/config/document.h"
#include "daemon/control/connection.h"
#include "daemon/control/status.h"
#include "daemon/runtime/log.h"
#include "daemon/runtime/proc.h"

#define MAX_PAUSE_NS (NS_PER_HOUR * 24 * 36500)

struct control {
	struct daemon *daemon;
	struct listener listener;
};

/* Stands for a connection while a job is out. */
struct caller {
	struct control *control;
	uint64_t serial;
};

static struct control *control_of(const struct connection *connection)
{
	return connection->listener->context;
}

static struct caller *caller_new(const struct connection *connection)
{
	return g_memdup2(&(struct caller){ control_of(connection), connection->serial },
			 sizeof(struct caller));
}

static struct connection *caller_finish(void *context)
{
	g_autofree struct caller *caller = context;

	return listener_find(&caller->control->listener, caller->serial);
}

static void reply(struct connection *connection, const char *types, ...)
{
	va_list arguments;

	va_start(arguments, types);
	sd_bus_reply_method_returnv(connection->call, types, arguments);
	va_end(arguments);
	connection->call = sd_bus_message_unref(connection->call);
}

/* D-Bus strings must be UTF-8. */
static char *bus_text(const char *text)
{
	return text_escape(text ?: "");
}

static void reply_error(struct connection *connection, const char *name, const char *message)
{
	g_autofree char *text = bus_text(message);

	sd_bus_reply_method_errorf(connection->call, name, "%s", text);
	connection->call = sd_bus_message_unref(connection->call);
}

/* Returns a negative number if the call is refused. Otherwise it must be replied to. */
static int begin_call(struct connection *connection, sd_bus_message *call, enum right needed,
		      sd_bus_error *error)
{
	const struct access_config *access = &control_of(connection)->daemon->config->access;

	if (connection->right < needed)
		return sd_bus_error_setf(error, SD_BUS_ERROR_ACCESS_DENIED,
					 "permission denied: this takes root, or the group '%s'",
					 needed == RIGHT_ADMIN ? access->admin : access->trigger);
	if (connection->call)
		return sd_bus_error_set(error, SD_BUS_ERROR_LIMITS_EXCEEDED,
					"a connection may make one call at a time");
	connection->call = sd_bus_message_ref(call);
	return 1;
}

static char *read_bytes(sd_bus_message *call, size_t limit, const char *what, sd_bus_error *error)
{
	const void *bytes;
	size_t size;

	if (sd_bus_message_read_array(call, 'y', &bytes, &size) >= 0 && size <= limit)
		return g_strndup(size ? bytes : "", size);
	sd_bus_error_setf(error, SD_BUS_ERROR_INVALID_ARGS,
			  "%s is longer than the limit of %zu bytes", what, limit);
	return NULL;
}

static void send_status(void *caller, json_object *status)
{
	struct connection *connection = caller_finish(caller);

	if (connection)
		reply(connection, "s", json_line(status));
}

static int method_status(sd_bus_message *call, void *context, sd_bus_error *error)
{
	struct connection *connection = context;
	int result = begin_call(connection, call, RIGHT_NONE, error);

	if (result > 0)
		status_request(control_of(connection)->daemon->status, send_status,
			       caller_new(connection));
	return result;
}

static void trigger_answered(void *control, uint64_t ticket, const GError *error,
			     UNUSED const char *note)
{
	if (error)
		control_assigned(control, ticket, 0, error);
}

static int refuse_second_trigger(sd_bus_error *error)
{
	return sd_bus_error_set(error, SD_BUS_ERROR_LIMITS_EXCEEDED,
				"this connection has armed a rule");
}

/* A number from another PID namespace would name some other process here. */
static int read_subject(sd_bus_message *call, struct subject *ret_subject, sd_bus_error *error)
{
	struct ucred peer = { 0 };
	socklen_t size = sizeof(peer);
	int id = 0, caller = 0, pid;

	sd_bus_message_read(call, "ii", &id, &caller);
	getsockopt(sd_bus_get_fd(sd_bus_message_get_bus(call)), SOL_SOCKET, SO_PEERCRED, &peer,
		   &size);
	if (peer.pid != caller)
		return sd_bus_error_set(
			error, SD_BUS_ERROR_FAILED,
			"this command and the daemon are in different PID namespaces; give --pid beside the daemon");
	pid = id > 0 ? proc_status_number(id, "Tgid") : -1;
	if (pid <= 0)
		return sd_bus_error_setf(error, SD_BUS_ERROR_FAILED, "there is no process %d", id);
	*ret_subject = (struct subject){ pid, pid == id ? -1 : id };
	return 0;
}

static int method_trigger(sd_bus_message *call, void *context, sd_bus_error *error)
{
	g_autofree char *reason = read_bytes(call, MAX_REASON_SIZE, "the reason", error);
	struct connection *connection = context;
	struct control *control = control_of(connection);
	struct subject subject = { -1, -1 };

	if (connection->armed)
		return refuse_second_trigger(error);
	if (!reason ||
	    (sd_bus_message_at_end(call, true) == 0 && read_subject(call, &subject, error) < 0) ||
	    begin_call(connection, call, RIGHT_TRIGGER, error) < 0)
		return -EINVAL;
	connection->awaits_trigger = true;
	recorder_trigger(control->daemon->recorder, reason, subject, connection->serial,
			 connection->right < RIGHT_ADMIN, trigger_answered, control);
	return 1;
}

static void arm_answered(void *context, uint64_t ticket, const GError *error, const char *note)
{
	struct connection *connection =
		listener_find(&((struct control *)context)->listener, ticket);
	g_autofree char *text = bus_text(note);

	if (!connection)
		return;
	connection->armed = !error;
	if (error)
		reply_error(connection,
			    error->code == EINVAL ? SD_BUS_ERROR_INVALID_ARGS : SD_BUS_ERROR_FAILED,
			    error->message);
	else
		reply(connection, "s", text);
}

static int method_arm(sd_bus_message *call, void *context, sd_bus_error *error)
{
	g_autofree char *rule = read_bytes(call, DOCUMENT_MAX_SIZE, "the rule", error);
	g_autofree char *reason =
		rule ? read_bytes(call, MAX_REASON_SIZE, "the reason", error) : NULL;
	struct connection *connection = context;
	struct control *control = control_of(connection);

	if (connection->armed)
		return refuse_second_trigger(error);
	if (!reason || begin_call(connection, call, RIGHT_ADMIN, error) < 0)
		return -EINVAL;
	connection->armed = true;
	recorder_arm(control->daemon->recorder, rule, reason, connection->serial, arm_answered,
		     control);
	return 1;
}

static void disarm(struct connection *connection)
{
	if (connection->armed)
		recorder_disarm(control_of(connection)->daemon->recorder, connection->serial);
	connection->armed = false;
}

static void answer_trigger(struct connection *connection)
{
	if (!connection->awaits_trigger ||
	    (!connection->trigger_session && !connection->trigger_error))
		return;
	if (connection->trigger_session)
		reply(connection, "x", connection->trigger_session);
	else
		reply_error(connection, SD_BUS_ERROR_FAILED, connection->trigger_error->message);
	connection->awaits_trigger = false;
	connection->trigger_session = 0;
	g_clear_error(&connection->trigger_error);
	disarm(connection);
}

void control_assigned(struct control *control, uint64_t ticket, int64_t id, const GError *error)
{
	struct connection *connection = listener_find(&control->listener, ticket);

	if (!connection)
		return;
	connection->trigger_session = id;
	if (!id && !connection->trigger_error)
		connection->trigger_error = g_error_copy(error);
	answer_trigger(connection);
}

static int method_await_trigger(sd_bus_message *call, void *context, sd_bus_error *error)
{
	struct connection *connection = context;

	if (!connection->armed)
		return sd_bus_error_set(error, SD_BUS_ERROR_FAILED,
					"this connection has armed no rule");
	if (begin_call(connection, call, RIGHT_ADMIN, error) < 0)
		return -EINVAL;
	connection->awaits_trigger = true;
	answer_trigger(connection);
	return 1;
}

static void answer_wait(UNUSED void *serial, void *data, void *id)
{
	struct connection *connection = data;
	struct session_progress progress;
	g_autofree char *text = NULL;

	if (!connection->awaited_session || connection->awaited_session != *(const int64_t *)id)
		return;
	progress = sessions_progress(control_of(connection)->daemon->sessions,
				     connection->awaited_session);
	if (progress.state == SESSION_SAVING ||
	    (progress.state == SESSION_SAVED && connection->awaits_decoding))
		return;
	connection->awaited_session = 0;
	text = bus_text(progress.message);
	if (progress.state == SESSION_ABSENT)
		reply_error(connection, SD_BUS_ERROR_FAILED,
			    progress.message ?: "the daemon has not worked on that session lately");
	else
		reply(connection, "ss", session_state_name(progress.state), text);
}

void control_progressed(struct control *control, int64_t id)
{
	g_hash_table_foreach(control->listener.connections, answer_wait, &id);
}

static int method_wait(sd_bus_message *call, void *context, sd_bus_error *error)
{
	struct connection *connection = context;
	int64_t id;
	int decoded;

	if (sd_bus_message_read(call, "xb", &id, &decoded) < 0 || id <= 0 ||
	    begin_call(connection, call, RIGHT_TRIGGER, error) < 0)
		return -EINVAL;
	connection->awaited_session = id;
	connection->awaits_decoding = decoded;
	if (decoded)
		sessions_hurry(control_of(connection)->daemon->sessions, id);
	answer_wait(NULL, connection, &id);
	return 1;
}

static void send_nothing(void *caller)
{
	struct daemon *daemon = ((struct caller *)caller)->control->daemon;
	struct connection *connection = caller_finish(caller);

	if (connection)
		reply(connection, "");
	status_changed(daemon->status);
}

static int method_pause(sd_bus_message *call, void *context, sd_bus_error *error)
{
	struct connection *connection = context;
	int64_t ns;

	if (sd_bus_message_read(call, "x", &ns) < 0 || ns < 0 ||
	    begin_call(connection, call, RIGHT_ADMIN, error) < 0)
		return -EINVAL;
	log_message(LOG_NOTICE, "user %u pauses recording%s%s", connection->uid, ns ? " for " : "",
		    ns ? format_duration(ns).text : "");
	recorder_pause(control_of(connection)->daemon->recorder,
		       ns && ns < MAX_PAUSE_NS ? ns : TIME_MAX, send_nothing,
		       caller_new(connection));
	return 1;
}

static int method_resume(sd_bus_message *call, void *context, sd_bus_error *error)
{
	struct connection *connection = context;
	int result = begin_call(connection, call, RIGHT_ADMIN, error);

	if (result > 0)
		recorder_resume(control_of(connection)->daemon->recorder, send_nothing,
				caller_new(connection));
	return result;
}

/* Unprivileged to sd-bus: begin_call() checks the rights. */
static const sd_bus_vtable methods[] = {
	SD_BUS_VTABLE_START(0),
	SD_BUS_METHOD("Status", "", "s", method_status, SD_BUS_VTABLE_UNPRIVILEGED),
	SD_BUS_METHOD("Trigger", "ay", "x", method_trigger, SD_BUS_VTABLE_UNPRIVILEGED),
	SD_BUS_METHOD("TriggerFor", "ayii", "x", method_trigger, SD_BUS_VTABLE_UNPRIVILEGED),
	SD_BUS_METHOD("Arm", "ayay", "s", method_arm, SD_BUS_VTABLE_UNPRIVILEGED),
	SD_BUS_METHOD("AwaitTrigger", "", "x", method_await_trigger, SD_BUS_VTABLE_UNPRIVILEGED),
	SD_BUS_METHOD("Wait", "xb", "ss", method_wait, SD_BUS_VTABLE_UNPRIVILEGED),
	SD_BUS_METHOD("Pause", "x", "", method_pause, SD_BUS_VTABLE_UNPRIVILEGED),
	SD_BUS_METHOD("Resume", "", "", method_resume, SD_BUS_VTABLE_UNPRIVILEGED),
	SD_BUS_VTABLE_END,
};

struct control *control_open(struct daemon *daemon, GError **error)
{
	struct control *control = g_new(struct control, 1);

	*control =
		(struct control){ daemon, { methods, &daemon->groups, disarm, control, .fd = -1 } };
	if (!listener_open(&control->listener, daemon->loop, daemon->options.socket_path, error))
		g_clear_pointer(&control, control_free);
	return control;
}

void control_free(struct control *control)
{
	if (!control)
		return;
	listener_close(&control->listener);
	g_free(control);
}
