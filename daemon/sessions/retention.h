/* Keeps the store within its bounds. It blocks on the disk. */
#pragma once

#include "common/store/store.h"
#include "daemon/images/held_files.h"
#include "daemon/trigger/limit.h"

struct store_usage {
	uint64_t sessions, kept, bytes, max_bytes, free_bytes, keep_free_bytes;
	uint64_t removed;    /* sessions, in this pass */
	int64_t next_due_ns; /* how long until there may be more to remove; TIME_MAX if unknown */
	uint64_t bytes_by_age[BUDGET_HOURS]; /* of the sessions that rules caused, by the hour */
};

struct retention_request {
	int64_t max_age_ns;
	struct room_demand demand;
	struct held_files *held_files;
	/* The history may yet claim what an earlier daemon copied, so that stays if it fits. */
	bool starting;
	/* Called now and then in a pass that removes many sessions. */
	void (*progressed)(void *context, const struct store_usage *usage);
	void *context;
};

/* One pass, between room_begin_pass() and room_end_pass(). */
bool retention_enforce(const struct store *store, const struct retention_request *request,
		       struct store_usage *ret_usage, GError **error);

/* Record which rule caused session @id. */
bool retention_label(const struct store *store, int64_t id, const char *rule, GError **error);
