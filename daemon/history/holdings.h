/* The files in the store's pool that history needs, and their quota. Safe from any thread; all but
 * the figures and the quota may wait for the disk.
 */
#pragma once

#include "common/store.h"

struct holdings;

struct holdings *holdings_new(const struct store *store);
/* Leaves the files: a daemon that starts again finds them there. */
void holdings_free(struct holdings *holdings);

void holdings_set_quota(struct holdings *holdings, uint64_t quota);
uint64_t holdings_size(const struct holdings *holdings);

/* Put bytes, or a file of @size bytes, in the pool and hold them. Return their name. Fails with
 * code EDQUOT if that could exceed the quota.
 */
char *holdings_add(struct holdings *holdings, const void *data, size_t size, GError **error);
char *holdings_add_fd(struct holdings *holdings, int fd, uint64_t size, GError **error);
/* The same beside the quota, for the kernel's code: every session needs that. */
char *holdings_add_essential(struct holdings *holdings, const void *data, size_t size,
			     GError **error);

/* The last release removes the file, unless a session links to it. */
void holdings_release(struct holdings *holdings, const char *name);
bool holdings_contain(struct holdings *holdings, const char *name);
