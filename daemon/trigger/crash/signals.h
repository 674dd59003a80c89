/* Sets of signals, with bit N - 1 for signal N. By number, since the BPF program has no signal.h.
 */
#pragma once

#define SIGNAL_BIT(number) (1ULL << ((number)-1))

/* SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV and SIGSYS. */
#define CRASH_SIGNALS                                                                    \
	(SIGNAL_BIT(4) | SIGNAL_BIT(5) | SIGNAL_BIT(6) | SIGNAL_BIT(7) | SIGNAL_BIT(8) | \
	 SIGNAL_BIT(11) | SIGNAL_BIT(31))
/* All that dump core: also SIGQUIT, SIGXCPU and SIGXFSZ. */
#define CORE_SIGNALS (CRASH_SIGNALS | SIGNAL_BIT(3) | SIGNAL_BIT(24) | SIGNAL_BIT(25))
/* SIGILL, SIGTRAP, SIGBUS, SIGFPE and SIGSEGV, which come with an address if they are caused. */
#define ADDRESS_SIGNALS (CRASH_SIGNALS & ~(SIGNAL_BIT(6) | SIGNAL_BIT(31)))
