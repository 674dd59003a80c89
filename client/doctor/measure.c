#include "client/doctor/measure.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Events that count together in one run. */
struct run_batch {
	GPtrArray *measurements, *events;
	struct pmu_group *groups[PMU_MAX_KINDS];
};

struct child {
	pid_t pid;
	int link; /* a byte lets it exec; it answers with errno if that fails */
};

static struct run_batch *run_batch_new(void)
{
	struct run_batch *batch = g_new0(struct run_batch, 1);

	batch->measurements = g_ptr_array_new();
	batch->events = g_ptr_array_new();
	return batch;
}

static void run_batch_free(struct run_batch *batch)
{
	for (unsigned i = 0; i < PMU_MAX_KINDS; i++)
		pmu_group_free(batch->groups[i]);
	g_ptr_array_unref(batch->measurements);
	g_ptr_array_unref(batch->events);
	g_free(batch);
}
DEFINE_AUTO(run_batch)

static bool is_pending(const struct measurement *measurement)
{
	return !measurement->run && !measurement->problem && pmu_event_code(measurement->event);
}

/* As many of the pending events as fit, and at most @limit. */
static struct run_batch *choose_batch(const struct measuring *measuring, bool software,
				      unsigned limit)
{
	struct run_batch *batch = run_batch_new();

	for (unsigned i = 0; i < measuring->measurements->len && batch->events->len < limit; i++) {
		struct measurement *measurement = measurement_at(measuring, i);

		if (!is_pending(measurement) || measurement->event->is_software != software)
			continue;
		g_ptr_array_add(batch->events, (void *)measurement->event);
		if (!software &&
		    pmu_group_room(measuring->catalog, batch->events) < batch->events->len) {
			g_ptr_array_remove_index(batch->events, batch->events->len - 1);
			break;
		}
		g_ptr_array_add(batch->measurements, measurement);
	}
	return batch;
}

/* A software event counts on any core, so it is opened once. */
static bool open_batch(const struct measuring *measuring, struct run_batch *batch, pid_t pid,
		       GError **error)
{
	const struct pmu_event *first = batch->events->len ? batch->events->pdata[0] : NULL;
	unsigned kinds = !first ? 0 : first->is_software ? 1 : measuring->catalog->n_kinds;

	for (unsigned kind = 0; kind < kinds; kind++) {
		batch->groups[kind] =
			pmu_group_open(batch->events, kind,
				       (struct pmu_target){ pid, -1, measuring->user_only }, error);
		if (!batch->groups[kind])
			return false;
	}
	return true;
}

/* Each kind of core is enabled throughout, and runs while the command is on it. Returns false if
 * the batch never got onto the PMU.
 */
static bool read_batch(const struct run_batch *batch, unsigned run)
{
	g_autofree struct pmu_reading *readings = g_new(struct pmu_reading, batch->events->len);
	bool ran = false;

	for (unsigned i = 0; i < batch->events->len; i++) {
		struct measurement *measurement = batch->measurements->pdata[i];

		*measurement = (struct measurement){ measurement->event, .run = run };
	}
	for (unsigned kind = 0; kind < PMU_MAX_KINDS && batch->groups[kind]; kind++) {
		if (!pmu_group_read(batch->groups[kind], readings))
			continue;
		for (unsigned i = 0; i < batch->events->len; i++) {
			struct pmu_reading *sum =
				&((struct measurement *)batch->measurements->pdata[i])->reading;

			sum->count += readings[i].count;
			sum->running_ns += readings[i].running_ns;
			sum->enabled_ns = MAX(sum->enabled_ns, readings[i].enabled_ns);
			ran |= readings[i].running_ns != 0;
		}
	}
	return ran;
}

static G_GNUC_NORETURN void become_command(char **argv, int link)
{
	char go;

	if (read(link, &go, 1) == 1 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0) {
		execvp(argv[0], argv);
		write_all(link, &(int){ errno }, sizeof(int));
	}
	_exit(EXIT_FAILURE);
}

