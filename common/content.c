#include "common/content.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <nettle/sha2.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define COPY_SIZE (256 * KIB)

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
 * Fails with ENOENT if the file was discarded first.
 */
static bool pin(int fd)
{
	struct flock shared = { .l_type = F_RDLCK };
	struct stat status;

	if (fd < 0 || TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &shared)) < 0 ||
	    fstat(fd, &status) < 0)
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
		if (draft->fd < 0 || errno != ENOENT)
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

/* Hash @from, and copy it to @to unless that is negative. */
static bool hash_file(int from, int to, uint64_t max_size, struct sha256_ctx *hash, GError **error)
{
	g_autofree uint8_t *buffer = g_malloc(COPY_SIZE);

	for (off_t at = 0;;) {
		ssize_t n = TEMP_FAILURE_RETRY(pread(from, buffer, COPY_SIZE, at));

		if (n <= 0)
			return n == 0 || fail_errno(error, "cannot read the file");
		at += n;
		if (!check_size((uint64_t)at, max_size, error))
			return false;
		if (to >= 0 && !write_all(to, buffer, (size_t)n))
			return fail_errno(error, "cannot copy the file");
		sha256_update(hash, (size_t)n, buffer);
	}
}

static bool holds_other_bytes(int fd, const char *name)
{
	g_autofree char *found = NULL;
	struct sha256_ctx hash;

	sha256_init(&hash);
	if (hash_file(fd, -1, UINT64_MAX, &hash, NULL))
		found = finish_name(&hash);
	return g_strcmp0(found, name) != 0;
}

/* A damaged file gives up its name, so that it spoils no more sessions than it has. */
static bool pin_existing(const char *directory, const char *name, int *ret_pin)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);

	*ret_pin = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (!pin(*ret_pin))
		close_fd(ret_pin);
	if (*ret_pin >= 0 && holds_other_bytes(*ret_pin, name)) {
		close_fd(ret_pin);
		if (unlink(path) == 0)
			errno = ENOENT;
	}
	return *ret_pin >= 0;
}

/* By link, not rename: a file that is there already may have links from sessions. */
static bool draft_publish(const struct draft *draft, const char *name, int *ret_pin, GError **error)
{
	g_autofree char *path = g_build_filename(draft->directory, name, NULL);

	while (!pin_existing(draft->directory, name, ret_pin)) {
		if (errno == ENOENT && fsync(draft->fd) == 0 && link(draft->path, path) == 0)
			return (*ret_pin = fcntl(draft->fd, F_DUPFD_CLOEXEC, 0)) >= 0 ||
			       fail_errno(error, "cannot keep %s", path);
		if (errno != EEXIST)
			return fail_errno(error, "cannot write %s", path);
	}
	return true;
}

char *content_add(const char *directory, const void *data, size_t size, int *ret_pin,
		  GError **error)
{
	AUTO_DRAFT draft = { .directory = directory, .fd = -1 };
	g_autofree char *name = content_name(data, size);

	if (pin_existing(directory, name, ret_pin))
		return g_steal_pointer(&name);
	if (!draft_open(&draft, error))
		return NULL;
	if (!write_all(draft.fd, data, size)) {
		set_error_errno(error, "cannot write in %s", directory);
		return NULL;
	}
	return draft_publish(&draft, name, ret_pin, error) ? g_steal_pointer(&name) : NULL;
}

char *content_add_fd(const char *directory, int fd, uint64_t max_size, int *ret_pin, GError **error)
{
	AUTO_DRAFT draft = { .directory = directory, .fd = -1 };
	g_autofree char *name = NULL;
	struct sha256_ctx hash;
	struct stat status;
	bool cloned;

	if (fstat(fd, &status) < 0) {
		set_error_errno(error, "cannot read the file");
		return NULL;
	}
	if (!check_size((uint64_t)status.st_size, max_size, error) || !draft_open(&draft, error))
		return NULL;
	cloned = ioctl(draft.fd, FICLONE, fd) == 0;
	sha256_init(&hash);
	if (!hash_file(cloned ? draft.fd : fd, cloned ? -1 : draft.fd, max_size, &hash, error))
		return NULL;
	name = finish_name(&hash);
	return draft_publish(&draft, name, ret_pin, error) ? g_steal_pointer(&name) : NULL;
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
