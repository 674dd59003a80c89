/* Keeps the store within its bounds. It blocks on the disk. */
#pragma once

#include "common/content.h"
#include "daemon/config/config.h"
#include "daemon/trigger/limit.h"

struct retention_request {
	struct store_config bounds;
	uint64_t reserve; /* make room for this many more bytes */
	/* The bytes of a session that was just added. So many are freed even if that does not
	 * restore the free space.
	 */
	uint64_t grown;
	/* Must this file of the pool stay, although no session has it? */
	content_claim_fn *image_is_needed;
	void *context;
};

struct store_usage {
	uint64_t sessions, kept, bytes, max_bytes, free_bytes, keep_free_bytes;
	uint64_t removed;    /* sessions, in this pass */
	int64_t next_due_ns; /* how long until there may be more to remove; TIME_MAX if unknown */
	uint64_t bytes_by_age[BUDGET_HOURS]; /* of the sessions that rules caused, by the hour */
};

bool retention_enforce(const struct store *store, const struct retention_request *request,
		       struct store_usage *ret_usage, GError **error);

/* Record which rule caused session @id. */
bool retention_label(const struct store *store, int64_t id, const char *rule, GError **error);

/* The space that a file takes, or 0 if it is absent. */
uint64_t file_space(const char *path);
