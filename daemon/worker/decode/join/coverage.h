/* When each CPU was not traced, and whether a thread can have run then. */
#pragma once

#include "daemon/worker/decode/raw_input.h"

struct coverage;

/* Starts with the time before each stream, and with the CPUs that have none. */
struct coverage *coverage_new(const struct raw_input *source);
void coverage_free(struct coverage *coverage);

/* The stream lost trace in [@from, @until]. Spans are added roughly in the order of their starts.
 */
void coverage_add_loss(struct coverage *coverage, const struct stream *stream, int64_t from,
		       int64_t until, enum gap_reason reason);
/* The join has passed the end of @piece, whose last time was @last_ns. */
void coverage_pass_piece(struct coverage *coverage, const struct piece *piece, int64_t last_ns,
			 bool ends_in_kernel);

/* Why thread @tid may have run unseen in (@from, @until), or GAP_NONE. */
enum gap_reason coverage_check(const struct coverage *coverage, int tid, int64_t from,
			       int64_t until);

/* Did @tid run on a CPU whose trace was paused, after @from and before the end? */
bool coverage_ran_in_pause(const struct coverage *coverage, int tid, int64_t from);

/* The time up to which every CPU was traced, or NO_TIME. */
int64_t coverage_end(const struct coverage *coverage);

/* Was its CPU off only between two runs of its own, for a snapshot? Then an idle time, or one in
 * which only threads outside the scope ran, is no part of the loss.
 */
bool piece_follows_clean_stop(const struct piece *piece);
/* When the trace of @piece, which is not continued, begins; TIME_MAX if that is unknown. */
int64_t piece_covered_from(const struct piece *piece);
