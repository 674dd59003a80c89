/* The worker's verbs. Each parses its own arguments and returns the exit status. */
#pragma once

#include "common/cli/command.h"
#include "daemon/worker/replay/checks.h"

int verb_import(struct command *command);
int verb_decode(struct command *command);
int verb_decode_stage(struct command *command);
int verb_find_function(struct command *command);
int verb_open_bundle(struct command *command);
int verb_insns(struct command *command);
int verb_packets(struct command *command);
int verb_gdb(struct command *command);
int verb_gdb_server(struct command *command);
int verb_survey(struct command *command);
int verb_export_trace(struct command *command);

/* As command_failed(), but an error with the code EINVAL is wrong usage. */
int worker_failed(const struct command *command, const GError *error);
