#include "daemon/images/loan.h"

#include <string.h>

#include "daemon/images/image.h"
#include "daemon/runtime/guarded_call.h"

struct loan {
	struct sideband_file file; /* owns its path */
	struct sighting sighting;
	struct file_stamp stamp;

	/* What a guarded call found, in a copy of its own. */
	int fd;
	bool is_public;
};

static struct loan *loan_copy(struct loan loan)
{
	loan.file.path = g_strdup(loan.file.path);
	loan.fd = -1;
	return g_memdup2(&loan, sizeof(loan));
}

struct loan *loan_new(const struct tracked_image *image, const struct sighting *sighting)
{
	return loan_copy((struct loan){ image->file, *sighting, .stamp = image->stamp });
}

void loan_free(struct loan *loan)
{
	if (!loan)
		return;
	close_fd(&loan->fd);
	g_free((char *)loan->file.path);
	g_free(loan);
}

static struct loan *try(const struct loan *loan, void (*run)(void *))
{
	struct loan *copy = loan_copy(*loan);

	return guarded_call_run((struct guarded_call){ run, (GDestroyNotify)loan_free, copy,
						       .subject = loan->file.path })
		       ? copy
		       : NULL;
}

static void check_path(void *context)
{
	struct loan *loan = context;
	g_autofree char *path = g_strdup(loan->file.path);
	struct stat status;

	loan->is_public = lstat(path, &status) == 0 && file_has_stamp(&status, &loan->stamp) &&
			  status.st_mode & S_IROTH;
	for (char *slash; loan->is_public && (slash = strrchr(path, '/')) > path;) {
		*slash = '\0';
		loan->is_public = lstat(path, &status) == 0 && status.st_mode & S_IXOTH;
	}
}

bool loan_is_needless(const struct loan *loan)
{
	struct loan *tried = try(loan, check_path);
	bool is_public = tried && tried->is_public;

	loan_free(tried);
	return is_public;
}

static void open_file(void *context)
{
	struct loan *loan = context;
	struct stat status;

	loan->fd = mapped_file_open(&loan->file, &loan->sighting);
	if (loan->fd >= 0 &&
	    (fstat(loan->fd, &status) < 0 || !file_has_stamp(&status, &loan->stamp)))
		close_fd(&loan->fd);
}

int loan_open(const struct loan *loan)
{
	struct loan *tried = loan ? try(loan, open_file) : NULL;
	int fd = tried ? g_steal_fd(&tried->fd) : -1;

	loan_free(tried);
	return fd;
}
