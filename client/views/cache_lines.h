/* `memory --by line`: the cache lines that threads fight over. */
#pragma once

#include "client/views/operation_view.h"

/* Returns the exit status. */
int show_cache_lines(struct view *view, unsigned lines);
