#include "client/doctor/report/workload.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_S 120

__asm__(".pushsection .rodata\n"
	"workload_elf: .incbin \"client/doctor/report/workload.elf\"\n"
	"workload_elf_end:\n"
	".popsection");
extern const char workload_elf[] __attribute__((visibility("hidden")));
extern const char workload_elf_end[] __attribute__((visibility("hidden")));

const char *workload_program(size_t *ret_size)
{
	*ret_size = (uintptr_t)workload_elf_end - (uintptr_t)workload_elf;
	return workload_elf;
}

G_NORETURN static void become_workload(int program, int socket)
{
	char cause;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (dup2(socket, STDIN_FILENO) >= 0 && dup2(socket, STDOUT_FILENO) >= 0)
		fexecve(program, (char *[]){ WORKLOAD_NAME, NULL }, (char *[]){ NULL });
	cause = (char)-errno;
	write_all(socket, &cause, 1);
	_exit(1);
}

/* The answer is the low byte of a system call's result. */
static bool await_answer(const struct workload *workload, const char *what, GError **error)
{
	int8_t answer;
	const ssize_t size = TEMP_FAILURE_RETRY(read(workload->socket, &answer, 1));

	if (size != 1)
		return fail(error, size < 0 && errno == EAGAIN ? "the workload does not answer"
							       : "the workload ended early");
	errno = -answer;
	return !answer || fail_errno(error, "the workload cannot %s", what);
}

/* It runs from memory, so it has no path, and a /tmp with noexec does not stop it. */
static bool spawn(struct workload *workload, GError **error)
{
	const struct timeval patience = { .tv_sec = PATIENCE_S };
	AUTO_FD int program = memfd_create(WORKLOAD_NAME, MFD_CLOEXEC);
	size_t size;
	const char *bytes = workload_program(&size);
	int ends[2];

	if (program < 0 || !write_all(program, bytes, size) ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(error, "the workload cannot start");
	workload->socket = ends[0];
	setsockopt(workload->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	workload->pid = fork();
	if (workload->pid == 0)
		become_workload(program, ends[1]);
	close_fd(&ends[1]);
	return workload->pid > 0 || fail_errno(error, "the workload cannot start");
}

struct workload *workload_start(int cpu, GError **error)
{
	AUTO(workload) struct workload *workload = g_new(struct workload, 1);

	*workload = (struct workload){
		.socket = -1,
		.number = 1,
		.steps = g_array_new(false, false, sizeof(struct workload_step)),
	};
	return spawn(workload, error) && await_answer(workload, "start", error) &&
			       workload_move(workload, cpu, error)
		       ? g_steal_pointer(&workload)
		       : NULL;
}

void workload_free(struct workload *workload)
{
	if (workload->pid > 0 && !workload->has_ended && kill(workload->pid, SIGKILL) == 0)
		waitpid(workload->pid, NULL, 0);
	close_fd(&workload->socket);
	g_array_unref(workload->steps);
	g_free(workload);
}

static bool send_order(const struct workload *workload, unsigned order, uint64_t number,
		       GError **error)
{
	const uint64_t words[] = { order, number };

	return send(workload->socket, words, sizeof(words), MSG_NOSIGNAL) == sizeof(words) ||
	       fail(error, "the workload ended early");
}

bool workload_order(struct workload *workload, unsigned order, uint64_t number, GError **error)
{
	return send_order(workload, order, number, error) &&
	       await_answer(workload, order == ORDER_MOVE ? "move to its CPU" : "go on", error);
}

bool workload_move(struct workload *workload, int cpu, GError **error)
{
	workload->cpu = cpu;
	return workload_order(workload, ORDER_MOVE, (uint64_t)cpu, error);
}

/* The path is worked out first, since afterwards that would overwrite the trace. */
bool workload_walk(struct workload *workload, unsigned steps, int64_t *ret_ns, GError **error)
{
	int64_t start_us;

	workload->instructions += WALK_FRAME_INSTRUCTIONS;
	for (unsigned i = 0; i < steps; i++) {
		struct workload_step step = { .cpu = (uint16_t)workload->cpu };

		workload->number = workload->number * WALK_MULTIPLIER + 1;
		step.leaf = (uint16_t)(workload->number >> 62);
		workload->instructions += (uint64_t)STEP_INSTRUCTIONS(step.leaf);
		g_array_append_val(workload->steps, step);
	}
	start_us = g_get_monotonic_time();
	if (!workload_order(workload, ORDER_WALK, steps, error))
		return false;
	if (ret_ns)
		*ret_ns = (g_get_monotonic_time() - start_us) * NS_PER_US;
	return true;
}

bool workload_crash(struct workload *workload, GError **error)
{
	int status = 0;

	if (!send_order(workload, ORDER_CRASH, 0, error))
		return false;
	workload->has_ended = waitpid(workload->pid, &status, 0) > 0;
	return (WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV) ||
	       fail(error, "the workload did not die of SIGSEGV");
}
