/* One entry of a history's log. A history is nothing but its changes, applied in time order. */
#pragma once

#include "common/base/util.h"

/* The pid and tid of the kernel's address space, as in perf's records. */
#define HISTORY_KERNEL (-1)

/* Of the images that CHANGE_DATA names, which are only paths. */
#define DATA_IMAGE_KIND "data"

/* These numbers are stored in ID.raw. A change that names an unknown thread or process makes it. */
enum change_kind {
	CHANGE_THREAD, /* tid exists in pid, named `text` if that is set; since_ns: its birth */
	CHANGE_FORK,   /* parent_tid of parent_pid made tid; a new pid shares their mappings */
	CHANGE_EXEC,   /* pid has a new, empty address space, and tid is named `text` */
	CHANGE_COMM,   /* tid is named `text` */
	CHANGE_EXIT,   /* tid has ended */
	CHANGE_MAP,    /* [start, end) of pid holds `image` from `offset`; image 0 unmaps */
	CHANGE_CODE,   /* the same, for the bytes behind mappings of kind jit, or of the kernel */
	CHANGE_LOST,   /* changes between since_ns and at_ns are missing */
	CHANGE_SCAN,   /* the CHANGE_MAPs that follow at this time are all of pid's mappings */
	CHANGE_CGROUP, /* pid is in the control group `text` */
	CHANGE_SHARE,  /* pid has the mappings of parent_pid */
	CHANGE_START,  /* the log starts here: what comes before is only the state at this time */
	CHANGE_WRITE,  /* `image` is overwritten: wherever it is mapped, image `offset` now is */
	CHANGE_DATA,   /* as CHANGE_MAP, for a mapping that holds no code */
	N_CHANGE_KINDS
};

struct change {
	int64_t at_ns;	  /* TIME_MIN: from before the trace */
	int64_t since_ns; /* where it differs from at_ns, when this became true; else 0 */
	enum change_kind kind;
	int pid, tid;
	int parent_pid, parent_tid;
	bool backdated; /* learned at at_ns: ID.raw gets it at since_ns too */
	uint64_t start, end, offset;
	int64_t image; /* a row of `images` */
	const char *text;
};
