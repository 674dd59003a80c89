#pragma once

#include "common/base/util.h"

/* The worker's seccomp program, as struct sock_filter instructions. */
GBytes *syscall_filter_compile(bool with_network, GError **error);
