/* ID.db: a decoded session. docs/sql.md describes the relations. */
#pragma once

#include "common/base/sql.h"

extern const struct sql_format session_format;

/* The bits of calls.flags. */
enum call_flag {
	CALL_TAIL = 1 << 0,	 /* entered by a jump; ends with its parent */
	CALL_NO_ENTRY = 1 << 1,	 /* already running when the trace began or resumed after a gap */
	CALL_NO_EXIT = 1 << 2,	 /* still running at a gap or at the end of the trace */
	CALL_EXCEPTION = 1 << 3, /* a system call, fault or interrupt, such as "[syscall]" */
	CALL_SIGNAL = 1 << 4,	 /* a signal's handler, or the code that it returns through */
	CALL_UNWOUND = 1 << 5,	 /* left by longjmp, a C++ exception or exec */
	CALL_SUSPENDED = 1 << 6, /* its coroutine was switched out */
	CALL_RESUMED = 1 << 7,	 /* continues a suspended call; not counted as a call */
	CALL_KERNEL = 1 << 8,
	CALL_NO_CODE = 1 << 9,	   /* its code is missing, so it holds a gap */
	CALL_LATE_CODE = 1 << 10,  /* followed through bytes that were read after the fact */
	CALL_BRIDGED = 1 << 11,	   /* taken to have lasted through a wrap, which it holds */
	CALL_FROM_STACK = 1 << 12, /* known only from the thread's stack at the trigger */
	CALL_LOOP = 1 << 13,	/* entered by a jump from the call before it, which it replaces */
	CALL_BINDING = 1 << 14, /* the dynamic linker found the next call's function in it */
	CALL_PROBE = 1 << 15,	/* a uprobe's breakpoint, or the instruction that it displaced */
};

/* X(constant, gaps.reason, what it means) */
#define GAP_REASONS(X)                                                                           \
	X(GAP_OVERWRITTEN, "overwritten", "older trace was overwritten in the ring")             \
	X(GAP_WRAP, "wrap", "tracing paused for a moment at the end of the ring")                \
	X(GAP_TRUNCATED, "truncated", "the ring was full or failed, or the file is cut")         \
	X(GAP_SNAPSHOT, "snapshot", "tracing was off for an earlier snapshot")                   \
	X(GAP_OVERFLOW, "overflow", "the trace unit could not keep up with the CPU")             \
	X(GAP_UNSYNCED, "unsynced", "trace before a sync point cannot be decoded")               \
	X(GAP_DAMAGED, "damaged", "the trace holds bytes that are no valid packet or record")    \
	X(GAP_MISMATCH, "mismatch", "the code does not match the trace")                         \
	X(GAP_MISSING_IMAGE, "missing-image", "the code that ran here is not available")         \
	X(GAP_UNMAPPED, "unmapped", "no code is known to have been mapped at this address")      \
	X(GAP_AMBIGUOUS, "ambiguous", "the code at this address changed at about this time")     \
	X(GAP_LOST_SIDEBAND, "lost-sideband", "records of what was mapped were lost")            \
	X(GAP_BEFORE_HISTORY, "before-history", "the trace is older than the log of mappings")   \
	X(GAP_UNKNOWN_THREAD, "unknown-thread", "it is not known which thread ran")              \
	X(GAP_GUEST, "guest", "a virtual machine ran")                                           \
	X(GAP_PROBE, "probe", "the kernel ran an instruction that a probe displaced")            \
	X(GAP_UNSEEN, "unseen", "the thread ran, or may have run, where no trace was kept")      \
	X(GAP_FILTERED, "filtered", "a filter kept the code that ran here out of the trace")     \
	X(GAP_WITHHELD, "withheld", "the bundle of one process leaves this code out")            \
	X(GAP_UNDECODED, "undecoded",                                                            \
	  "the trace of a CPU that it may have run on is not decoded yet")                       \
	X(GAP_NO_PATH, "no-path", "the trace counts these instructions but omits their path")    \
	X(GAP_DECODER, "decoder-failed", "OpenCSD crashed or hung on this trace")                \
	X(GAP_INTERNAL, "internal-error", "Backtrail's own code crashed or hung on this trace")  \
	X(GAP_BAD_TIME, "bad-time", "timestamps were out of order, so times here are estimates") \
	X(GAP_TOO_DEEP, "too-deep", "the call stack passed its limit and was begun again")       \
	X(GAP_IMPLAUSIBLE, "implausible",                                                        \
	  "a call or return led to the middle of a function, so the path is in doubt")

#define GAP_CONSTANT(constant, name, meaning) constant,
enum gap_reason { GAP_NONE, GAP_REASONS(GAP_CONSTANT) N_GAP_REASONS };
#undef GAP_CONSTANT

/* The notes, less those that an image's `problem` repeats. */
#define SELECT_OTHER_NOTES                                                                             \
	"SELECT text, pid FROM notes WHERE text NOT IN (SELECT problem FROM images WHERE problem NOT " \
	"NULL)"

const char *gap_reason_name(enum gap_reason reason);
/* One clause on what the reason called @name means, or NULL if it is unknown. */
const char *gap_reason_meaning(const char *name);
