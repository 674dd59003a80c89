#include "daemon/capture/stacks/kernel_programs.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "daemon/runtime/kernel_features.h"

/* Hidden, since on arm64 a local label cannot be reached through the GOT. */
__attribute__((visibility("hidden"))) extern const char programs_object[], programs_object_end[];
__asm__(".pushsection .rodata\n"
	".balign 8\n"
	"programs_object: .incbin \"daemon/programs.bpf.o\"\n"
	"programs_object_end:\n"
	".popsection");

static GMutex loading;
static _Atomic(struct bpf_object *) loaded;

static bool set(const struct bpf_object *object, uint32_t setting, uint64_t value)
{
	return object && bpf_map_update_elem(bpf_object__find_map_fd_by_name(object, "settings"),
					     &setting, &value, BPF_ANY) == 0;
}

/* Returns NULL with errno set. */
static struct bpf_object *load(bool only_tracepoints)
{
	const uintptr_t size = (uintptr_t)programs_object_end - (uintptr_t)programs_object;
	struct bpf_object *object = bpf_object__open_mem(programs_object, size, NULL);
	struct bpf_program *program = NULL;
	struct stat namespace;
	int failure;

	if (!object)
		return NULL;
	while (only_tracepoints && (program = bpf_object__next_program(object, program)))
		bpf_program__set_autoload(program, kernel_program_is_tracepoint(program));
	if (bpf_object__load(object) == 0 && stat("/proc/self/ns/pid", &namespace) == 0 &&
	    set(object, SETTING_PID_NAMESPACE, namespace.st_ino))
		return object;
	failure = errno;
	bpf_object__close(object);
	errno = failure;
	return NULL;
}

/* Crashes are worth reporting even where the kernel refuses the other kinds of program. */
struct bpf_object *kernel_programs_load(GError **error)
{
	HOLD(&loading);

	if (loaded)
		return loaded;
	libbpf_set_print(NULL);
	loaded = load(false) ?: load(true);
	if (!loaded) {
		kernel_features_note_bpf_failure(errno);
		set_error_errno(error,
				"cannot load a BPF program, which takes Linux 5.15 with BTF");
	}
	/* The kernel's types took megabytes. */
	malloc_trim(0);
	return loaded;
}

void kernel_programs_close(void)
{
	bpf_object__close(atomic_exchange(&loaded, NULL));
}

int kernel_program_fd(const char *name)
{
	const struct bpf_object *object = loaded;

	return object ? bpf_program__fd(bpf_object__find_program_by_name(object, name)) : -1;
}

int kernel_map_fd(const char *name)
{
	const struct bpf_object *object = loaded;

	return object ? bpf_object__find_map_fd_by_name(object, name) : -1;
}

bool kernel_programs_set(enum program_setting setting, uint64_t value)
{
	return set(loaded, setting, value);
}
