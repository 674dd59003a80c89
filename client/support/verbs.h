/* The verbs. Each parses its own arguments and returns the exit status. */
#pragma once

#include "common/cli/command.h"

int verb_status(struct command *command);
int verb_trigger(struct command *command);
int verb_pause(struct command *command);
int verb_resume(struct command *command);

int verb_doctor(struct command *command);
int verb_events(struct command *command);
int verb_characterize(struct command *command);

int verb_list(struct command *command);
int verb_show(struct command *command);
int verb_keep(struct command *command);
int verb_delete(struct command *command);
int verb_tail(struct command *command);
int verb_tree(struct command *command);
int verb_stack(struct command *command);
int verb_top(struct command *command);
int verb_latency(struct command *command);
int verb_memory(struct command *command);
int verb_branches(struct command *command);
int verb_export(struct command *command);
int verb_maps(struct command *command);
int verb_sql(struct command *command);

/* Become the worker, which runs the verb. Returns only on failure. */
int verb_in_worker(struct command *command);
/* The same with backtrail-push. */
int verb_push(struct command *command);
#define PUSH_SUMMARY "Send summaries of the sessions to a fleet's ClickHouse"
