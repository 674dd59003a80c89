#include "daemon/worker/formats/scratch.h"

#include <unistd.h>

#define COPY_SIZE (256 * KIB)

int scratch_open(GError **error)
{
	int fd = open_nameless(g_get_tmp_dir());

	if (fd < 0)
		set_error_errno(error, "cannot create a scratch file in %s", g_get_tmp_dir());
	return fd;
}

int scratch_copy(int fd, char **ret_path, GError **error)
{
	g_autofree uint8_t *buffer = g_malloc(COPY_SIZE);
	AUTO_FD int copy = scratch_open(error);

	while (copy >= 0) {
		ssize_t size = TEMP_FAILURE_RETRY(read(fd, buffer, COPY_SIZE));

		if (size == 0) {
			*ret_path = descriptor_path(copy);
			return g_steal_fd(&copy);
		}
		if (size < 0 || !write_all(copy, buffer, (size_t)size)) {
			set_error_errno(error, "cannot copy the input to %s", g_get_tmp_dir());
			break;
		}
	}
	return -1;
}

sqlite3 *scratch_database(const char *schema, GError **error)
{
	g_autoptr(sqlite3) db = NULL;

	if (sqlite3_open("", &db) != SQLITE_OK) {
		set_error(error, 0, "cannot make a temporary database: %s", sqlite3_errmsg(db));
		return NULL;
	}
	if (!sql_script(db, "PRAGMA journal_mode = OFF; BEGIN", error) ||
	    !sql_script(db, schema, error))
		return NULL;
	return g_steal_pointer(&db);
}

bool read_at(int fd, void *bytes, size_t size, uint64_t offset, GError **error)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = TEMP_FAILURE_RETRY(
			pread(fd, (uint8_t *)bytes + done, size - done, (off_t)(offset + done)));

		if (n < 0)
			return fail_errno(error, "cannot read");
		if (n == 0)
			return fail(error, "a file became shorter while it was read");
		done += (size_t)n;
	}
	return true;
}
