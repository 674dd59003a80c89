/* Whether a call of a Go function goes on, judged by its goroutine, which may be on no thread. */
#pragma once

#include "daemon/trigger/function/call_check.h"

/* As call_check(), within its guarded call. */
enum call_verdict goroutine_check(struct open_call *call, const struct function_shape *shape);
