/* The code of the kernel, its modules and its BPF programs as they run, for a snapshot.
 *
 * The kernel patches its own text and tells nobody, so every snapshot reads it. What has not
 * changed since the last one is only compared, and the symbols are read again only after a module
 * has come or gone.
 */
#pragma once

#include "common/history/state.h"
#include "daemon/images/held_files.h"
#include "daemon/images/output.h"

struct kernel_text;

struct kernel_text *kernel_text_new(struct held_files *held_files);
void kernel_text_free(struct kernel_text *text);

/* Code that cannot be read is no failure: it becomes a missing image and a note. @end is the state
 * at the snapshot. BPF programs are listed anew whenever @stale_ns has changed.
 */
bool kernel_text_write(struct kernel_text *text, const struct slice_output *output,
		       const struct state *end, int64_t stale_ns, GError **error);
/* The same without the code: images that have only their list of symbols. */
bool kernel_symbols_write(struct kernel_text *text, const struct slice_output *output,
			  int64_t stale_ns, GError **error);
