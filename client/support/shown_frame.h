/* What shown_stack.c finds, and shown_frame.c puts into words. */
#pragma once

#include "client/support/shown_stack.h"

struct shown_frame {
	bool is_traced;
	struct backtrace_frame traced;
	uint32_t function_id; /* 0 for a gap */
	bool kernel;
	const struct recorded_frame *place; /* or NULL */
};
