#include "daemon/worker/decode/guard.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* CPU seconds for a piece: some hundred times what OpenCSD needs for sound trace. */
#define BASE_SECONDS 3
#define BYTES_PER_SECOND (32 * KIB)
#define HANG_SIGNAL SIGVTALRM
#define EXIT_PIECE_FAILED 86

struct shared {
	struct verdicts verdicts;
	int dying; /* only the first thread to fail reports */
	int error_code;
	char error[1024];
};

static struct shared *shared;
static __thread const struct piece *volatile current;
static __thread timer_t watchdog;
static __thread bool has_watchdog;

/* A signal from outside, as for a hang, can meet OpenCSD's loop just as that calls back. */
static enum gap_reason find_fault(int number, const siginfo_t *info)
{
	const bool is_from_outside = number == HANG_SIGNAL || info->si_code == SI_USER;

	return guard_blame == BLAME_OPENCSD || (guard_blame == BLAME_CALLBACK && is_from_outside)
		       ? GAP_DECODER
		       : GAP_INTERNAL;
}

static void on_failure(int number, siginfo_t *info, UNUSED void *context)
{
	struct verdicts *verdicts = &shared->verdicts;

	if (!current) {
		if (number == HANG_SIGNAL)
			return;
		signal(number, SIG_DFL);
		raise(number);
		return;
	}
	while (__atomic_exchange_n(&shared->dying, 1, __ATOMIC_SEQ_CST))
		pause();
	verdicts->failed[verdicts->n_failed].stream = current->stream->id;
	verdicts->failed[verdicts->n_failed].reason = find_fault(number, info);
	verdicts->failed[verdicts->n_failed++].piece = current->number;
	_exit(EXIT_PIECE_FAILED);
}

static void set_watchdog(time_t seconds)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = HANG_SIGNAL };
	const struct itimerspec when = { .it_value.tv_sec = seconds };

	if (!has_watchdog) {
		event._sigev_un._tid = gettid();
		has_watchdog = timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &watchdog) == 0;
	}
	if (has_watchdog)
		timer_settime(watchdog, 0, &when, NULL);
}

void guard_enter(const struct piece *piece)
{
	if (!shared || !piece)
		return;
	set_watchdog((time_t)(BASE_SECONDS + piece->size / BYTES_PER_SECOND));
	current = piece;
}

void guard_leave(void)
{
	current = NULL;
}

const struct piece *guard_pause(void)
{
	const struct piece *piece = current;

	guard_leave();
	return piece;
}

G_NORETURN static void be_child(struct shared *memory, attempt_fn *attempt, void *context)
{
	static const int signals[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, HANG_SIGNAL };
	const struct sigaction action = { .sa_sigaction = on_failure,
					  .sa_flags = SA_RESTART | SA_SIGINFO };
	GError *error = NULL;

	shared = memory;
	shared->dying = 0;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
		sigaction(signals[i], &action, NULL);
	if (attempt(context, &shared->verdicts, &error))
		exit(EXIT_SUCCESS);
	g_strlcpy(shared->error, error->message, sizeof(shared->error));
	shared->error_code = error->domain == BACKTRAIL_ERROR ? error->code : 0;
	g_error_free(error);
	exit(EXIT_FAILURE);
}

static bool run_child(struct shared *memory, attempt_fn *attempt, void *context, GError **error)
{
	pid_t child;
	int status;

	fflush(NULL);
	child = fork();
	if (child == 0)
		be_child(memory, attempt, context);
	if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
		return fail_errno(error, "cannot run the decoder");
	if (WIFSIGNALED(status))
		return fail(error, "the decoder was ended by a signal: %s",
			    g_strsignal(WTERMSIG(status)));
	if (WEXITSTATUS(status) == EXIT_EXHAUSTED)
		return fail(error, "the decoder ran out of memory or threads");
	if (WEXITSTATUS(status) == EXIT_SUCCESS || WEXITSTATUS(status) == EXIT_PIECE_FAILED)
		return true;
	set_error(error, memory->error_code, "%s",
		  *memory->error ? memory->error : "the decoder failed");
	return false;
}

static bool run_until_settled(struct shared *memory, attempt_fn *attempt, void *context,
			      GError **error)
{
	const struct verdicts *verdicts = &memory->verdicts;

	for (;;) {
		unsigned known = verdicts->n_failed + verdicts->n_rejected;

		if (verdicts->n_failed == MAX_FAILED_PIECES)
			return fail(error, "the trace crashed or hung the decoder in %d places",
				    MAX_FAILED_PIECES);
		if (!run_child(memory, attempt, context, error))
			return false;
		if (verdicts->n_failed + verdicts->n_rejected == known)
			return true;
	}
}

bool guard_run(attempt_fn *attempt, void *context, GError **error)
{
	struct shared *memory = mmap(NULL, sizeof(*memory), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	bool done;

	if (memory == MAP_FAILED)
		return fail_errno(error, "cannot run the decoder");
	done = run_until_settled(memory, attempt, context, error);
	munmap(memory, sizeof(*memory));
	return done;
}
