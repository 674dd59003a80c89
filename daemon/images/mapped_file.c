#include "daemon/images/mapped_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "daemon/runtime/proc.h"
#include "daemon/tracker/self_mapping.h"

static bool same_build_id(const struct sideband_file *a, const struct sideband_file *b)
{
	return a->build_id_size == b->build_id_size &&
	       memcmp(a->build_id, b->build_id, a->build_id_size) == 0;
}

/* How far what was opened has to agree with the record. */
enum proof {
	PROOF_RECORD, /* in all that perf tells */
	PROOF_DEVICE, /* /proc tells no generation, and may number a file as stat() does */
	PROOF_INODE,  /* on a stacked filesystem /proc's device may be neither of the two */
};

static bool matches(int fd, const struct sideband_file *file, enum proof proof)
{
	struct sideband_file seen;
	struct stat status;

	if (file->build_id_size && !(probe_file(fd, true, &seen) && same_build_id(&seen, file)))
		return false;
	if (!probe_file(fd, false, &seen))
		return false;
	if (seen.device == file->device && seen.inode == file->inode)
		return proof != PROOF_RECORD || seen.generation == file->generation;
	return proof != PROOF_RECORD && fstat(fd, &status) == 0 && status.st_ino == file->inode &&
	       (proof == PROOF_INODE || status.st_dev == file->device);
}

bool mapped_file_matches(int fd, const struct sideband_file *file)
{
	return matches(fd, file, PROOF_RECORD);
}

/* Closes @path_fd. */
static int open_matching(int path_fd, const struct sideband_file *file, enum proof proof)
{
	int fd = reopen_regular(path_fd);

	close_fd(&path_fd);
	if (fd >= 0 && !matches(fd, file, proof))
		close_fd(&fd);
	return fd;
}

/* For an entry of map_files, which is at least some file that the process has mapped. */
static int open_checked(int path_fd, const struct sideband_file *file,
			const struct sighting *sighting)
{
	return open_matching(path_fd, file, sighting->scanned ? PROOF_INODE : PROOF_RECORD);
}

/* The kernel's own files, such as /proc/kmsg, may act on being opened or read. */
static bool may_hold_code(int path_fd)
{
	struct statfs filesystem;
	struct stat status;

	return fstat(path_fd, &status) == 0 && status.st_size > 0 &&
	       fstatfs(path_fd, &filesystem) == 0 && filesystem.f_type != PROC_SUPER_MAGIC &&
	       filesystem.f_type != SYSFS_MAGIC;
}

static int open_range(const struct sideband_file *file, const struct sighting *sighting)
{
	char name[64];

	snprintf(name, sizeof(name), "map_files/%" PRIx64 "-%" PRIx64, sighting->start,
		 sighting->end);
	return open_checked(proc_open(sighting->tid, name, O_PATH), file, sighting);
}

/* The dynamic linker maps a library whole and then cuts the mapping up. */
static int open_part_of_range(const struct sideband_file *file, const struct sighting *sighting)
{
	int directory_fd = proc_open(sighting->tid, "map_files", O_RDONLY | O_DIRECTORY), fd = -1;
	DIR *directory = directory_fd < 0 ? NULL : fdopendir(directory_fd);
	const struct dirent *entry;

	if (!directory)
		return -1;
	while (fd < 0 && (entry = readdir(directory))) {
		char *dash;
		uint64_t start = strtoull(entry->d_name, &dash, 16);

		if (*dash == '-' && start < sighting->end &&
		    strtoull(dash + 1, NULL, 16) > sighting->start)
			fd = open_checked(openat(directory_fd, entry->d_name, O_PATH | O_CLOEXEC),
					  file, sighting);
	}
	closedir(directory);
	return fd;
}

/* A process chooses its paths, and in a filesystem of its own the inode numbers too. */
static int open_path(int pid, const struct sideband_file *file, const struct sighting *sighting)
{
	AUTO_FD int root = pid ? proc_open(pid, "root", O_PATH) : open("/", O_PATH | O_CLOEXEC);
	AUTO_FD int found = root < 0 || sighting->deleted ? -1 : open_in_root(root, file->path, 0);

	if (!may_hold_code(found))
		return -1;
	return open_matching(g_steal_fd(&found), file,
			     sighting->scanned ? PROOF_DEVICE : PROOF_RECORD);
}

int mapped_file_open(const struct sideband_file *file, const struct sighting *sighting)
{
	const int other_roots[] = { sighting->parent_pid ?: 1, 1, 0 };
	int fd = open_range(file, sighting);

	if (fd < 0)
		fd = open_path(sighting->tid, file, sighting);
	if (fd < 0)
		fd = open_part_of_range(file, sighting);
	for (size_t i = 0; fd < 0 && i < G_N_ELEMENTS(other_roots); i++)
		fd = open_path(other_roots[i], file, sighting);
	return fd;
}
