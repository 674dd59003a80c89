#include "client/support/daemon_link.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/cli/control.h"

static int connect_socket(const char *path, GError **error)
{
	struct sockaddr_un address;
	int fd;

	if (!socket_address(path, &address, error))
		return -1;
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd >= 0 && connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0)
		return fd;
	if (errno == ENOENT || errno == ECONNREFUSED)
		set_error(error, 0,
			  "the daemon is not running: nothing listens on %s; start backtraild",
			  path);
	else
		set_error(error, 0, "cannot reach the daemon at %s: %s", path, g_strerror(errno));
	close_fd(&fd);
	return -1;
}

sd_bus *daemon_connect(const struct command *command, GError **error)
{
	g_autofree char *path = control_socket_path(command->socket, false);
	int fd = connect_socket(path, error);
	g_autoptr(sd_bus) bus = NULL;

	if (fd < 0)
		return NULL;
	if (sd_bus_new(&bus) < 0 || sd_bus_set_fd(bus, fd, fd) < 0 ||
	    sd_bus_negotiate_fds(bus, false) < 0 || sd_bus_start(bus) < 0) {
		set_error(error, 0, "the daemon at %s closed the connection; it may have too many",
			  path);
		return NULL;
	}
	return g_steal_pointer(&bus);
}

sd_bus_message *daemon_request(sd_bus *bus, const char *method)
{
	sd_bus_message *request = NULL;

	sd_bus_message_new_method_call(bus, &request, NULL, CONTROL_OBJECT, CONTROL_INTERFACE,
				       method);
	return request;
}

void daemon_request_add_text(sd_bus_message *request, const char *text)
{
	sd_bus_message_append_array(request, 'y', text, text ? strlen(text) : 0);
}

sd_bus_message *daemon_call(sd_bus_message *request, int64_t timeout_ns, GError **error)
{
	__attribute__((cleanup(sd_bus_error_free))) sd_bus_error cause = SD_BUS_ERROR_NULL;
	uint64_t timeout_us =
		timeout_ns == TIME_MAX ? UINT64_MAX : (uint64_t)(timeout_ns / NS_PER_US + 1);
	sd_bus_message *reply = NULL;
	int result = request ? sd_bus_call(NULL, request, timeout_us, &cause, &reply) : -ENOTCONN;

	if (result >= 0)
		return reply;
	if (result == -ETIMEDOUT)
		set_error(error, ETIMEDOUT, "the daemon does not answer");
	else if (result == -ECONNRESET || result == -ENOTCONN || result == -EPIPE)
		set_error(
			error, 0,
			"the daemon closed the connection: it has stopped, or has too many clients");
	else
		set_error(error,
			  sd_bus_error_has_name(&cause, SD_BUS_ERROR_INVALID_ARGS) ? EINVAL : 0,
			  "%s", cause.message ?: g_strerror(-result));
	return NULL;
}

bool daemon_call_for_id(sd_bus_message *request, int64_t timeout_ns, int64_t *ret_id,
			GError **error)
{
	g_autoptr(sd_bus_message) reply = daemon_call(request, timeout_ns, error);

	return reply && (sd_bus_message_read(reply, "x", ret_id) > 0 ||
			 fail(error, "the daemon gave no id"));
}

bool daemon_trigger(sd_bus *bus, const char *reason, int pid, int64_t *ret_id, GError **error)
{
	g_autoptr(sd_bus_message) request = daemon_request(bus, pid ? "TriggerFor" : "Trigger");

	daemon_request_add_text(request, reason);
	if (pid)
		sd_bus_message_append(request, "ii", pid, (int)getpid());
	return daemon_call_for_id(request, TIME_MAX, ret_id, error);
}

char *daemon_wait(sd_bus *bus, int64_t id, bool decoded, GError **error)
{
	g_autoptr(sd_bus_message) request = daemon_request(bus, "Wait"), reply = NULL;
	const char *state = "", *message = "";

	sd_bus_message_append(request, "xb", id, (int)decoded);
	reply = daemon_call(request, TIME_MAX, error);
	if (!reply)
		return NULL;
	sd_bus_message_read(reply, "ss", &state, &message);
	if (strcmp(state, "failed") == 0 && decoded)
		set_error(error, 0, "%s", message);
	else if (*message)
		log_warning("%s", message);
	return g_strdup(state);
}

json_object *daemon_status(sd_bus *bus, GError **error)
{
	g_autoptr(sd_bus_message) request = daemon_request(bus, "Status");
	g_autoptr(sd_bus_message) reply = daemon_call(request, DAEMON_PATIENCE_NS, error);
	json_object *status = NULL;
	const char *text;

	if (reply && sd_bus_message_read(reply, "s", &text) > 0)
		status = json_tokener_parse(text);
	if (reply && !status)
		set_error(error, 0, "the daemon's status cannot be read");
	return status;
}

bool daemon_switch(sd_bus *bus, int64_t pause_ns, GError **error)
{
	g_autoptr(sd_bus_message) request = daemon_request(bus, pause_ns < 0 ? "Resume" : "Pause");
	g_autoptr(sd_bus_message) reply = NULL;

	if (pause_ns >= 0)
		sd_bus_message_append(request, "x", pause_ns);
	reply = daemon_call(request, DAEMON_PATIENCE_NS, error);
	return reply;
}
