/* One pass over a store, oldest session first, that sends in batches what is not yet confirmed. */
#pragma once

#include "client/push/destination.h"
#include "client/push/ledger.h"

struct push_plan {
	const struct store *store;
	struct destination *destination;
	struct ledger *ledger;
	unsigned batch_sessions;
	size_t batch_size; /* a summary that is larger goes alone */
	bool again;	   /* send what was confirmed, too */
	FILE *dry_run;	   /* if set, summaries are printed here instead */
};

/* Each session that still exists counts in one of the first five. */
struct push_result {
	uint64_t pushed, already_pushed, not_decoded, unreadable;
	uint64_t left; /* to send, after a batch failed */
	uint64_t batches, bytes;
};

/* Stops sending at the first batch that fails. @ret_result is set even then. */
bool push_run(const struct push_plan *plan, struct push_result *ret_result, GError **error);
