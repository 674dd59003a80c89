/* What is said of a session to those who did not ask: in the journal, and by `watch`. */
#pragma once

#include "common/base/util.h"

enum fact { FACT_PID, FACT_PROCESS, FACT_UNIT, FACT_SIGNAL, FACT_FRAME, N_FACTS };

/* Untrusted text; NULL if unknown. */
struct facts {
	char *values[N_FACTS];
};

#define AUTO_FACTS __attribute__((cleanup(facts_clear)))
void facts_clear(struct facts *facts);

/* Its field in the journal, and its variable in a command's environment. */
const char *fact_name(enum fact fact);
/* @value as it goes there: safe on one line, and cut short if it is very long. */
char *fact_text(const char *value);

/* The worker's side: a line for each that is known. */
void facts_reply(const struct facts *facts, FILE *out);
/* The daemon's side: NAME=VALUE for each fact in @reply. Other lines are ignored. */
GStrv facts_from_reply(const char *reply);
