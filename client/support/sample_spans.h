/* Samples in the shape of calls, for the views that walk.
 *
 * A span is a frame that successive samples of a thread share, each standing for one period. It may
 * be many calls or part of one, so no view may count spans as calls. In its struct call,
 * `instructions` is the number of samples.
 */
#pragma once

#include "client/support/walk.h"

void walk_spans(const struct walk *walk);
