#include "daemon/worker/decode/unwind/fault_words.h"

#include <signal.h>

/* All these numbers are the same on arm64 and x86-64. Not every C library has the names. */
#define SEGV_CONTROL_PROTECTION 10
#define SYS_FILTERED 1

static const struct fault_text {
	int signal, code;
	const char *text;
	bool is_object; /* of the access */
} texts[] = {
	{ SIGSEGV, SEGV_MAPERR, "unmapped memory", true },
	{ SIGSEGV, SEGV_ACCERR, "protected memory", true },
	{ SIGSEGV, SEGV_PKUERR, "memory that a protection key guards", true },
	{ SIGSEGV, SEGV_MTESERR, "memory with another tag", true },
	{ SIGSEGV, SEGV_MTEAERR, "earlier access to memory with another tag", false },
	{ SIGSEGV, SEGV_CONTROL_PROTECTION, "return address that the shadow stack refused", false },
	{ SIGSEGV, SI_KERNEL, "impossible address, forbidden instruction or bad signal frame",
	  false },
	{ SIGBUS, BUS_ADRALN, "a misaligned address", true },
	{ SIGBUS, BUS_ADRERR, "memory that nothing backs, as past the end of a file", true },
	{ SIGBUS, BUS_OBJERR, "memory that its hardware refused", true },
	{ SIGBUS, BUS_MCEERR_AR, "memory with a hardware error", true },
	{ SIGBUS, BUS_MCEERR_AO, "hardware error found in its memory", false },
	{ SIGBUS, SI_KERNEL, "impossible address on the stack", false },
	{ SIGILL, ILL_ILLOPC, "illegal instruction", false },
	{ SIGILL, ILL_ILLOPN, "illegal instruction or operand", false },
	{ SIGILL, ILL_ILLTRP, "illegal trap", false },
	{ SIGILL, ILL_PRVOPC, "privileged instruction", false },
	{ SIGFPE, FPE_INTDIV, "integer division by zero, or its overflow", false },
	{ SIGFPE, FPE_INTOVF, "integer overflow", false },
	{ SIGFPE, FPE_FLTDIV, "floating-point division by zero", false },
	{ SIGFPE, FPE_FLTOVF, "floating-point overflow", false },
	{ SIGFPE, FPE_FLTUND, "floating-point underflow", false },
	{ SIGFPE, FPE_FLTRES, "inexact floating-point result", false },
	{ SIGFPE, FPE_FLTINV, "invalid floating-point operation", false },
	{ SIGTRAP, TRAP_BRKPT, "trap instruction", false },
	{ SIGTRAP, SI_KERNEL, "trap instruction", false },
	{ SIGTRAP, TRAP_TRACE, "single step", false },
	{ SIGTRAP, TRAP_HWBKPT, "hardware breakpoint", false },
	{ SIGSYS, SYS_FILTERED, "system call that seccomp forbids", false },
};

char *fault_in_words(struct signal_cause cause)
{
	static const char *const accesses[N_FAULT_ACCESSES] = {
		[ACCESS_UNKNOWN] = "access to ",
		[ACCESS_READ] = "read of ",
		[ACCESS_WRITE] = "write to ",
		[ACCESS_EXECUTE] = "jump to ",
	};

	if (cause.code == SI_USER || cause.code == SI_TKILL || cause.code == SI_QUEUE)
		return g_strdup(cause.is_sent_by_self ? "sent by the process itself"
						      : "sent by another process");
	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
		if (texts[i].signal == cause.signal && texts[i].code == cause.code)
			return g_strconcat(texts[i].is_object ? accesses[cause.access] : "",
					   texts[i].text, NULL);
	return cause.code == SI_KERNEL ? g_strdup("sent by the kernel") : NULL;
}

bool fault_is_at_pc(struct signal_cause cause, bool is_arm)
{
	if (cause.code <= 0 || (is_arm && cause.code == SI_KERNEL))
		return false;
	if (cause.signal == SIGTRAP)
		return is_arm && cause.code == TRAP_BRKPT;
	return cause.signal == SIGILL || cause.signal == SIGFPE ||
	       (cause.signal == SIGSEGV && cause.code != SEGV_MTEAERR) ||
	       (cause.signal == SIGBUS && cause.code != BUS_MCEERR_AO);
}
