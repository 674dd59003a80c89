#include "daemon/capture/waits/sleep_probe.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/runtime/kernel_features.h"

#define N_PROGRAMS 2
/* A thread's entry in the hash table with its bucket, and its slot in a queue. */
#define SLEEPER_OVERHEAD 104
/* A thread whose stack finds no room still has its waits recorded. */
#define SLEEPERS_PER_STACK 8
#define SLEEPERS_AT_ONCE 256

/* Hidden, since on arm64 a local label cannot be reached through the GOT. */
__attribute__((visibility("hidden"))) extern const char sleeps_object[], sleeps_object_end[];
__asm__(".pushsection .rodata\n"
	".balign 8\n"
	"sleeps_object: .incbin \"daemon/capture/waits/sleeps.bpf.o\"\n"
	"sleeps_object_end:\n"
	".popsection");

struct sleep_probe {
	struct sleep_probe_setup setup;
	struct bpf_object *object;
	struct bpf_link *links[N_PROGRAMS];
	struct ring_buffer *ring;
	size_t records_left; /* in this reading */
};

static size_t ring_size(size_t memory)
{
	return (size_t)1 << (g_bit_storage(memory / 3) - 1);
}

static unsigned max_stacks(size_t memory)
{
	return (unsigned)((memory - ring_size(memory) - N_SLOT_HINTS * sizeof(uint64_t)) /
			  (sizeof(struct sleep_stack) + sizeof(uint32_t) +
			   SLEEPERS_PER_STACK * (sizeof(struct sleeper) + SLEEPER_OVERHEAD)));
}

static struct bpf_map *map_named(const struct sleep_probe *probe, const char *name)
{
	return bpf_object__find_map_by_name(probe->object, name);
}

static int map_fd(const struct sleep_probe *probe, const char *name)
{
	return bpf_map__fd(map_named(probe, name));
}

/* A negative result ends the reading, after this record. */
static int take_ended(void *context, void *record, UNUSED size_t size)
{
	struct sleep_probe *probe = context;

	probe->setup.take(probe->setup.context, record);
	return --probe->records_left ? 0 : -EAGAIN;
}

static bool set_size(struct sleep_probe *probe, const char *name, size_t size)
{
	return bpf_map__set_max_entries(map_named(probe, name), (uint32_t)size) == 0;
}

static bool free_slot(const struct sleep_probe *probe, const char *queue, uint32_t slot)
{
	return bpf_map_update_elem(map_fd(probe, queue), NULL, &slot, BPF_ANY) == 0;
}

static bool free_all_slots(const struct sleep_probe *probe, const char *queue)
{
	for (uint32_t slot = 0; slot < bpf_map__max_entries(map_named(probe, queue)); slot++)
		if (!free_slot(probe, queue, slot))
			return false;
	return true;
}

static bool configure(struct sleep_probe *probe)
{
	const unsigned stacks = max_stacks(probe->setup.memory),
		       sleepers = stacks * SLEEPERS_PER_STACK;
	struct sleep_settings settings = { .own_pid = (uint32_t)getpid(),
					   .wants_kernel_frames = probe->setup.kernel_frames };
	struct stat namespace;

	if (stat("/proc/self/ns/pid", &namespace) < 0)
		return false;
	settings.pid_namespace = (uint32_t) namespace.st_ino;
#ifdef __aarch64__
	settings.is_arm64 = true;
#endif
	return bpf_map__set_initial_value(map_named(probe, ".rodata"), &settings,
					  sizeof(settings)) == 0 &&
	       set_size(probe, "ended", ring_size(probe->setup.memory)) &&
	       set_size(probe, "stacks", stacks) && set_size(probe, "free_stacks", stacks) &&
	       set_size(probe, "sleepers", sleepers) &&
	       set_size(probe, "free_sleepers", sleepers) &&
	       set_size(probe, "slots_by_task", sleepers);
}

struct sleep_probe *sleep_probe_load(struct sleep_probe_setup setup, GError **error)
{
	const uintptr_t size = (uintptr_t)sleeps_object_end - (uintptr_t)sleeps_object;
	struct sleep_probe *probe = g_new0(struct sleep_probe, 1);

