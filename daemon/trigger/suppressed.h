/* The programs whose events a rule's limits have lately kept out, for `status` and the journal. */
#pragma once

#include "daemon/runtime/sheet.h"
#include "daemon/trigger/limit.h"

#define MAX_SUPPRESSED_PROGRAMS 16

/* All zeros is empty. */
struct suppressed {
	struct suppressed_program {
		struct program program;
		uint64_t events;
		int64_t last_ns, logged_ns;
	} programs[MAX_SUPPRESSED_PROGRAMS];
	unsigned count;
	struct usage log_lines;
};

/* Count an event, and now and then have the main thread log it. @why must be static. */
void suppressed_add(struct suppressed *suppressed, const char *rule, const struct program *program,
		    uint64_t count, const char *why);
void suppressed_clear(struct suppressed *suppressed);

/* Add "suppressed_programs" to a rule's @row. */
void suppressed_status(const struct suppressed *suppressed, struct sheet row);
