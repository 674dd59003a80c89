/* Takes the place of the decoder's guard, which would turn a crash of ours into a gap too. Only a
 * crash in OpenCSD, and not in one of our callbacks, is forgiven here, as a failure of that call.
 */
#include <dlfcn.h>
#include <opencsd/c_api/opencsd_c_api.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>

#include "daemon/worker/decode/guard.h"

static sigjmp_buf escape;
static volatile bool in_opencsd;
static struct sigaction usual;

static void on_crash(int number, siginfo_t *info UNUSED, void *context)
{
	const mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#ifdef __aarch64__
	const void *instruction = (void *)machine->pc;
#else
	const void *instruction = (void *)machine->gregs[REG_RIP];
#endif
	Dl_info place;

	if (in_opencsd && (!dladdr(instruction, &place) || strstr(place.dli_fname, "libopencsd") ||
			   strstr(place.dli_fname, "libstdc++")))
		siglongjmp(escape, 1);
	sigaction(number, &usual, NULL);
}

ocsd_datapath_resp_t ocsd_dt_process_data(const dcd_tree_handle_t handle,
					  const ocsd_datapath_op_t op, const ocsd_trc_index_t index,
					  const uint32_t dataBlockSize, const uint8_t *pDataBlock,
					  uint32_t *numBytesProcessed)
{
	static typeof(ocsd_dt_process_data) *real;
	volatile ocsd_datapath_resp_t response = OCSD_RESP_FATAL_SYS_ERR;

	real = real ?: (typeof(real))dlsym(RTLD_NEXT, __func__);
	in_opencsd = true;
	if (!sigsetjmp(escape, false))
		response = real(handle, op, index, dataBlockSize, pDataBlock, numBytesProcessed);
	in_opencsd = false;
	return response;
}

bool guard_run(attempt_fn *attempt, void *context, GError **error)
{
	const struct sigaction action = { .sa_sigaction = on_crash,
					  .sa_flags = SA_SIGINFO | SA_NODEFER };
	struct verdicts verdicts = { 0 };
	bool done;

	sigaction(SIGSEGV, &action, &usual);
	done = attempt(context, &verdicts, error);
	sigaction(SIGSEGV, &usual, NULL);
	return done;
}

void guard_enter(const struct piece *piece UNUSED)
{
}

void guard_leave(void)
{
}

const struct piece *guard_pause(void)
{
	return NULL;
}
