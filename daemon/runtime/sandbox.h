/* Runs backtrail-worker on untrusted input: as its own user, under seccomp, with limits on memory
 * and CPU time, at low priority.
 */
#pragma once

#include <sched.h>
#include <sys/types.h>

#include "common/base/util.h"

struct worker_config {
	char *user;
	uint64_t memory;
	int64_t cpu_time_ns;
};

/* The 15 bytes that the kernel keeps of the worker's name. */
#define WORKER_COMM "backtrail-worke"
#define SANDBOX_MAX_OUTPUT (16 * KIB)

struct sandbox_job {
	const char *const *arguments; /* the verb and what follows it */
	int input;		      /* standard input, or -1 */
	int directory; /* the working directory, which is lent to the worker's user; or -1 */
	int captured;  /* STDOUT_FILENO or STDERR_FILENO; the other goes nowhere */
	int64_t timeout_ns;
	const cpu_set_t *cpus; /* to which it is held, or NULL */
	bool is_fetcher;       /* it runs backtrail-fetch, which may use the network */
};

/* Run @job to its end, which blocks. @output gets the last SANDBOX_MAX_OUTPUT of what was captured.
 * Succeeds if the worker exits with 0. The error's code is ECANCELED after sandbox_stop_all().
 */
bool sandbox_run(const struct worker_config *config, const struct sandbox_job *job, GString *output,
		 GError **error);

/* Read @fd to its end, as a job's output is. Returns false after @timeout_ns, or
 * sandbox_stop_all(). */
bool sandbox_read_output(int fd, int64_t timeout_ns, GString *output);

/* Fails, saying who is used instead, if the configured user does not exist. */
bool sandbox_check_user(const struct worker_config *config, GError **error);

/* From any thread: is @pid a worker, or one of its children? */
bool sandbox_holds(pid_t pid);
/* From any thread: end every worker, and start no more. */
void sandbox_stop_all(void);
