/* Read leases, by which whoever opens a file for writing waits until we have let go of it.
 *
 * The kernel keeps a copy of each probed instruction, and plants it in any process that maps the
 * same inode, whatever the file has come to hold. No notice after the write can be soon enough.
 */
#pragma once

#include "daemon/runtime/thread.h"

struct lease;

/* Hear of breaks on @thread, which is then the only one that may take and free leases. */
bool leases_listen(struct thread *thread, GError **error);
/* When that thread has ended. */
void leases_close(void);

/* A descriptor of its own for a lease on @file, or -1. It may wait for the filesystem. */
int lease_open(int file, GError **error);

/* Takes over @fd. @broken must free the lease, and soon. The error's code is EAGAIN if the file is
 * open for writing.
 */
struct lease *lease_take(int fd, job_fn *broken, void *context, GError **error);
void lease_free(struct lease *lease);
