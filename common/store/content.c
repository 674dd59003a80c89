#include "common/store/content.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <nettle/sha2.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define COPY_SIZE (256 * KIB)
#define BLOCK (4 * KIB)
#define PIN_PATIENCE_MS 200

/* A file that has no content name yet. It is removed at the end of its scope. */
struct draft {
	const char *directory;
	char *path;
	int fd;
};

static void draft_clear(struct draft *draft)
{
	if (draft->fd >= 0)
		unlink(draft->path);
	close_fd(&draft->fd);
	g_free(draft->path);
}

#define AUTO_DRAFT __attribute__((cleanup(draft_clear))) struct draft

/* Pins are locks of this kind because only those who may write a file can shut them out.
 * Fails with ENOENT if the file was discarded first, and with EAGAIN if whoever is about to do that
 * has been suspended.
 */
static bool pin(int fd)
{
	struct flock shared = { .l_type = F_RDLCK };
	struct stat status;

	for (int waited_ms = 0; fd >= 0 && fcntl(fd, F_OFD_SETLK, &shared) < 0; waited_ms++) {
		if (errno != EAGAIN || waited_ms == PIN_PATIENCE_MS)
			return false;
		g_usleep(G_TIME_SPAN_MILLISECOND);
	}
	if (fd < 0 || fstat(fd, &status) < 0)
		return false;
	errno = ENOENT;
	return status.st_nlink;
}

static bool draft_open(struct draft *draft, GError **error)
{
	for (;;) {
		draft->path =
			g_build_filename(draft->directory, CONTENT_DRAFT_PREFIX "XXXXXX", NULL);
		draft->fd = mkostemp(draft->path, O_CLOEXEC);
		if (pin(draft->fd) && fchmod(draft->fd, 0644) == 0)
			return true;
		if (draft->fd < 0 || (errno != ENOENT && errno != EAGAIN))
			return fail_errno(error, "cannot create a file in %s", draft->directory);
		close_fd(&draft->fd);
		g_free(draft->path);
	}
}

static char *finish_name(struct sha256_ctx *hash)
{
	uint8_t digest[CONTENT_NAME_LENGTH / 2];

	sha256_digest(hash, sizeof(digest), digest);
	return text_hex(digest, sizeof(digest));
}

bool content_name_is_valid(const char *name)
{
	return strlen(name) == CONTENT_NAME_LENGTH &&
	       strspn(name, "0123456789abcdef") == CONTENT_NAME_LENGTH;
}

char *content_name(const void *data, size_t size)
{
	struct sha256_ctx hash;

	sha256_init(&hash);
	sha256_update(&hash, size, data);
	return finish_name(&hash);
}

static bool check_size(uint64_t size, uint64_t max_size, GError **error)
{
	if (size > max_size)
		set_error(error, EFBIG, "the file is larger than %" PRIu64 " bytes", max_size);
	return size <= max_size;
}

/* The length of the run of blocks at the start of @data that are all @zeros, or all not. */
static size_t run_length(const uint8_t *data, size_t size, bool zeros)
{
	static const uint8_t empty[BLOCK];
	size_t at = 0;

	while (at < size && (memcmp(data + at, empty, MIN(BLOCK, size - at)) == 0) == zeros)
		at += BLOCK;
	return MIN(at, size);
}

uint64_t content_space(const void *data, size_t size)
{
	uint64_t space = 0;

	for (size_t at = 0; at < size; at += BLOCK)
		space += run_length((const uint8_t *)data + at, MIN(BLOCK, size - at), false)
				 ? BLOCK
				 : 0;
	return space;
}

static bool append_with_holes(int fd, const uint8_t *data, size_t size)
{
	for (size_t at = 0; at < size;) {
		size_t filled = run_length(data + at, size - at, false);
		size_t hole = run_length(data + at + filled, size - at - filled, true);
		off_t end;

		if (!write_all(fd, data + at, filled))
			return false;
		at += filled + hole;
		end = lseek(fd, (off_t)hole, SEEK_CUR);
		if (end < 0 || (hole && at == size && ftruncate(fd, end) < 0))
			return false;
	}
	return true;
}

/* Another program may be filling the disk at the same time. */
static bool check_free(int fd, uint64_t keep_free, GError **error)
{
	struct statvfs disk;

	if (!keep_free || fstatvfs(fd, &disk) < 0 || disk.f_bavail * disk.f_frsize >= keep_free)
		return true;
	set_error(error, EDQUOT, "the disk fell below store.keep_free while it was copied");
	return false;
}

