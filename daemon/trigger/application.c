#include "daemon/trigger/application.h"

#include <sys/epoll.h>
#include <sys/stat.h>

#include "common/cli/control.h"
#include "daemon/capture/stacks/kernel_programs.h"
#include "daemon/config/access.h"
#include "daemon/runtime/proc.h"
#include "daemon/trigger/crash/crashes.h"
#include "daemon/trigger/source.h"
#include "daemon/trigger/subject.h"
#include "include/backtrail.h"

#define HEADER_SIZE offsetof(struct backtrail_message, reason)
#define MAX_MESSAGE_AGE_NS NS_PER_S

struct application_socket {
	struct gate *gate;
	char *path;
	struct watch watch;
};

static bool is_timely(int64_t sent_ns, int64_t now)
{
	return sent_ns <= now && sent_ns > now - MAX_MESSAGE_AGE_NS;
}

/* The sender's clock is the host's, or that of our time namespace, or of no use. */
static int64_t time_of(const struct backtrail_message *message)
{
	const int64_t now = now_ns(), offset_ns = time_namespace_offset();

	if (is_timely(message->monotonic_ns, now))
		return message->monotonic_ns;
	return is_timely(message->monotonic_ns, now + offset_ns) ? message->monotonic_ns - offset_ns
								 : now;
}

static void dispatch(const struct gate *gate, int pid, const struct backtrail_message *message,
		     const char *reason)
{
	const struct event event = { pid,
				     -1,
				     -1,
				     time_of(message),
				     describe_by_text,
				     *reason ? reason : "asked for by " PROCESS_MARK,
				     .n_marks = *reason ? 0 : 1,
				     .marked = { pid },
				     .inner_tid = message->tid,
				     .missed = message->missed };

	for (unsigned i = 0; i < gate->rules->len; i++) {
		struct rule *rule = gate->rules->pdata[i];

		if (rule->config->kind == RULE_APPLICATION &&
		    patterns_match(rule->config->reasons, reason))
			gate_event(rule, &event);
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
	dispatch(socket->gate, sender.pid, &message, reason);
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
		gate, g_strdup(path),
		.watch = { .fd = fd, .events = EPOLLIN, .ready = receive, .context = socket }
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

static void source_free(struct event_source *source)
{
	g_free(source);
}

/* The sender's stack is then copied within its call. Otherwise it is taken with the others. */
static void catch_senders(const struct application_socket *socket)
{
	const int program = kernel_program_fd("request_sent");

	if (socket && program >= 0)
		setsockopt(socket->watch.fd, SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof(program));
}

struct event_source *application_source_open(struct rule *rule,
					     const struct source_context *context, GError **error)
{
	/* Without it, a thread that ends at once stays unknown. */
	crashes_start(rule->gate->crashes, NULL);
	catch_senders(context->application);
	if (context->application)
		return g_memdup2(&(struct event_source){ .free = source_free },
				 sizeof(struct event_source));
	set_error(error, 0, "there is no socket for applications; the daemon's log says why");
	return NULL;
}
