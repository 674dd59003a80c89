/* The copy of the running kernel's text that 'perf record --kcore' saves beside its data. */
#pragma once

#include "common/history/writer.h"
#include "daemon/worker/import/import.h"

struct kcore_copy;

/* NULL if @directory has no copy, or one that cannot be used, which @notes is then told. */
struct kcore_copy *kcore_copy_open(const char *directory, GPtrArray *notes);
void kcore_copy_free(struct kcore_copy *kcore);

/* Map each part as an image. The part that holds @kernel_address, if it is not 0, is the kernel
 * proper, and the others are modules.
 */
bool kcore_copy_write(const struct kcore_copy *kcore, uint64_t kernel_address,
		      const struct stage *stage, struct history_writer *writer, GError **error);
