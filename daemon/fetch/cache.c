#include "daemon/fetch/cache.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "common/cli/fetch_request.h"

#define FAILURE_SUFFIX ".absent"
#define RETRY_AFTER_S 600
#define MAX_FILE_SIZE ((uint64_t)1024 * MIB)
/* Before a new file is added. */
#define MAX_CACHE_SIZE ((uint64_t)1024 * MIB)
#define KEPT_FREE ((uint64_t)4096 * MIB)
#define KEPT_FREE_PERCENT 15

struct cached_file {
	const char *name;
	uint64_t size;
	time_t used;
};

static bool is_recent(const struct stat *status)
{
	return ABS(time(NULL) - status->st_mtime) < RETRY_AFTER_S;
}

static bool was_written_lately(const char *build_id, const char *suffix)
{
	g_autofree char *name = g_strconcat(build_id, suffix, NULL);
	struct stat status;

	return stat(name, &status) == 0 && is_recent(&status);
}

/* A file that is here and is still asked for was of no use. */
bool cache_was_tried(const char *build_id)
{
	return was_written_lately(build_id, FAILURE_SUFFIX) ||
	       was_written_lately(build_id, DEBUG_CACHE_SUFFIX);
}

void cache_note_failure(const char *build_id)
{
	g_autofree char *name = g_strconcat(build_id, FAILURE_SUFFIX, NULL);
	AUTO_FD int fd = open(name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	futimens(fd, NULL);
}

static bool is_named(const char *name, const char *suffix)
{
	g_autofree char *build_id = g_strndup(name, strcspn(name, "."));

	return build_id_is_valid(build_id) && strcmp(name + strlen(build_id), suffix) == 0;
}

static int compare_latest_used_first(const void *a, const void *b)
{
	return COMPARE(((const struct cached_file *)b)->used,
		       ((const struct cached_file *)a)->used);
}

static void remove_old_files(void)
{
	g_autoptr(GPtrArray) names = directory_names(".", NULL);
	g_autoptr(GArray) files = g_array_new(false, false, sizeof(struct cached_file));
	struct stat status;
	uint64_t total = 0;

	for (unsigned i = 0; names && i < names->len; i++) {
		const char *name = names->pdata[i];

		if (lstat(name, &status) < 0)
			continue;
		if (is_named(name, FAILURE_SUFFIX) && !is_recent(&status))
			unlink(name);
		else if (is_named(name, DEBUG_CACHE_SUFFIX))
			g_array_append_vals(
				files,
				&(struct cached_file){ name, (uint64_t)status.st_size,
						       MAX(status.st_atime, status.st_mtime) },
				1);
	}
	g_array_sort(files, compare_latest_used_first);
	for (unsigned i = 0; i < files->len; i++) {
		const struct cached_file *file = &g_array_index(files, struct cached_file, i);

		total += file->size;
		if (total > MAX_CACHE_SIZE)
			unlink(file->name);
	}
}

uint64_t cache_make_room(void)
{
	uint64_t available, kept;
	struct statvfs disk;

	remove_old_files();
	if (statvfs(".", &disk) < 0)
		return 0;
	available = disk.f_bavail * disk.f_frsize;
	kept = MIN(disk.f_blocks * disk.f_frsize / 100 * KEPT_FREE_PERCENT, KEPT_FREE);
	return MIN(available - MIN(available, kept), MAX_FILE_SIZE);
}

int cache_open_draft(GError **error)
{
	const int fd = open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	if (fd < 0)
		set_error_errno(error, "cannot write to the cache");
	return fd;
}

/* The worker checks the build id, in its sandbox. */
bool cache_publish(int draft, const char *build_id, GError **error)
{
	g_autofree char *name = g_strconcat(build_id, DEBUG_CACHE_SUFFIX, NULL);
	g_autofree char *path = descriptor_path(draft);
	char magic[SELFMAG];

	if (pread(draft, magic, SELFMAG, 0) != SELFMAG || memcmp(magic, ELFMAG, SELFMAG) != 0)
		return fail(error, "what the server sent is no ELF file");
	unlink(name);
	return (fchmod(draft, 0644) == 0 && fdatasync(draft) == 0 &&
		linkat(AT_FDCWD, path, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0) ||
	       fail_errno(error, "cannot write to the cache");
}
