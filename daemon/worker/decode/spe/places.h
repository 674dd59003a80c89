/* Naming what an operation's addresses stand for: its instruction, and the variable or mapping that
 * holds its data. Each is a row of ID.db, added when it is first met.
 */
#pragma once

#include "common/store/operation.h"
#include "daemon/worker/decode/writer.h"

struct places;

struct places *places_new(struct session_writer *writer);
void places_free(struct places *places);
DEFINE_AUTO(places)

/* Set the site and the object of @operation, which @thread ran at @pc at some time within
 * [@from_ns, @until_ns], on the clock of ID.raw.
 */
bool places_name(struct places *places, struct operation *operation,
		 const struct thread_row *thread, uint64_t pc, int64_t from_ns, int64_t until_ns,
		 GError **error);
