/* Takes one process's packets out of a stream, and encodes them as if the unit had been on only
 * while that process ran. A packet is the process's if the decoder would give it to that process.
 */
#pragma once

#include "daemon/worker/export/excerpt/excerpt.h"

struct trace_filter;

struct trace_filter *trace_filter_new(const struct excerpt *excerpt);
void trace_filter_free(struct trace_filter *filter);
DEFINE_AUTO(trace_filter)

/* Append to @bytes what is kept of @piece. Give it each piece that continues in another just before
 * that one.
 */
bool trace_filter_take(struct trace_filter *filter, const struct piece *piece, GByteArray *bytes,
		       GError **error);
