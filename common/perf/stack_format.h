/* Whole stacks as ID.raw holds them, in `stack_threads` and `stack_words`. The numbers never
 * change.
 *
 * `registers` are STACK_REGISTERS little-endian words in the order of their DWARF numbers. A row of
 * `stack_words` is one zstd frame of the words from its address on. In both, whatever is unknown or
 * cannot be an address is 0.
 */
#pragma once

#include <stddef.h>

#define STACK_REGISTERS 32
/* Of one thread: its bytes before compression, and its rows. */
#define STACK_MAX_SIZE ((size_t)256 << 10)
#define STACK_MAX_PARTS 64

/* A goroutine whose call was slow is kept as a thread, with an id above all of the kernel's. */
#define FIRST_GOROUTINE_TID (1 << 22)

enum stack_state { STACK_RUNNING, STACK_RUNNABLE, STACK_WAITING, STACK_SIGNAL, N_STACK_STATES };

enum fault_access { ACCESS_UNKNOWN, ACCESS_READ, ACCESS_WRITE, ACCESS_EXECUTE, N_FAULT_ACCESSES };

#define MISSING_ENDED "it ended before its stack could be read"