static bool start_child(char **argv, struct child *child, GError **error)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(error, "cannot run %s", argv[0]);
	signal(SIGCHLD, SIG_DFL);
	child->pid = fork();
	if (child->pid == 0) {
		close(ends[0]);
		become_command(argv, ends[1]);
	}
	close_fd(&ends[1]);
	child->link = ends[0];
	if (child->pid < 0)
		close_fd(&child->link);
	return child->pid > 0 || fail_errno(error, "cannot run %s", argv[0]);
}

static int end_child(struct child *child)
{
	int status = 0;

	close_fd(&child->link);
	waitpid(child->pid, &status, 0);
	return status;
}

static bool run_child(struct measuring *measuring, struct child *child, GError **error)
{
	int64_t start_us = g_get_monotonic_time();
	int cause = 0, status;
	bool started =
		write_all(child->link, "", 1) && read(child->link, &cause, sizeof(cause)) == 0;

	status = end_child(child);
	errno = cause;
	if (!started)
		return fail_errno(error, "cannot run %s", measuring->argv[0]);
	if (!measuring->runs++)
		measuring->elapsed_ns = (g_get_monotonic_time() - start_us) * NS_PER_US;
	measuring->wait_status = measuring->wait_status ?: status;
	return true;
}

static void set_runs(const struct run_batch *batch, unsigned run)
{
	for (unsigned i = 0; i < batch->measurements->len; i++)
		((struct measurement *)batch->measurements->pdata[i])->run = run;
}

/* The kernel accepts a group for which other users, such as its watchdog, never leave room. Then
 * *@limit is lowered.
 */
static bool run_once(struct measuring *measuring, struct run_batch *software,
		     struct run_batch *hardware, unsigned *limit, GError **error)
{
	g_autoptr(GError) refusal = NULL;
	struct child child;

	if (!start_child(measuring->argv, &child, error))
		return false;
	if (!open_batch(measuring, software, child.pid, &refusal) ||
	    !open_batch(measuring, hardware, child.pid, &refusal)) {
		end_child(&child);
		return fail(error, "%s", refusal->message);
	}
	if (!run_child(measuring, &child, error))
		return false;
	read_batch(software, measuring->runs);
	if (!read_batch(hardware, measuring->runs) && hardware->events->len > 1) {
		*limit = hardware->events->len - 1;
		set_runs(hardware, 0);
	}
	return true;
}

/* One event that the kernel refuses should not cost the others. */
static bool try_each(struct measuring *measuring, GError **error)
{
	for (unsigned i = 0; i < measuring->measurements->len; i++) {
		struct measurement *measurement = measurement_at(measuring, i);
		AUTO(run_batch) struct run_batch *alone = run_batch_new();
		g_autoptr(GError) refusal = NULL;

		g_ptr_array_add(alone->events, (void *)measurement->event);
		if (!pmu_event_code(measurement->event))
			measurement->problem = g_strdup("this machine cannot count it");
		else if (open_batch(measuring, alone, 0, &refusal))
			continue;
		else if (refusal->code == EACCES || refusal->code == EPERM)
			return fail(error, "%s", refusal->message);
		else
			measurement->problem = g_strdup(refusal->message);
	}
	return true;
}

bool measure_all(struct measuring *measuring, GError **error)
{
	const off_t input_start = lseek(STDIN_FILENO, 0, SEEK_CUR);
	unsigned limit = UINT_MAX;

	measuring->user_only = pmu_is_user_only();
	if (!try_each(measuring, error))
		return false;
	for (;;) {
		AUTO(run_batch)
		struct run_batch *software = choose_batch(measuring, true, UINT_MAX);
		AUTO(run_batch) struct run_batch *hardware = choose_batch(measuring, false, limit);

		if (!software->events->len && !hardware->events->len)
			return true;
		if (input_start >= 0)
			lseek(STDIN_FILENO, input_start, SEEK_SET);
		if (!run_once(measuring, software, hardware, &limit, error))
			return false;
	}
}

double measurement_value(const struct measurement *measurement)
{
	const struct pmu_reading *reading = &measurement->reading;

	if (!reading->running_ns)
		return NAN;
	return (double)reading->count *
	       MAX((double)reading->enabled_ns / (double)reading->running_ns, 1);
}
