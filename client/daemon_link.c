#include "client/daemon_link.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/control.h"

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
		set_error(error, 0,
			  "the daemon closed the connection: it has stopped, or has too many "
			  "clients");
	else
		set_error(error,
			  sd_bus_error_has_name(&cause, SD_BUS_ERROR_INVALID_ARGS) ? EINVAL : 0,
			  "%s", cause.message ?: g_strerror(-result));
	return NULL;
}
