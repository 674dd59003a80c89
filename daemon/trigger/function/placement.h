/* The versions of a rule's file that have its probes. The probe thread takes those out when a
 * version is about to be written, and for a while when they cost too much.
 *
 * The setup thread calls these, but for placement_status().
 */
#pragma once

#include <sys/stat.h>

#include "common/cli/function_reply.h"
#include "daemon/trigger/gate.h"

/* @recheck is set when a version has been given up to a writer. */
struct placement *placement_new(struct rule *rule, struct timer *recheck, GError **error);
void placement_free(struct placement *placement);

/* Begin a version, in place of any other on the same file, before @image is searched. The error's
 * code is EAGAIN if it is open for writing. If it cannot be guarded, @remarks gets the reason.
 */
bool placement_hold(struct placement *placement, int image, const struct stat *file,
		    GPtrArray *remarks, GError **error);
/* Probe it. Fails with EAGAIN if a writer has come meanwhile. */
bool placement_arm(struct placement *placement, const struct stat *file,
		   const struct function_reply *reply, GError **error);
void placement_drop(struct placement *placement, const struct stat *file);
bool placement_has(struct placement *placement, const struct stat *file);

/* Cover the CPUs that have come online. */
bool placement_cover(struct placement *placement, GError **error);

/* On the freeze thread. */
void placement_status(const struct placement *placement, const char *said, struct sheet row);

static inline bool same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}
