/* Ask Backtrail for a snapshot from inside a program. For C and C++; there is nothing to link.
 *
 *	static struct backtrail recorder;
 *
 *	backtrail_open(&recorder);				once, at start
 *	backtrail_trigger(&recorder, "deadline missed");	from any thread, or a signal handler
 *
 * A trigger is one system call that never blocks, raises no signal and keeps errno. It does nothing
 * if no daemon runs, and works again when one does. The program must be root, or in the group that
 * may trigger.
 */
#ifndef BACKTRAIL_H
#define BACKTRAIL_H

#include <errno.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define BACKTRAIL_MESSAGE_VERSION 1
#define BACKTRAIL_MAX_REASON 232

/* The datagram. It ends with the reason's last byte. */
struct backtrail_message {
	uint32_t version;
	int32_t tid;
	int64_t monotonic_ns;
	uint32_t missed; /* triggers before this one that found the daemon's queue full */
	uint32_t reserved;
	char reason[BACKTRAIL_MAX_REASON];
};

/* All zeros is closed. */
struct backtrail {
	int fd;
	uint32_t missed;
	struct sockaddr_un address;
};

/* Returns 0, or -1 with errno set. It succeeds whether or not a daemon runs. */
static inline int backtrail_open(struct backtrail *recorder)
{
	const char *control = getenv("BACKTRAIL_SOCKET");

	memset(recorder, 0, sizeof(*recorder));
	if (snprintf(recorder->address.sun_path, sizeof(recorder->address.sun_path), "%s.app",
		     control && *control ? control : "/run/backtrail/control") >=
	    (int)sizeof(recorder->address.sun_path)) {
		errno = ENAMETOOLONG;
		return -1;
	}
	recorder->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (recorder->fd < 0)
		return -1;
	recorder->address.sun_family = AF_UNIX;
	return 0;
}

static inline void backtrail_close(struct backtrail *recorder)
{
	if (recorder->address.sun_family == AF_UNIX)
		close(recorder->fd);
	recorder->address.sun_family = AF_UNSPEC;
}

/* Returns 1 if a daemon was told, else 0. A long @reason is cut; NULL is none. */
static inline int backtrail_trigger(struct backtrail *recorder, const char *reason)
{
	struct backtrail_message message;
	int saved_errno = errno, sent;
	struct timespec now;
	size_t length = 0;
	clockid_t clock;

	if (recorder->address.sun_family != AF_UNIX)
		return 0;
	clock_gettime(CLOCK_MONOTONIC, &now);
	message.version = BACKTRAIL_MESSAGE_VERSION;
	/* The id of a thread's clock holds its own, which gettid() would take a system call to get.
	 */
	message.tid = pthread_getcpuclockid(pthread_self(), &clock) == 0 ? ~clock >> 3 : 0;
	message.monotonic_ns = now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
	message.missed = __atomic_exchange_n(&recorder->missed, 0, __ATOMIC_RELAXED);
	message.reserved = 0;
	for (; reason && length < sizeof(message.reason) && reason[length]; length++)
		message.reason[length] = reason[length];
	sent = sendto(recorder->fd, &message, offsetof(struct backtrail_message, reason) + length,
		      MSG_DONTWAIT | MSG_NOSIGNAL, (const struct sockaddr *)&recorder->address,
		      sizeof(recorder->address)) >= 0;
	if (!sent && errno == EAGAIN)
		__atomic_fetch_add(&recorder->missed, message.missed + 1, __ATOMIC_RELAXED);
	errno = saved_errno;
	return sent;
}

#endif
