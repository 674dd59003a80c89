/* The worker may compute, use files that its user can, and make threads and children. It may not
 * use the network, other processes, namespaces or perf events, nor leave its process group. What is
 * not listed fails with ENOSYS, which libraries take as a reason to use an older call.
 */
#include "daemon/runtime/syscall_filter.h"

#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define NAMESPACE_FLAGS                                                                \
	(CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | \
	 CLONE_NEWPID | CLONE_NEWNET)

static const char allowed[] =
	/* Memory. */
	"brk madvise membarrier mmap mprotect mremap munmap memfd_create "
	/* Files. */
	"access chdir close close_range copy_file_range dup dup2 dup3 faccessat faccessat2 "
	"fadvise64 "
	"fallocate fchdir fchmod fchmodat chmod fcntl fdatasync flock fstat fstatfs fsync "
	"ftruncate "
	"getcwd getdents64 link linkat lseek lstat mkdir mkdirat newfstatat open openat openat2 "
	"pipe pipe2 "
	"poll ppoll pread64 preadv pwrite64 pwritev read readlink readlinkat readv rename renameat "
	"renameat2 rmdir stat statfs statx umask unlink unlinkat write writev eventfd2 "
	/* Threads and children. A signal can reach only processes of the worker's own user. */
	"arch_prctl execve execveat exit exit_group futex kill prctl restart_syscall rseq "
	"sched_getaffinity sched_yield set_robust_list set_tid_address tgkill wait4 waitid "
	"rt_sigaction rt_sigprocmask rt_sigreturn rt_sigtimedwait sigaltstack "
	/* Time, and facts about itself. */
	"alarm clock_getres clock_gettime clock_nanosleep gettimeofday nanosleep setitimer time "
	"timer_create timer_delete timer_gettime timer_settime getcpu getegid geteuid getgid "
	"getpid "
	"getppid getpriority getrandom getresgid getresuid getrlimit getrusage gettid getuid "
	"prlimit64 "
	"sched_getattr sched_setattr sysinfo uname";

/* What the fetcher may do as well: be a client, and keep its cache. */
static const char for_network[] =
	"connect getpeername getsockname getsockopt recvfrom recvmsg sendmmsg sendmsg sendto "
	"setsockopt shutdown socket socketpair utimensat";

static int allow_clone(scmp_filter_ctx filter)
{
	return seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
				SCMP_A0(SCMP_CMP_MASKED_EQ, NAMESPACE_FLAGS, 0));
}

static int add_rules(scmp_filter_ctx filter, bool with_network)
{
	g_autofree char *all = g_strjoin(" ", allowed, with_network ? for_network : NULL, NULL);
	g_auto(GStrv) names = g_strsplit(all, " ", -1);
	int result = 0;

	/* A call that this architecture lacks has a negative number. */
	for (char **name = names; *name && result == 0; name++)
		if (seccomp_syscall_resolve_name(*name) >= 0)
			result = seccomp_rule_add(filter, SCMP_ACT_ALLOW,
						  seccomp_syscall_resolve_name(*name), 0);
	/* The resolver asks how long an answer is. */
	if (with_network && result == 0)
		return seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 1,
					SCMP_A1(SCMP_CMP_EQ, FIONREAD))
			       ?: allow_clone(filter);
	/* No file knows any request, which is an answer that every caller expects. */
	result = result ?: seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOTTY), SCMP_SYS(ioctl), 0);
	return result ?: allow_clone(filter);
}

GBytes *syscall_filter_compile(bool with_network, GError **error)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
	AUTO_FD int fd = memfd_create("filter", MFD_CLOEXEC);
	g_autoptr(GMappedFile) program = NULL;
	int result = filter && fd >= 0
			     ? add_rules(filter, with_network) ?: seccomp_export_bpf(filter, fd)
			     : -ENOMEM;

	seccomp_release(filter);
	if (result < 0) {
		/* No code: libseccomp's ECANCELED is any failed call, and ours a stop. */
		set_error(error, 0, "cannot make the worker's seccomp filter: %s",
			  g_strerror(-result));
		return NULL;
	}
	program = g_mapped_file_new_from_fd(fd, false, error);
	return program ? g_mapped_file_get_bytes(program) : NULL;
}
