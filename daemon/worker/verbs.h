/* The worker's verbs. Each parses its own arguments and returns the exit status. */
#pragma once

#include "common/command.h"
#include "common/session.h"

int verb_import(struct command *command);
int verb_decode(struct command *command);
int verb_decode_stage(struct command *command);
int verb_find_function(struct command *command);
int verb_open_bundle(struct command *command);
int verb_insns(struct command *command);
int verb_packets(struct command *command);
int verb_export(struct command *command);

/* As command_failed(), but an error with the code EINVAL is wrong usage. */
int worker_failed(const struct command *command, const GError *error);

/* Was @session imported from a branch list? */
bool has_counts_only(const struct session *session);
/* Fails if it was. */
bool check_has_trace(const struct session *session, GError **error);

/* What --stream is if it is not given. */
#define ALL_STREAMS INT64_MIN
/* Fails unless @stream is that, or a row of `streams`. */
bool check_stream(struct session *session, int64_t stream, GError **error);
