/* A look at the threads of a process, which go on as they are. The registers of one that is on a
 * CPU mean nothing.
 *
 * Without BPF, /proc tells less: of the registers only the stack pointer, the program counter and
 * the arguments of a system call, and a thread that waits for a CPU counts as being on one.
 */
#pragma once

#include "daemon/capture/stacks/registers.h"

/* The struct thread_look of each thread of process @pid, or only of @tid if that is not 0. One may
 * be left out if another ends at that moment.
 */
GArray *census_take(int pid, int tid);

/* Once the BPF programs are loaded: note whether the kernel can list one process alone. */
void census_examine_kernel(void);

/* Has the thread stayed off its CPU from the first look until the second? */
bool looks_agree(const struct thread_look *first, const struct thread_look *second);
