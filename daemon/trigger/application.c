#include "daemon/trigger/application.h"

#include <sys/epoll.h>
#include <sys/stat.h>

#include "common/control.h"
#include "common/sysfs.h"
#include "daemon/access.h"
#include "daemon/trigger/source.h"
#include "daemon/trigger/subject.h"
#include "include/backtrail.h"

#define HEADER_SIZE offsetof(struct backtrail_message, reason)
/* A sender's clock may be in another time namespace. */
#define MAX_MESSAGE_AGE_NS NS_PER_S

struct application_socket {
	struct gate *gate;
	char *path;
	struct watch watch;
};

/* A sender in another PID namespace knows its thread by another number. */
static int sending_thread(int pid, int claimed)
{
	return claimed != pid && sysfs_exists("/proc/%d/task/%d", pid, claimed) ? claimed : pid;
}

static char *describe(const struct event *event)
{
	g_autofree char *process = NULL;

	if (*(const char *)event->detail)
		return describe_by_text(event);
	process = describe_process(event->pid);
	return g_strconcat("asked for by ", process, NULL);
}

static void dispatch(struct gate *gate, const struct backtrail_message *message, const char *reason,
		     int pid)
{
	int64_t now = now_ns();
	bool timely =
		message->monotonic_ns <= now && message->monotonic_ns > now - MAX_MESSAGE_AGE_NS;
	const struct event event = { pid,      sending_thread(pid, message->tid),
				     -1,       timely ? message->monotonic_ns : now,
				     describe, reason };

	for (unsigned i = 0; i < gate->rules->len; i++) {
		struct rule *rule = gate->rules->pdata[i];

		if (rule->config->kind != RULE_APPLICATION ||
		    !patterns_match(rule->config->reasons, reason) ||
		    !subject_matches(rule, &event))
			continue;
		gate_checked_event(rule, &event);
		gate_events_lost(rule, message->missed);
	}
}

/* There is room for the credentials only, so the kernel discards any descriptors that are sent. */
static void receive(void *context, UNUSED uint32_t events)
{
	struct application_socket *socket = context;
	struct backtrail_message message;
	char reason[BACKTRAIL_MAX_REASON + 1] = "";
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(struct ucred))];
	} control;
	struct msghdr envelope = {
		.msg_iov = &(struct iovec){ &message, sizeof(message) },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t size = recvmsg(socket->watch.fd, &envelope, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	struct ucred sender;

	if (size < (ssize_t)HEADER_SIZE || message.version != BACKTRAIL_MESSAGE_VERSION ||
	    !CMSG_FIRSTHDR(&envelope) || control.header.cmsg_type != SCM_CREDENTIALS)
		return;
	memcpy(&sender, CMSG_DATA(&control.header), sizeof(sender));
	memcpy(reason, message.reason, (size_t)size - HEADER_SIZE);
	dispatch(socket->gate, &message, reason, sender.pid);
}

static void start_watching(void *context)
{
	struct application_socket *socket = context;

	watch_start(&socket->watch, socket->gate->thread);
}

static void stop_watching(void *context)
{
	watch_stop(&((struct application_socket *)context)->watch);
}

struct application_socket *application_socket_open(const char *path, struct gate *gate,
						   GError **error)
{
	AUTO_FD int fd = socket_bind(path, SOCK_DGRAM, 0600, error);
	struct application_socket *socket;

	if (fd < 0)
		return NULL;
	setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int));
	socket = g_new(struct application_socket, 1);
	*socket = (struct application_socket){
		gate,
		g_strdup(path),
		{ .fd = fd, .events = EPOLLIN, .ready = receive, .context = socket }
	};
	fd = -1;
	thread_call(gate->thread, start_watching, socket);
	return socket;
}

void application_socket_allow(struct application_socket *socket, const struct access_config *access)
{
	gid_t group = group_id(access->trigger);

	chmod(socket->path,
	      group != NO_GROUP && lchown(socket->path, (uid_t)-1, group) == 0 ? 0660 : 0600);
}

void application_socket_free(struct application_socket *socket)
{
	if (!socket)
		return;
	thread_call(socket->gate->thread, stop_watching, socket);
	close_fd(&socket->watch.fd);
	unlink(socket->path);
	g_free(socket->path);
	g_free(socket);
}

static void source_free(struct source *source)
{
	g_free(source);
}

struct source *application_source_open(UNUSED struct rule *rule,
				       const struct source_context *context, GError **error)
{
	if (context->application)
		return g_memdup2(&(struct source){ .free = source_free }, sizeof(struct source));
	set_error(error, 0, "there is no socket for applications; the daemon's log says why");
	return NULL;
}
