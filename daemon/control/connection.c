#include "daemon/control/connection.h"

#include <errno.h>
#include <sys/socket.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

#include "common/cli/control.h"

/* Anyone may connect, to ask for the status, but those without a right get little and not for long.
 * No right can use up the connections of a higher one.
 */
#define STRANGER_LIFETIME_NS (10 * NS_PER_S)
#define MAX_UNREAD_REPLIES 8
#define ACCEPT_RETRY_NS NS_PER_S
static const unsigned max_connections[] = {
	[RIGHT_NONE] = 8, [RIGHT_TRIGGER] = 64, [RIGHT_ADMIN] = 512
};

static void connection_free(void *data)
{
	struct connection *connection = data;

	connection->listener->closing(connection);
	alarm_clear(&connection->deadline);
	sd_bus_message_unref(connection->call);
	sd_bus_close_unref(connection->bus);
	g_clear_error(&connection->trigger_error);
	g_free(connection);
}

static void drop(void *context)
{
	struct connection *connection = context;

	g_hash_table_remove(connection->listener->connections,
			    GSIZE_TO_POINTER(connection->serial));
}

/* The bus is in use further up the stack, so it is closed from the loop. */
static int screen_message(sd_bus_message *message, void *context, UNUSED sd_bus_error *error)
{
	struct connection *connection = context;
	uint64_t unread = 0;

	sd_bus_get_n_queued_write(connection->bus, &unread);
	if (unread <= MAX_UNREAD_REPLIES &&
	    !sd_bus_message_is_signal(message, "org.freedesktop.DBus.Local", "Disconnected"))
		return 0;
	alarm_hasten(&connection->deadline, 0);
	return 1;
}

/* Takes over *@fd. */
static bool start_bus(struct connection *connection, int *fd)
{
	const struct listener *listener = connection->listener;
	sd_id128_t id;

	if (sd_id128_randomize(&id) < 0 || sd_bus_new(&connection->bus) < 0 ||
	    sd_bus_set_fd(connection->bus, *fd, *fd) < 0)
		return false;
	*fd = -1;
	return sd_bus_set_server(connection->bus, true, id) >= 0 &&
	       sd_bus_negotiate_fds(connection->bus, false) >= 0 &&
	       sd_bus_add_filter(connection->bus, NULL, screen_message, connection) >= 0 &&
	       sd_bus_add_object_vtable(connection->bus, NULL, CONTROL_OBJECT, CONTROL_INTERFACE,
					listener->methods, connection) >= 0 &&
	       sd_bus_set_close_on_exit(connection->bus, false) >= 0 &&
	       sd_bus_start(connection->bus) >= 0 &&
	       sd_bus_attach_event(connection->bus, listener->loop, SD_EVENT_PRIORITY_NORMAL) >= 0;
}

static bool has_room(const struct listener *listener, enum right right)
{
	GHashTableIter connections;
	unsigned count = 0;
	void *connection;

	g_hash_table_iter_init(&connections, listener->connections);
	while (g_hash_table_iter_next(&connections, NULL, &connection))
		count += ((struct connection *)connection)->right == right;
	return count < max_connections[right];
}

static void accept_again(void *listener)
{
	sd_event_source_set_enabled(((struct listener *)listener)->source, SD_EVENT_ON);
}

static int accept_client(sd_event_source *source, int socket, UNUSED uint32_t events, void *context)
{
	AUTO_FD int fd = accept4(socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct listener *listener = context;
	struct connection *connection;
	enum right right;
	uid_t uid;

	if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
		sd_event_source_set_enabled(source, SD_EVENT_OFF);
		alarm_set(&listener->retry, ACCEPT_RETRY_NS);
	}
	if (fd < 0 || !has_room(listener, right = peer_right(fd, listener->groups, &uid)))
		return 0;
	connection = g_new(struct connection, 1);
	*connection = (struct connection){ listener, .uid = uid, .right = right,
					   .serial = ++listener->last_serial };
	g_hash_table_insert(listener->connections, GSIZE_TO_POINTER(connection->serial),
			    connection);
	alarm_init(&connection->deadline, listener->loop, drop, connection);
	if (right == RIGHT_NONE)
		alarm_set(&connection->deadline, STRANGER_LIFETIME_NS);
	if (!start_bus(connection, &fd))
		drop(connection);
	return 0;
}

bool listener_open(struct listener *listener, sd_event *loop, const char *path, GError **error)
{
	listener->loop = loop;
	listener->connections = g_hash_table_new_full(NULL, NULL, NULL, connection_free);
	listener->fd = socket_bind(path, SOCK_STREAM, 0666, error);
	if (listener->fd < 0)
		return false;
	listener->path = g_strdup(path);
	alarm_init(&listener->retry, loop, accept_again, listener);
	return (listen(listener->fd, SOMAXCONN) == 0 &&
		sd_event_add_io(loop, &listener->source, listener->fd, EPOLLIN, accept_client,
				listener) >= 0) ||
	       fail_errno(error, "cannot listen on %s", path);
}

void listener_close(struct listener *listener)
{
	if (listener->path)
		unlink(listener->path);
	g_clear_pointer(&listener->path, g_free);
	g_clear_pointer(&listener->connections, g_hash_table_unref);
	listener->source = sd_event_source_disable_unref(listener->source);
	alarm_clear(&listener->retry);
	close_fd(&listener->fd);
}

struct connection *listener_find(const struct listener *listener, uint64_t serial)
{
	return g_hash_table_lookup(listener->connections, GSIZE_TO_POINTER(serial));
}
