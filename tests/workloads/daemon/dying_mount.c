/* Usage: dying_mount DIRECTORY MOUNTPOINT
 *
 * Serves the files of DIRECTORY through FUSE, and prints a line when it is ready. After SIGUSR1 it
 * prints another, takes requests and answers none, so that not even SIGKILL ends a wait for it.
 * The mount is gone with this process's mount namespace.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define BUFFER_SIZE (1 << 20)

static volatile sig_atomic_t dead;
static int device, directory;

static void die(int number)
{
	dead = number;
	write(STDOUT_FILENO, "dead\n", 5);
}

static void reply(const struct fuse_in_header *request, int error, const void *body, size_t size)
{
	struct fuse_out_header header = { (uint32_t)(sizeof(header) + size), -error,
					  request->unique };

	writev(device, (struct iovec[]){ { &header, sizeof(header) }, { (void *)body, size } }, 2);
}

/* A file's node id is a descriptor of it. */
static int file_of(uint64_t node)
{
	return node == FUSE_ROOT_ID ? directory : (int)node;
}

static struct fuse_attr describe(uint64_t node)
{
	struct stat status;

	fstat(file_of(node), &status);
	return (struct fuse_attr){ status.st_ino, (uint64_t)status.st_size, .mode = status.st_mode,
				   .nlink = 1 };
}

static void look_up(const struct fuse_in_header *request, const char *name)
{
	int fd = openat(directory, name, O_RDONLY);
	struct fuse_entry_out entry = { (uint64_t)fd, .entry_valid = 3600 };

	if (fd >= 0)
		entry.attr = describe(entry.nodeid);
	reply(request, fd < 0 ? ENOENT : 0, &entry, fd < 0 ? 0 : sizeof(entry));
}

static void answer(const struct fuse_in_header *request)
{
	static char bytes[BUFFER_SIZE];
	const struct fuse_read_in *wanted = (const void *)(request + 1);

	switch (request->opcode) {
	case FUSE_INIT:
		reply(request, 0,
		      &(struct fuse_init_out){ FUSE_KERNEL_VERSION, 31, .max_write = 4096 },
		      sizeof(struct fuse_init_out));
		break;
	case FUSE_LOOKUP:
		look_up(request, (const char *)(request + 1));
		break;
	case FUSE_GETATTR:
		reply(request, 0, &(struct fuse_attr_out){ .attr = describe(request->nodeid) },
		      sizeof(struct fuse_attr_out));
		break;
	case FUSE_OPEN:
		reply(request, 0, &(struct fuse_open_out){ 0 }, sizeof(struct fuse_open_out));
		break;
	case FUSE_READ:
		reply(request, 0, bytes,
		      (size_t)pread(file_of(request->nodeid), bytes, wanted->size,
				    (off_t)wanted->offset));
		break;
	case FUSE_ACCESS:
	case FUSE_FLUSH:
	case FUSE_RELEASE:
		reply(request, 0, NULL, 0);
		break;
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
		break;
	default:
		reply(request, ENOSYS, NULL, 0);
	}
}

int main(int argc, char **argv)
{
	static _Alignas(struct fuse_in_header) char request[BUFFER_SIZE];
	char options[96];

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	device = open("/dev/fuse", O_RDWR);
	directory = argc == 3 ? open(argv[1], O_RDONLY) : -1;
	snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other",
		 device);
	if (device < 0 || directory < 0 || mount("dying", argv[2], "fuse", 0, options) < 0)
		err(1, "cannot mount");
	signal(SIGUSR1, die);
	write(STDOUT_FILENO, "ready\n", 6);
	while (read(device, request, sizeof(request)) > 0 || errno == ENOENT)
		if (!dead)
			answer((const void *)request);
	return 0;
}
