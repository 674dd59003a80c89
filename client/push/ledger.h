/* Which sessions of one store one destination has confirmed.
 *
 * It only saves work: the database tells a repeated session by its key. So nothing here is locked
 * or synced, and a line that is lost or torn costs one more send. The file is a heading and then
 * lines of "ID MTIME SIZE INODE VERSION", of which the last for an id counts.
 */
#pragma once

#include <sys/stat.h>

#include "common/store/store.h"

/* One decoding of a session, told from another by the status of its ID.db. */
struct ledger_entry {
	int64_t id;
	uint64_t mtime_ns, size, inode;
	uint64_t version; /* higher than that of any decoding sent before, whatever the clock did */
};

struct ledger;

/* What cannot be read counts as not sent. */
struct ledger *ledger_open(const char *directory, const struct store *store,
			   const char *destination);
void ledger_free(struct ledger *ledger);
DEFINE_AUTO(ledger)

/* Describe the decoding whose file has @status. Returns whether it was confirmed. */
bool ledger_look_up(const struct ledger *ledger, int64_t id, const struct stat *status,
		    struct ledger_entry *ret_entry);

/* Note struct ledger_entry as confirmed. The first time, sessions that are not among the int64_t
 * @ids are forgotten.
 */
bool ledger_add(struct ledger *ledger, const GArray *entries, const GArray *ids, GError **error);
