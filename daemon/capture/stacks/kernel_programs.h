/* The daemon's BPF programs. They are one object, since every load reads all the kernel's types. */
#pragma once

#include <bpf/libbpf.h>

#include "common/base/util.h"
#include "daemon/capture/stacks/thread_look.h"

/* Load them unless that is done, which is slow. Fails where the kernel lacks BPF or forbids it. */
struct bpf_object *kernel_programs_load(GError **error);
/* When nothing uses them any more. */
void kernel_programs_close(void);

static inline bool kernel_program_is_tracepoint(const struct bpf_program *program)
{
	return bpf_program__expected_attach_type(program) == BPF_TRACE_RAW_TP;
}

/* These never wait. The descriptor of a program or a map is negative unless it is loaded. */
int kernel_program_fd(const char *name);
int kernel_map_fd(const char *name);
bool kernel_programs_set(enum program_setting setting, uint64_t value);
