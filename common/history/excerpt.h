/* The part of a history that is about one process, as a log that needs no other process's rows. */
#pragma once

#include "common/history/lookup.h"

/* Stands for every thread that an excerpt leaves out. No kernel gives out this id. */
#define ANOTHER_TID INT32_MAX
#define ANOTHER_PROCESS "another process"

/* Stands for the program that the process ran between its fork and its exec. */
#define EXCERPT_PARENT_PATH "[parent]"

struct history_excerpt;

/* Of several processes that had @pid, it is the last that began by @at_ns. NULL if none had it. */
struct history_excerpt *history_excerpt_new(const struct history *history, int pid, int64_t at_ns,
					    bool has_kernel);
void history_excerpt_free(struct history_excerpt *excerpt);

/* @thread may be NULL. */
bool history_excerpt_has_thread(const struct history_excerpt *excerpt,
				const struct history_thread *thread);
/* Did @pid mean its process at @at_ns? */
bool history_excerpt_has_pid(const struct history_excerpt *excerpt, int pid, int64_t at_ns);
bool history_excerpt_has_image(const struct history_excerpt *excerpt, int64_t image);
/* NULL if unknown. */
const char *history_excerpt_cgroup(const struct history_excerpt *excerpt);

/* An address of the kernel that tells nothing. Without the kernel, a stand-in is mapped there. */
#define EXCERPT_KERNEL_ADDRESS UINT64_C(0xffff000000001000)

/* Write its `changes`, and the rows of `images` for what stands in for the code that it leaves out.
 * @raw is what the history was loaded from.
 */
bool history_excerpt_write(const struct history_excerpt *excerpt, sqlite3 *raw, sqlite3 *to,
			   GError **error);
