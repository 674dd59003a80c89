/* The registers that gdb sees: AArch64's, and four that say where in the trace a thread stands. */
#pragma once

#include "daemon/worker/gdb/debuggee.h"

/* gdb's <target>. */
void registers_describe(const struct debuggee *debuggee, GString *xml);
/* The reply to a `g` packet. Whatever neither the trace nor a core holds is unavailable. */
void registers_encode(struct debuggee *debuggee, struct debuggee_thread *thread, GString *reply);
