/* Reading what /proc says of processes, off the event loop. */
#pragma once

#include "daemon/tracker/maps.h"
#include "daemon/tracker/self_mapping.h"

struct scanner;

enum finding_kind {
	FOUND_PROCESS,
	FOUND_CGROUP, /* only that */
	FOUND_MOVED,  /* only the text that it has moved, as `maps` */
	FOUND_ALL,    /* the scan has ended */
};

struct found_thread {
	int tid;
	char comm[64];
};

struct finding {
	enum finding_kind kind;
	int pid;
	int64_t read_ns; /* when reading began */
	GArray *threads; /* empty if the process is gone */
	GArray *maps;	 /* the executable ones */
	char *cgroup;
};

void finding_free(struct finding *finding);
DEFINE_AUTO(finding)

struct scanner *scanner_new(const struct perf_clock *clock, GError **error);
void scanner_free(struct scanner *scanner);

/* Read the processes in @pids, which it takes over, and with @everything all others too. */
void scanner_scan(struct scanner *scanner, GArray *pids, bool everything);
void scanner_read_cgroup(struct scanner *scanner, int pid);
void scanner_find_moved_text(struct scanner *scanner, int pid);

/* Readable while there are findings. */
int scanner_fd(const struct scanner *scanner);
/* Some of them, oldest first. */
GPtrArray *scanner_take(struct scanner *scanner);
