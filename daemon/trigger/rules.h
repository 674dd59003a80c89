/* The rules that are in force. Everything here runs on the setup thread. */
#pragma once

#include "daemon/trigger/gate.h"

struct rules;

struct rules *rules_new(struct gate *gate, struct thread *setup, const char *application_socket);
void rules_free(struct rules *rules);

/* Replace the configured rules. One that is unchanged stays armed throughout; one that keeps its
 * name keeps its counts, and what it has used of its limit. A rule that this machine cannot serve
 * is kept with the reason, and tried again next time.
 */
void rules_configure(struct rules *rules, struct config *config);

/* Open the perf events of every rule again, since a CPU has come online. */
void rules_cover_new_cpus(struct rules *rules);

/* Arm the rule in @text until it has fired once, for @ticket. Gives a remark on it, or NULL. */
bool rules_arm(struct rules *rules, const char *text, const char *reason, uint64_t ticket,
	       char **ret_note, GError **error);
void rules_disarm(struct rules *rules, uint64_t ticket);
