/* Instructions that ran one after another, and the image that holds them. */
#pragma once

#include "daemon/worker/symbols/symbols.h"

struct replay_image {
	int64_t id;
	const char *kind, *path, *build_id;
	const char *file; /* its copy in the store */
	const uint8_t *bytes;
	uint64_t size;
	struct symbols *symbols;
};

/* What the last instruction of a range is. */
enum ending {
	ENDING_NONE,	/* no branch: an exception came next, or the code ended */
	ENDING_BARRIER, /* ISB, WFI, WFE or TSTART, which the trace treats as branches */
	ENDING_JUMP,
	ENDING_CALL,
	ENDING_INDIRECT_JUMP,
	ENDING_INDIRECT_CALL,
	ENDING_RETURN,
	ENDING_EXCEPTION_RETURN,
};

struct replay_range {
	uint64_t start, end; /* @end is the address after the last instruction */
	uint64_t target;     /* of ENDING_JUMP and ENDING_CALL in A64 code; else 0 */
	uint32_t instructions;
	enum ending ending;
	bool taken, a64;
	bool kernel; /* as CALL_KERNEL has it */
	const struct replay_image *image;
	uint64_t offset; /* of @start in the image */
	int64_t stream;
	int cpu, tid;		    /* -1 if unknown */
	int64_t time_ns;	    /* at its start, on the session's clock, or NO_TIME */
	uint64_t start_instruction; /* on the thread's own count; in replay_thread() only */
};
