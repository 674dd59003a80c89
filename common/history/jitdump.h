/* The code that a runtime logged in a jitdump file, with its names and times. */
#pragma once

#include "common/history/writer.h"
#include "common/store/raw.h"
#include "common/store/store.h"

struct jitdump_source {
	int fd;
	const char *path;  /* as the process mapped it */
	int pid;	   /* as the history knows it */
	int64_t mapped_ns; /* when it was mapped; NO_TIME if that was before the recording */
	/* What to add to CLOCK_MONOTONIC for the history's time. If NO_TIME, it is estimated from
	 * mapped_ns, and code that was replaced is unknown around the time of the change.
	 */
	int64_t monotonic_offset_ns;
	const struct raw_clock *counter; /* for dumps that are dated by the counter; may be NULL */
};

#define JITDUMP_MAX_SIZE (1024 * MIB)
#define JITDUMP_MAX_MEMORY (256 * MIB)

/* What is left for the dumps of one session. */
struct jitdump_budget {
	uint64_t size, memory;
};

#define JITDUMP_BUDGET ((struct jitdump_budget){ JITDUMP_MAX_SIZE, JITDUMP_MAX_MEMORY })

struct jitdump;

/* A dump that is cut short is used as far as it goes. Fails if it is no jitdump, or too large. */
struct jitdump *jitdump_read(const struct jitdump_source *source, struct jitdump_budget *budget,
			     GError **error);
void jitdump_free(struct jitdump *dump);
DEFINE_AUTO(jitdump)
int jitdump_pid(const struct jitdump *dump);

/* Add the code as an image of @stage, and a CHANGE_CODE for each load and move. */
bool jitdump_write(const struct jitdump *dump, struct history_writer *writer,
		   const struct stage *stage, GError **error);
