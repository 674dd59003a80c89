/* Rows of untrusted text in aligned columns, on standard output. Long tables go out a batch at a
 * time, so memory stays bounded.
 */
#pragma once

#include "common/cli/terminal.h"

struct table;

enum alignment { ALIGN_LEFT, ALIGN_RIGHT };

struct table *table_new(void);
/* Prints what is left. A table without rows prints nothing. */
void table_free(struct table *table);
DEFINE_AUTO(table)

void table_column(struct table *table, const char *heading, enum alignment alignment);
/* Several columns, separated by '|'. A heading that starts with '>' is aligned to the right. */
struct table *table_with_columns(const char *headings);

/* Cells are filled from left to right. */
void table_row(struct table *table, enum style style);
void table_cell(struct table *table, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* NULL is "-", as is a negative id. */
void table_text(struct table *table, const char *text);
void table_id(struct table *table, int64_t id);
