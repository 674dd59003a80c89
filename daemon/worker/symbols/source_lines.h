/* The DWARF behind symbols_source(), which is opened at the first question. */
#pragma once

struct source_index;

void source_index_free(struct source_index *index);
