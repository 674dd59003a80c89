/* Whether a session can be replayed. */
#pragma once

#include "common/session/filter.h"

/* Was @session imported from a branch list? */
bool has_counts_only(const struct session *session);
/* Fails if it was. */
bool check_has_trace(const struct session *session, GError **error);

/* What --stream is if it is not given. */
#define ALL_STREAMS INT64_MIN
/* Fails unless @stream is that, or a row of `streams`. */
bool check_stream(struct session *session, int64_t stream, GError **error);
/* As filter_threads(), by default one, in a session that must have trace. */
GPtrArray *choose_traced_threads(struct session *session, struct filter *filter, GError **error);
bool check_has_spe(const struct session *session, GError **error);
/* By --source, which may be NULL; else SPE only if there is no trace. */
bool choose_spe(const struct session *session, const char *source, bool *ret_is_spe,
		GError **error);
