/* The running kernel's memory, through /proc/kcore. */
#pragma once

#include "common/base/util.h"

struct kcore;

/* The error says why this machine does not allow it. */
struct kcore *kcore_open(GError **error);
void kcore_free(struct kcore *kcore);
DEFINE_AUTO(kcore)

GBytes *kcore_read(const struct kcore *kcore, uint64_t address, size_t size, GError **error);
