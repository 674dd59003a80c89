#include "daemon/trigger/function/lease.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/runtime/proc.h"

struct lease {
	int fd;
	job_fn *broken;
	void *context;
};

static GList *leases;
static struct watch signals = { .fd = -1 };

static const struct lease *find_broken(void)
{
	for (const GList *link = leases; link; link = link->next)
		if (fcntl(((struct lease *)link->data)->fd, F_GETLEASE) != F_RDLCK)
			return link->data;
	return NULL;
}

/* Signals merge, so each stands for any number of leases. */
static void take_signal(UNUSED void *context, UNUSED uint32_t events)
{
	struct signalfd_siginfo signal;
	const struct lease *lease;

	if (read(signals.fd, &signal, sizeof(signal)) > 0)
		while ((lease = find_broken()))
			lease->broken(lease->context);
}

bool leases_listen(struct thread *thread, GError **error)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGIO);
	signals = (struct watch){ .fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK),
				  .events = EPOLLIN,
				  .ready = take_signal };
	if (signals.fd < 0)
		return fail_errno(error, "cannot listen for signals");
	watch_start(&signals, thread);
	return true;
}

void leases_close(void)
{
	close_fd(&signals.fd);
}

/* NFS and SMB refuse a lease as if the file were being written. Closing a file of FUSE waits for
 * its server, and every worker closes what it inherits.
 */
static bool has_leases(int file)
{
	struct statfs filesystem = { 0 };

	fstatfs(file, &filesystem);
	return filesystem.f_type != NFS_SUPER_MAGIC && filesystem.f_type != CIFS_SUPER_MAGIC &&
	       filesystem.f_type != SMB2_SUPER_MAGIC && filesystem.f_type != FUSE_SUPER_MAGIC;
}

int lease_open(int file, GError **error)
{
	int fd;

	if (!has_leases(file)) {
		set_error(error, ENOTSUP, "its filesystem gives no lease");
		return -1;
	}
	fd = reopen_regular(file);
	if (fd < 0)
		set_error_errno(error, "cannot open it for a lease");
	return fd;
}

struct lease *lease_take(int fd, job_fn *broken, void *context, GError **error)
{
	if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0) {
		if (errno == EACCES)
			set_error(error, EACCES, "a lease on it needs CAP_LEASE");
		else
			set_error_errno(error, "cannot take a lease on it");
		close_fd(&fd);
		return NULL;
	}
	leases = g_list_prepend(
		leases, g_memdup2(&(struct lease){ fd, broken, context }, sizeof(struct lease)));
	return leases->data;
}

void lease_free(struct lease *lease)
{
	if (!lease)
		return;
	/* Closing would not do while a worker that is being started shares the descriptor. */
	fcntl(lease->fd, F_SETLEASE, F_UNLCK);
	close_fd(&lease->fd);
	leases = g_list_remove(leases, lease);
	g_free(lease);
}
