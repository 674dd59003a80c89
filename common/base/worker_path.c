#include "common/base/worker_path.h"

#include <unistd.h>

#include "common/base/util.h"

static char *program_path(const char *name, const char *installed_in)
{
	g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);

	if (program) {
		g_autofree char *directory = g_path_get_dirname(program);
		g_autofree char *beside = g_build_filename(directory, name, NULL);

		if (access(beside, X_OK) == 0)
			return g_steal_pointer(&beside);
	}
	return g_build_filename(installed_in, name, NULL);
}

char *worker_path(void)
{
	return program_path("backtrail-worker", PKGLIBEXECDIR);
}

char *daemon_path(void)
{
	return program_path("backtraild", SBINDIR);
}

char *fetcher_path(void)
{
	return program_path("backtrail-fetch", PKGLIBEXECDIR);
}

char *push_path(void)
{
	return program_path("backtrail-push", PKGLIBEXECDIR);
}
