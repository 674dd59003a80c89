/* What the verbs that decode have in common: their options, publishing, and the report. */
#pragma once

#include "common/cli/command.h"
#include "daemon/worker/decode/decode.h"

struct decoding {
	struct decode_options options;
	char *symfs, *engine, *debug_cache;
	gboolean is_early; /* for decode-stage */
};

void decoding_clear(struct decoding *decoding);
#define AUTO_DECODING __attribute__((cleanup(decoding_clear)))

/* As command_parse(), for a verb with @arguments arguments and --symfs, --engine and --threads. */
bool decoding_parse(struct decoding *decoding, struct command *command, int arguments);

/* Decode @stage and publish the result, or record the failure in the store. */
bool decoding_run(struct decoding *decoding, const struct stage *stage, GError **error);

/* Warn of what the decoded session lacks. With @json, also print an object that describes it. */
void decoding_report(const struct store *store, int64_t id, bool json);
