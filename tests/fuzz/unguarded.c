/* Takes the place of the decoder's guard, which would turn a crash of ours into a gap. */
#include "daemon/worker/decode/guard.h"

bool guard_run(attempt_fn *attempt, void *context, GError **error)
{
	struct verdicts verdicts = { 0 };

	return attempt(context, &verdicts, error);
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
