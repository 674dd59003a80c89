#include "daemon/runtime/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/ioprio.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pwd.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/units.h"
#include "common/base/worker_path.h"
#include "daemon/runtime/syscall_filter.h"
#include "daemon/runtime/thread.h"

#define NOBODY 65534
#define NICENESS 10
#define LOWEST_IO_PRIORITY IOPRIO_PRIO_VALUE(IOPRIO_CLASS_BE, 7)
/* One for each thread that runs workers. */
#define MAX_WORKERS 4
#define STOP_CHECK_MS 1000
#define EXIT_NOT_CONFINED 126

static atomic_int workers[MAX_WORKERS];
static atomic_bool stopping;

struct identity {
	uid_t uid;
	gid_t gid;
};

/* All that the child needs, since after fork() it may only make system calls. */
struct launch {
	const struct worker_config *config;
	const struct sandbox_job *job;
	struct identity user;
	char **argv, **environment;
	struct sock_fprog filter;
	int program, output, null;
};

static bool find_user(const char *name, struct identity *ret_user)
{
	struct passwd entry, *found = NULL;
	char strings[16 * KIB];

	getpwnam_r(name, &entry, strings, sizeof(strings), &found);
	if (!found || found->pw_uid == 0)
		return false;
	*ret_user = (struct identity){ found->pw_uid, found->pw_gid };
	return true;
}

static struct identity worker_identity(const struct worker_config *config)
{
	struct identity user = { NOBODY, NOBODY };

	if (geteuid() != 0)
		return (struct identity){ geteuid(), getegid() };
	if (!find_user(config->user, &user))
		find_user("nobody", &user);
	return user;
}

bool sandbox_check_user(const struct worker_config *config, GError **error)
{
	struct identity user;

	return geteuid() != 0 || find_user(config->user, &user) ||
	       fail(error, "there is no unprivileged user '%s', so the worker runs as 'nobody'",
		    config->user);
}

static bool set_limit(int resource, rlim_t soft, rlim_t hard)
{
	struct rlimit limit;

	if (getrlimit((__rlimit_resource_t)resource, &limit) < 0)
		return false;
	limit = (struct rlimit){ MIN(soft, limit.rlim_max), MIN(hard, limit.rlim_max) };
	return setrlimit((__rlimit_resource_t)resource, &limit) == 0;
}

static bool set_limits(const struct worker_config *config)
{
	rlim_t seconds = (rlim_t)((config->cpu_time_ns + NS_PER_S - 1) / NS_PER_S);
	AUTO_FD int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

	write_all(score, "1000", 4);
	setpriority(PRIO_PROCESS, 0, NICENESS);
	syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, LOWEST_IO_PRIORITY);
#ifndef __SANITIZE_ADDRESS__ /* whose shadow memory is terabytes */
	if (!set_limit(RLIMIT_DATA, config->memory, config->memory))
		return false;
#endif
	return set_limit(RLIMIT_CPU, seconds, seconds + 1) && set_limit(RLIMIT_CORE, 0, 0) &&
	       set_limit(RLIMIT_RTPRIO, 0, 0);
}

/* At once, not at exec: the socket and the store's claim must not outlive a daemon that is killed.
 */
static bool close_all_but(int a, int b)
{
	const int kept[] = { MIN(a, b), MAX(a, b) };
	int from = STDERR_FILENO + 1;

	for (size_t i = 0; i < G_N_ELEMENTS(kept); i++) {
		if (from < kept[i] && close_range((unsigned)from, (unsigned)kept[i] - 1, 0) < 0)
			return false;
		from = MAX(from, kept[i] + 1);
	}
	return close_range((unsigned)from, ~0u, 0) == 0;
}

static bool set_descriptors(const struct launch *launch)
{
	const struct sandbox_job *job = launch->job;

	return dup2(job->input < 0 ? launch->null : job->input, STDIN_FILENO) >= 0 &&
	       dup2(launch->null, STDOUT_FILENO) >= 0 && dup2(launch->null, STDERR_FILENO) >= 0 &&
	       dup2(launch->output, job->captured) >= 0 &&
	       (job->directory < 0 ? chdir("/") : fchdir(job->directory)) == 0 &&
	       close_all_but(launch->program, launch->output);
}

static bool drop_privilege(struct identity user)
{
	if (geteuid() == 0 &&
	    (setgroups(0, NULL) < 0 || setresgid(user.gid, user.gid, user.gid) < 0 ||
	     setresuid(user.uid, user.uid, user.uid) < 0))
		return false;
	return prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0) == 0 &&
	       prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

/* The worker's user may be unable to reach the program by its path, as in a home directory. */
G_GNUC_NORETURN static void become_worker(const struct launch *launch)
{
	sigset_t none;

	sigemptyset(&none);
	if (launch->job->cpus)
		sched_setaffinity(0, sizeof(cpu_set_t), launch->job->cpus);
	if (setsid() >= 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
	    set_descriptors(launch) && set_limits(launch->config) && drop_privilege(launch->user) &&
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &launch->filter) == 0) {
		execve(launch->argv[0], launch->argv, launch->environment);
		fexecve(launch->program, launch->argv, launch->environment);
	}
	write_all(launch->output, strerrordesc_np(errno), strlen(strerrordesc_np(errno)));
	_exit(EXIT_NOT_CONFINED);
}

/* Nothing of the daemon's: in particular no DEBUGINFOD_URLS. A leak checker would need ptrace. */
static char **worker_environment(void)
{
	return g_strsplit("TMPDIR=. SQLITE_TMPDIR=. HOME=/nonexistent ASAN_OPTIONS=detect_leaks=0",
			  " ", -1);
}

