#include "common/worker_path.h"

#include <unistd.h>

#include "common/util.h"

#define WORKER "backtrail-worker"

char *worker_path(void)
{
	g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);

	if (program) {
		g_autofree char *directory = g_path_get_dirname(program);
		g_autofree char *beside = g_build_filename(directory, WORKER, NULL);

		if (access(beside, X_OK) == 0)
			return g_steal_pointer(&beside);
	}
	return g_strdup(PKGLIBEXECDIR "/" WORKER);
}
