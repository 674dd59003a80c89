#include "client/support/table.h"

#include <libsmartcols.h>
#include <string.h>

#define BATCH_ROWS 4096

struct table {
	struct libscols_table *columns;
	struct libscols_line *row;
	size_t next_cell;
	bool has_printed;
};

struct table *table_new(void)
{
	struct table *table = g_new0(struct table, 1);

	table->columns = scols_new_table();
	g_assert(table->columns);
	scols_table_set_termforce(table->columns, SCOLS_TERMFORCE_NEVER);
	scols_table_enable_noencoding(table->columns, true);
	scols_table_enable_colors(table->columns, *terminal_style(STYLE_BOLD) != '\0');
	scols_table_set_column_separator(table->columns, "  ");
	return table;
}

/* The library neither colours a heading nor leaves out the padding at the end of a line. */
static void flush(struct table *table)
{
	g_autofree char *text = NULL;

	if (scols_table_is_empty(table->columns) ||
	    scols_print_table_to_string(table->columns, &text) < 0)
		return;
	for (char *rest = text, *line; (line = strsep(&rest, "\n")); table->has_printed = true) {
		if (table->has_printed)
			puts(g_strchomp(line));
		else
			printf("%s%s%s\n", terminal_style(STYLE_DIM), g_strchomp(line),
			       terminal_style(STYLE_PLAIN));
	}
	scols_table_remove_lines(table->columns);
	scols_table_enable_noheadings(table->columns, true);
}

void table_free(struct table *table)
{
	if (!table)
		return;
	flush(table);
	scols_unref_table(table->columns);
	g_free(table);
}

void table_column(struct table *table, const char *heading, enum alignment alignment)
{
	g_autofree char *safe = text_escape(heading);

	scols_table_new_column(table->columns, safe, 0,
			       alignment == ALIGN_RIGHT ? SCOLS_FL_RIGHT : 0);
}

struct table *table_with_columns(const char *headings)
{
	g_auto(GStrv) names = g_strsplit(headings, "|", 0);
	struct table *table = table_new();

	for (char **name = names; *name; name++)
		table_column(table, *name + (**name == '>'),
			     **name == '>' ? ALIGN_RIGHT : ALIGN_LEFT);
	return table;
}

void table_row(struct table *table, enum style style)
{
	if (scols_table_get_nlines(table->columns) >= BATCH_ROWS)
		flush(table);
	table->row = scols_table_new_line(table->columns, NULL);
	table->next_cell = 0;
	if (style)
		scols_line_set_color(table->row, terminal_style(style));
}

void table_text(struct table *table, const char *text)
{
	g_autofree char *safe = text_escape(text ?: "-");

	scols_line_set_data(table->row, table->next_cell++, safe);
}

void table_cell(struct table *table, const char *format, ...)
{
	g_autofree char *text = NULL;
	va_list list;

	va_start(list, format);
	text = g_strdup_vprintf(format, list);
	va_end(list);
	table_text(table, text);
}

void table_id(struct table *table, int64_t id)
{
	if (id < 0)
		table_text(table, NULL);
	else
		table_cell(table, "%" PRId64, id);
}
