/* Preloaded into the programs, to fail or hold one step of their work on the store.
 *
 * The test sets the plan, in the file that $FAULT_PLAN names, while they run.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_SITES 16384
#define MAX_FRAMES 48
#define HOLD_POLL_US 1000

enum kind { KIND_CHANGE = 1, KIND_OPEN = 2, KIND_ALLOCATION = 4 };
enum program { PROGRAM_DAEMON = 1, PROGRAM_WORKER = 2, PROGRAM_CLIENT = 4 };

/* The layout is that of Plan in injector.py. */
struct plan {
	atomic_int kinds, programs;
	atomic_int hold;  /* wait at the step while this is set, and do not fail it */
	atomic_int skip;  /* steps to pass first; if negative, all whose site was hit before */
	atomic_int depth; /* how many of the program's own frames tell sites apart */
	atomic_int steps, claimed, hit_pid;
	char hit[256];
	uint64_t sites[MAX_SITES];
};

static struct plan *plan;
static enum program program;
static void *program_base;
static __thread __attribute__((tls_model("initial-exec"))) bool inside;

__attribute__((constructor)) static void attach(void)
{
	const char *name = program_invocation_short_name, *path = getenv("FAULT_PLAN");
	int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
	struct dl_find_object object;
	void *frame;

	if (fd < 0 || _dl_find_object((void *)getauxval(AT_ENTRY), &object) < 0)
		return;
	program_base = object.dlfo_map_start;
	program = strstr(name, "worker")       ? PROGRAM_WORKER
		  : strstr(name, "backtraild") ? PROGRAM_DAEMON
					       : PROGRAM_CLIENT;
	backtrace(&frame, 1); /* its first use loads a library */
	plan = mmap(NULL, sizeof(*plan), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
}

static bool works_on_the_store(void)
{
	char thread[16] = "";

	if (program != PROGRAM_DAEMON)
		return true;
	prctl(PR_GET_NAME, thread);
	return !strcmp(thread, "store") || !strcmp(thread, "decode") || !strcmp(thread, "upkeep") ||
	       !strncmp(thread, "pool", 4);
}

/* Describes the call and the program's own frames above it. Returns false if there are none. */
static bool describe_site(const char *call, char *text, size_t size)
{
	int length = snprintf(text, size, "%s %s", program_invocation_short_name, call), own = 0;
	void *frames[MAX_FRAMES];
	int count = backtrace(frames, MAX_FRAMES);

	for (int i = 0; i < count && own < plan->depth; i++) {
		struct dl_find_object object;

		if (_dl_find_object(frames[i], &object) < 0 ||
		    object.dlfo_map_start != program_base)
			continue;
		length += snprintf(text + length, size - (size_t)length, " %tx",
				   (char *)frames[i] - (char *)program_base - 1);
		own++;
	}
	return own;
}

/* The slot that holds the site, or the empty one where it belongs. */
static uint64_t *find_site(const char *text, uint64_t *ret_hash)
{
	uint64_t hash = 0;
	size_t slot;

	while (*text)
		hash = (hash ^ (uint8_t)*text++) * 0x100000001b3;
	for (slot = hash % MAX_SITES; plan->sites[slot] && plan->sites[slot] != hash;)
		slot = (slot + 1) % MAX_SITES;
	*ret_hash = hash;
	return &plan->sites[slot];
}

static bool claim_step(const char *call)
{
	char site[sizeof(plan->hit)];
	uint64_t hash, *slot;
	int step;

	if (!works_on_the_store() || !describe_site(call, site, sizeof(site)))
		return false;
	step = plan->steps++;
	slot = find_site(site, &hash);
	if ((plan->skip < 0 ? *slot != 0 : step != plan->skip) ||
	    atomic_exchange(&plan->claimed, 1))
		return false;
	*slot = hash;
	memcpy(plan->hit, site, sizeof(site));
	plan->hit_pid = getpid();
	return true;
}

static bool fails(enum kind kind, const char *call, int code)
{
	int saved = errno;
	bool claimed;

	if (!plan || inside || !(plan->kinds & (int)kind) || !(plan->programs & (int)program) ||
	    plan->claimed)
		return false;
	inside = true;
	claimed = claim_step(call);
	inside = false;
	if (claimed && !plan->hold) {
		errno = code;
		return true;
	}
	while (claimed && plan->hold)
		usleep(HOLD_POLL_US);
	errno = saved;
	return false;
}

static bool is_file(int fd)
{
	struct stat status;

	return fd > STDERR_FILENO && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

/* The C library's declarations give the parameters reserved names. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
#define CHANGE(name, code, parameters, ...)                                            \
	int name parameters                                                            \
	{                                                                              \
		return fails(KIND_CHANGE, #name, code) ? -1 : NEXT(name)(__VA_ARGS__); \
	}

CHANGE(fsync, EIO, (int fd), fd)
CHANGE(rename, ENOSPC, (const char *from, const char *to), from, to)
CHANGE(link, ENOSPC, (const char *from, const char *to), from, to)
CHANGE(mkdir, ENOSPC, (const char *path, mode_t mode), path, mode)
CHANGE(chmod, EIO, (const char *path, mode_t mode), path, mode)
CHANGE(fchown, EIO, (int fd, uid_t user, gid_t group), fd, user, group)
CHANGE(unlink, EIO, (const char *path), path)
CHANGE(remove, EIO, (const char *path), path)

ssize_t write(int fd, const void *data, size_t size)
{
	if (is_file(fd) && fails(KIND_CHANGE, "write", ENOSPC))
		return -1;
	return NEXT(write)(fd, data, size);
}

#define PWRITE(name)                                                                               \
	ssize_t name(int fd, const void *data, size_t size, off_t at)                              \
	{                                                                                          \
		return fails(KIND_CHANGE, "pwrite", ENOSPC) ? -1 : NEXT(name)(fd, data, size, at); \
	}

PWRITE(pwrite)
PWRITE(pwrite64)

#define OPEN(name)                                                                            \
	int name(const char *path, int flags, ...)                                            \
	{                                                                                     \
		va_list list;                                                                 \
		mode_t mode;                                                                  \
                                                                                              \
		va_start(list, flags);                                                        \
		mode = va_arg(list, mode_t);                                                  \
		va_end(list);                                                                 \
		return fails(KIND_OPEN, "open", ENFILE) ? -1 : NEXT(name)(path, flags, mode); \
	}

OPEN(open)
OPEN(open64)

DIR *opendir(const char *path)
{
	return fails(KIND_OPEN, "opendir", ENFILE) ? NULL : NEXT(opendir)(path);
}

/* Not by dlsym(), which allocates. */
void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *old, size_t size) __asm__("__libc_realloc");

void *malloc(size_t size)
{
	return fails(KIND_ALLOCATION, "malloc", ENOMEM) ? NULL : real_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	return fails(KIND_ALLOCATION, "calloc", ENOMEM) ? NULL : real_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
	return fails(KIND_ALLOCATION, "realloc", ENOMEM) ? NULL : real_realloc(old, size);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
