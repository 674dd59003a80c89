/* An account in words, as a table and in JSON. */
#pragma once

#include "client/views/account.h"

/* "1.3 s sampled in keysCommand; the last 6 ms exact, in dictNext < keysCommand" */
char *account_describe(const struct account *account);
void account_print(const struct account *account);
void account_to_json(json_object *parts, const struct account *account);

/* "server (tid 12)", or "tid 12" if no source saw it. */
char *tid_describe(struct session *session, int tid, int64_t ns);
