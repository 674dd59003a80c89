/* Asking one debuginfod server for one debug file. */
#pragma once

#include "common/base/util.h"

struct download {
	const char *server, *build_id;
	int fd; /* to which it is written */
	uint64_t room;
	int64_t deadline_us; /* of g_get_monotonic_time() */
};

/* The error's code is EHOSTUNREACH if the server gave no answer at all. */
bool download_run(struct download download, GError **error);
