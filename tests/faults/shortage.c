/* Preloaded into the daemon, to deny it what a capture needs while a file in $SHORTAGES exists:
 *
 *   memory       the snapshot's memory cannot be had
 *   slow-memory  it comes only when the file is gone; the file `waiting` says that it was asked for
 *   rings        no ring that overwrites itself can be mapped
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define POLL_US 10000

static int directory = -1;

__attribute__((constructor)) static void attach(void)
{
	const char *path = getenv("SHORTAGES");

	if (path)
		directory = open(path, O_PATH | O_CLOEXEC);
}

static bool exists(const char *name)
{
	return faccessat(directory, name, F_OK, 0) == 0;
}

static bool is_denied(int protection, int flags)
{
	if (!(flags & MAP_POPULATE))
		return protection == PROT_READ && flags == MAP_SHARED && exists("rings");
	while (exists("slow-memory")) {
		mknodat(directory, "waiting", S_IFREG | 0644, 0);
		usleep(POLL_US);
	}
	return exists("memory");
}

/* The C library's declarations give the parameters reserved names. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
#define MMAP(name)                                                                                 \
	void *name(void *at, size_t size, int protection, int flags, int fd, off_t offset)         \
	{                                                                                          \
		if (!is_denied(protection, flags))                                                 \
			return (void *)syscall(SYS_mmap, at, size, protection, flags, fd, offset); \
		errno = ENOMEM;                                                                    \
		return MAP_FAILED;                                                                 \
	}

MMAP(mmap)
MMAP(mmap64)
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