	probe->setup = setup;
	libbpf_set_print(NULL);
	probe->object = bpf_object__open_mem(sleeps_object, size, NULL);
	if (probe->object && configure(probe) && bpf_object__load(probe->object) == 0 &&
	    free_all_slots(probe, "free_stacks") && free_all_slots(probe, "free_sleepers"))
		probe->ring = ring_buffer__new(sleep_probe_fd(probe), take_ended, probe, NULL);
	if (!probe->ring) {
		kernel_features_note_bpf_failure(errno);
		set_error_errno(error,
				"cannot load a BPF program, which takes Linux 5.15 with BTF");
		g_clear_pointer(&probe, sleep_probe_free);
	}
	/* Loading reads the kernel's types, which take megabytes. */
	malloc_trim(0);
	return probe;
}

void sleep_probe_free(struct sleep_probe *probe)
{
	if (!probe)
		return;
	sleep_probe_detach(probe);
	ring_buffer__free(probe->ring);
	bpf_object__close(probe->object);
	g_free(probe);
}

typedef void sleeper_fn(struct sleep_probe *probe, uint32_t slot, const struct sleeper *sleeper,
			int64_t began_by_ns);

static void for_each_sleeper(struct sleep_probe *probe, sleeper_fn *visit, int64_t began_by_ns)
{
	struct sleeper sleepers[SLEEPERS_AT_ONCE];
	uint32_t slots[SLEEPERS_AT_ONCE], place;

	for (void *from = NULL;; from = &place) {
		uint32_t count = SLEEPERS_AT_ONCE;
		const int result = bpf_map_lookup_batch(map_fd(probe, "sleepers"), from, &place,
							slots, sleepers, &count, NULL);

		for (uint32_t i = 0; (result == 0 || result == -ENOENT) && i < count; i++)
			if (sleepers[i].task)
				visit(probe, slots[i], &sleepers[i], began_by_ns);
		if (result < 0)
			return;
	}
}

static void forget(struct sleep_probe *probe, uint32_t slot, const struct sleeper *sleeper,
		   UNUSED int64_t began_by_ns)
{
	if (bpf_map_delete_elem(map_fd(probe, "slots_by_task"), &sleeper->task) < 0)
		return;
	bpf_map_update_elem(map_fd(probe, "sleepers"), &slot, &(struct sleeper){ 0 }, BPF_ANY);
	free_slot(probe, "free_sleepers", slot);
	if (sleeper->stack_slot != NO_SLOT)
		free_slot(probe, "free_stacks", sleeper->stack_slot);
}

/* The wakes are watched first, or a sleep could seem to go on for ever. */
bool sleep_probe_attach(struct sleep_probe *probe, GError **error)
{
	static const char *const names[N_PROGRAMS] = { "on_waking", "on_switch" };

	for_each_sleeper(probe, forget, 0);
	for (size_t i = 0; i < N_PROGRAMS; i++) {
		probe->links[i] = bpf_program__attach(
			bpf_object__find_program_by_name(probe->object, names[i]));
		if (!probe->links[i]) {
			set_error_errno(error, "cannot attach a BPF program to the scheduler");
			sleep_probe_detach(probe);
			return false;
		}
	}
	return true;
}

void sleep_probe_detach(struct sleep_probe *probe)
{
	for (size_t i = 0; i < N_PROGRAMS; i++)
		bpf_link__destroy(g_steal_pointer(&probe->links[i]));
}

int sleep_probe_fd(const struct sleep_probe *probe)
{
	return map_fd(probe, "ended");
}

void sleep_probe_read_ended(struct sleep_probe *probe)
{
	probe->records_left = ring_size(probe->setup.memory) / SHORT_WAIT_STACK_SIZE;
	ring_buffer__consume(probe->ring);
}

/* The stack is whole if the thread is in the same sleep once it has been copied. */
static void take_sleeping(struct sleep_probe *probe, uint32_t slot, const struct sleeper *sleeper,
			  int64_t began_by_ns)
{
	struct sleep_record record = { .sleeper = *sleeper };
	struct sleeper after;

	if (!sleeper->from_ns || sleeper->from_ns > began_by_ns)
		return;
	bpf_map_lookup_elem(map_fd(probe, "stacks"), &sleeper->stack_slot, &record.stack);
	if (bpf_map_lookup_elem(map_fd(probe, "sleepers"), &slot, &after) == 0 &&
	    after.from_ns == sleeper->from_ns)
		probe->setup.take(probe->setup.context, &record);
}

void sleep_probe_read_sleeping(struct sleep_probe *probe, int64_t began_by_ns)
{
	for_each_sleeper(probe, take_sleeping, began_by_ns);
}

struct sleep_losses sleep_probe_losses(const struct sleep_probe *probe)
{
	struct sleep_losses losses = { 0 };

	bpf_map_lookup_elem(map_fd(probe, ".bss"), &(uint32_t){ 0 }, &losses);
	return losses;
}
