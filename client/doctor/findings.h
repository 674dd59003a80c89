/* What doctor finds. Each is printed at once, unless it is collected as JSON. */
#pragma once

#include "common/base/json.h"

enum verdict {
	VERDICT_OK,
	VERDICT_WARNING, /* it can trace, but with a loss */
	VERDICT_PROBLEM,
};

struct findings {
	json_object *rows; /* or NULL */
};

/* @check is a name that scripts can rely on. Only what is in order has no @remedy. */
void report(struct findings *findings, enum verdict verdict, const char *check, const char *remedy,
	    const char *format, ...) G_GNUC_PRINTF(5, 6);
