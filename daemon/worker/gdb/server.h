/* gdb's remote protocol, and the few packets of our own that backtrail_gdb.py sends. */
#pragma once

#include "daemon/worker/gdb/debuggee.h"

/* Answer on standard output until gdb leaves. */
void gdb_serve(struct debuggee *debuggee);