/* Name what @from holds, and copy it to @to unless that is negative. */
static char *read_through(int from, int to, struct content_limits limits, uint64_t *ret_space,
			  GError **error)
{
	g_autofree uint8_t *buffer = g_malloc(COPY_SIZE);
	struct sha256_ctx hash;
	uint64_t space = 0;
	ssize_t n;

	sha256_init(&hash);
	for (off_t at = 0; (n = TEMP_FAILURE_RETRY(pread(from, buffer, COPY_SIZE, at))) > 0;) {
		at += n;
		if (!check_size((uint64_t)at, limits.max_size, error) ||
		    (to >= 0 && !check_free(to, limits.keep_free, error)))
			return NULL;
		if (to >= 0 && !append_with_holes(to, buffer, (size_t)n)) {
			set_error_errno(error, "cannot copy the file");
			return NULL;
		}
		sha256_update(&hash, (size_t)n, buffer);
		space += content_space(buffer, (size_t)n);
	}
	if (n < 0) {
		set_error_errno(error, "cannot read the file");
		return NULL;
	}
	if (ret_space)
		*ret_space = space;
	return finish_name(&hash);
}

char *content_examine(int fd, uint64_t max_size, uint64_t *ret_space, GError **error)
{
	return read_through(fd, -1, (struct content_limits){ max_size, 0 }, ret_space, error);
}

static bool holds_other_bytes(int fd, const char *name)
{
	g_autofree char *found = content_examine(fd, UINT64_MAX, NULL, NULL);

	return g_strcmp0(found, name) != 0;
}

/* A damaged file gives up its name, so that it spoils no more sessions than it has. So does one
 * that a suspended process was about to discard.
 */
bool content_find(const char *directory, const char *name, int *ret_pin)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	AUTO_FD int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	bool pinned = pin(fd);

	if (!pinned && errno != EAGAIN)
		return false;
	if (pinned && !holds_other_bytes(fd, name)) {
		*ret_pin = g_steal_fd(&fd);
		return true;
	}
	if (unlink(path) == 0)
		errno = ENOENT;
	return false;
}

/* By link, not rename: a file that is there already may have links from sessions. */
static bool draft_publish(const struct draft *draft, const char *name, int *ret_pin, GError **error)
{
	g_autofree char *path = g_build_filename(draft->directory, name, NULL);

	while (!content_find(draft->directory, name, ret_pin)) {
		if (errno == ENOENT && fsync(draft->fd) == 0 && link(draft->path, path) == 0)
			return (*ret_pin = fcntl(draft->fd, F_DUPFD_CLOEXEC, 0)) >= 0 ||
			       fail_errno(error, "cannot keep %s", path);
		if (errno != EEXIST)
			return fail_errno(error, "cannot write %s", path);
	}
	return true;
}

bool content_write(const char *directory, const char *name, const void *data, size_t size,
		   int *ret_pin, GError **error)
{
	AUTO_DRAFT draft = { .directory = directory, .fd = -1 };

	if (!draft_open(&draft, error))
		return false;
	if (!append_with_holes(draft.fd, data, size))
		return fail_errno(error, "cannot write in %s", directory);
	return draft_publish(&draft, name, ret_pin, error);
}

char *content_add(const char *directory, const void *data, size_t size, int *ret_pin,
		  GError **error)
{
	g_autofree char *name = content_name(data, size);

	return content_find(directory, name, ret_pin) ||
			       content_write(directory, name, data, size, ret_pin, error)
		       ? g_steal_pointer(&name)
		       : NULL;
}

char *content_copy(const char *directory, int fd, struct content_limits limits, int *ret_pin,
		   GError **error)
{
	AUTO_DRAFT draft = { .directory = directory, .fd = -1 };
	g_autofree char *name = NULL;

	if (!draft_open(&draft, error))
		return NULL;
	name = ioctl(draft.fd, FICLONE, fd) == 0 ? read_through(draft.fd, -1, limits, NULL, error)
						 : read_through(fd, draft.fd, limits, NULL, error);
	return name && draft_publish(&draft, name, ret_pin, error) ? g_steal_pointer(&name) : NULL;
}

char *content_add_fd(const char *directory, int fd, int *ret_pin, GError **error)
{
	g_autofree char *name = content_examine(fd, UINT64_MAX, NULL, error);

	if (!name || content_find(directory, name, ret_pin))
		return g_steal_pointer(&name);
	return content_copy(directory, fd, (struct content_limits){ UINT64_MAX, 0 }, ret_pin,
			    error);
}

bool content_discard(const char *directory, const char *name, content_claim_fn *is_claimed,
		     void *context)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	bool is_draft = g_str_has_prefix(name, CONTENT_DRAFT_PREFIX);
	struct flock exclusive = { .l_type = F_WRLCK };
	struct stat status;
	AUTO_FD int fd = -1;

	if (!is_draft &&
	    (!content_name_is_valid(name) || lstat(path, &status) < 0 || status.st_nlink != 1))
		return false;
	fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 || fcntl(fd, F_OFD_SETLK, &exclusive) < 0 || fstat(fd, &status) < 0)
		return false;
	if (!is_draft && (status.st_nlink != 1 || (is_claimed && is_claimed(context, name))))
		return false;
	return unlink(path) == 0;
}
