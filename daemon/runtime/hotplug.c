/* Straight from the kernel, since udev need not be running. */
#include "daemon/runtime/hotplug.h"

#include <errno.h>
#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>

#define KERNEL_GROUP 1
#define CPU_PATH "@/devices/system/cpu/cpu"

struct hotplug {
	struct hotplug_handlers handlers;
	sd_event_source *source;
	int fd;
};

/* "ACTION@PATH", and then NUL-separated variables. */
static void take_notice(const struct hotplug_handlers *handlers, const char *notice, size_t size)
{
	static const char coresight[] = "\0SUBSYSTEM=coresight";
	const char *cpu = strstr(notice, CPU_PATH);
	bool online = g_str_has_prefix(notice, "online@");
	gint64 number;

	if (cpu && (online || g_str_has_prefix(notice, "offline@")) &&
	    g_ascii_string_to_signed(cpu + strlen(CPU_PATH), 10, 0, CPU_SETSIZE - 1, &number, NULL))
		handlers->cpu_changed(handlers->context, (int)number, online);
	else if (g_str_has_prefix(notice, "add@") &&
		 memmem(notice, size, coresight, sizeof(coresight)))
		handlers->look_again(handlers->context);
}

static int receive(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
	const struct hotplug *hotplug = context;
	struct sockaddr_nl sender = { 0 };
	socklen_t sender_size = sizeof(sender);
	char notice[4096];
	ssize_t size = recvfrom(fd, notice, sizeof(notice) - 1, 0, (struct sockaddr *)&sender,
				&sender_size);

	if (size < 0 && errno == ENOBUFS)
		hotplug->handlers.look_again(hotplug->handlers.context);
	if (size > 0 && sender.nl_pid == 0) {
		notice[size] = '\0';
		take_notice(&hotplug->handlers, notice, (size_t)size + 1);
	}
	return 0;
}

struct hotplug *hotplug_watch(sd_event *loop, struct hotplug_handlers handlers, GError **error)
{
	const struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = KERNEL_GROUP };
	struct hotplug *hotplug = g_new0(struct hotplug, 1);

	hotplug->handlers = handlers;
	hotplug->fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
			     NETLINK_KOBJECT_UEVENT);
	if (hotplug->fd < 0 ||
	    bind(hotplug->fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    sd_event_add_io(loop, &hotplug->source, hotplug->fd, EPOLLIN, receive, hotplug) < 0) {
		set_error_errno(error, "cannot listen for CPU hotplug");
		g_clear_pointer(&hotplug, hotplug_free);
	}
	return hotplug;
}

void hotplug_free(struct hotplug *hotplug)
{
	if (!hotplug)
		return;
	sd_event_source_disable_unref(hotplug->source);
	close_fd(&hotplug->fd);
	g_free(hotplug);
}