static atomic_int *enter_worker(pid_t pid)
{
	for (size_t i = 0; i < MAX_WORKERS; i++)
		if (atomic_compare_exchange_strong(&workers[i], &(int){ 0 }, pid))
			return &workers[i];
	g_assert_not_reached();
}

bool sandbox_read_output(int fd, int64_t timeout_ns, GString *output)
{
	const int64_t deadline = now_ns() + timeout_ns;

	for (int64_t left; !stopping && (left = deadline - now_ns()) > 0;) {
		char bytes[PIPE_BUF];
		ssize_t size;

		if (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1,
			 (int)MIN(left / NS_PER_MS + 1, STOP_CHECK_MS)) <= 0)
			continue;
		size = read(fd, bytes, sizeof(bytes));
		if (size <= 0)
			return true;
		g_string_append_len(output, bytes, size);
		g_string_erase(output, 0,
			       (gssize)(output->len - MIN(output->len, SANDBOX_MAX_OUTPUT)));
	}
	return false;
}

static bool explain_exit(const struct launch *launch, int status, GString *output, GError **error)
{
	const char *last_line, *text;

	if (WIFEXITED(status) && WEXITSTATUS(status) == 0)
		return true;
	if (stopping) {
		set_error(error, ECANCELED, "the daemon is stopping");
		return false;
	}
	text = g_strstrip(output->str);
	last_line = strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
	if (g_str_has_prefix(last_line, "backtrail: "))
		last_line += strlen("backtrail: ");
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGXCPU)
		return fail(error, "the worker used its %s of CPU time (worker.cpu_time)",
			    format_duration(launch->config->cpu_time_ns).text);
	if (WIFSIGNALED(status))
		return fail(error,
			    "the worker was ended by signal %d; it may use %s (worker.memory)%s%s",
			    WTERMSIG(status), format_size(launch->config->memory).text,
			    *last_line ? ": " : "", last_line);
	if (WEXITSTATUS(status) == EXIT_NOT_CONFINED)
		return fail(error, "cannot start the worker in its sandbox: %s", last_line);
	return *last_line ? fail(error, "%s", last_line)
			  : fail(error, "the worker exited with status %d", WEXITSTATUS(status));
}

/* The worker is killed before it is reaped, while its id, which is also its group's, is taken. */
static bool supervise(const struct launch *launch, pid_t pid, int from_worker, GString *output,
		      GError **error)
{
	AUTO_FD int process = (int)syscall(SYS_pidfd_open, pid, 0);
	atomic_int *slot = enter_worker(pid);
	bool timely = sandbox_read_output(from_worker, launch->job->timeout_ns, output);
	int status = 0;

	/* Its descriptors close a little before it has exited. */
	if (timely)
		poll(&(struct pollfd){ process, POLLIN, 0 }, 1, 60 * 1000);
	kill(pid, SIGKILL);
	kill(-pid, SIGKILL);
	*slot = 0;
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	if (!timely && !stopping)
		return fail(error, "the worker did not finish within %s",
			    format_duration(launch->job->timeout_ns).text);
	return explain_exit(launch, status, output, error);
}

static bool launch_worker(struct launch *launch, GString *output, GError **error)
{
	AUTO_FD int program = open(launch->argv[0], O_PATH | O_CLOEXEC);
	AUTO_FD int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	AUTO_FD int from_worker = -1;
	int ends[2];
	pid_t pid;

	if (program < 0 || null < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(error, "cannot run %s", launch->argv[0]);
	from_worker = ends[0];
	launch->program = program;
	launch->null = null;
	launch->output = ends[1];
	pid = fork();
	if (pid == 0)
		become_worker(launch);
	close_fd(&launch->output);
	if (pid < 0)
		return fail_errno(error, "cannot run %s", launch->argv[0]);
	return supervise(launch, pid, from_worker, output, error);
}

static bool hand_directory(int directory, struct identity owner, GError **error)
{
	return directory < 0 || geteuid() != 0 || fchown(directory, owner.uid, owner.gid) == 0 ||
	       fail_errno(error, "cannot give the worker its directory");
}

bool sandbox_run(const struct worker_config *config, const struct sandbox_job *job, GString *output,
		 GError **error)
{
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_auto(GStrv) argv = NULL, environment = worker_environment();
	g_autoptr(GBytes) filter = syscall_filter_compile(job->is_fetcher, error);
	g_autofree char *path = job->is_fetcher ? fetcher_path() : worker_path();
	struct launch launch = { config, job, worker_identity(config), .environment = environment };
	bool succeeded;

	if (!filter || !hand_directory(job->directory, launch.user, error))
		return false;
	g_strv_builder_add(builder, path);
	g_strv_builder_addv(builder, (const char **)job->arguments);
	launch.argv = argv = g_strv_builder_end(builder);
	launch.filter = (struct sock_fprog){
		(unsigned short)(g_bytes_get_size(filter) / sizeof(struct sock_filter)),
		(struct sock_filter *)g_bytes_get_data(filter, NULL),
	};
	succeeded = launch_worker(&launch, output, error);
	return hand_directory(job->directory, (struct identity){ 0, 0 },
			      succeeded ? error : NULL) &&
	       succeeded;
}

bool sandbox_holds(pid_t pid)
{
	for (size_t i = 0; i < MAX_WORKERS && pid > 0; i++) {
		pid_t worker = workers[i];

		if (worker && (worker == pid || worker == getsid(pid)))
			return true;
	}
	return false;
}

void sandbox_stop_all(void)
{
	stopping = true;
	for (size_t i = 0; i < MAX_WORKERS; i++) {
		pid_t worker = workers[i];

		if (worker && kill(-worker, SIGKILL) < 0)
			kill(worker, SIGKILL);
	}
}
