#pragma once

/* The backtrail-worker beside the running program, as in a build tree, else the installed one. */
char *worker_path(void);
/* The same for backtraild and backtrail-push. */
char *daemon_path(void);
char *fetcher_path(void);
char *push_path(void);
