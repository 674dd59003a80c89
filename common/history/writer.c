#include "common/history/writer.h"

#include "common/base/sql_row.h"
#include "common/store/raw.h"

struct history_writer {
	sqlite3 *raw;
	struct sql_table images, changes, switches;
};

struct history_writer *history_writer_new(sqlite3 *raw)
{
	struct history_writer *writer = g_new(struct history_writer, 1);

	*writer = (struct history_writer){ raw,
					   { .db = raw, .name = "images" },
					   { .db = raw, .name = "changes" },
					   { .db = raw, .name = "switches" } };
	return writer;
}

void history_writer_free(struct history_writer *writer)
{
	if (!writer)
		return;
	sql_table_clear(&writer->images);
	sql_table_clear(&writer->changes);
	sql_table_clear(&writer->switches);
	g_free(writer);
}

static bool add_stamp(sqlite3 *raw, int64_t image, const struct file_stamp *stamp, GError **error)
{
	return sql_script(raw, RAW_STAMPS_SCHEMA, error) &&
	       sql_add_row(raw, "file_stamps", error, column_int("image", image),
			   column_unsigned("inode", stamp->inode),
			   column_unsigned("size", stamp->size),
			   column_int("modified_ns", stamp->modified_ns));
}

int64_t history_add_image(struct history_writer *writer, const struct history_image *image,
			  GError **error)
{
	int64_t id;

	if (!sql_table_add(
		    &writer->images, error, column_text("kind", image->kind),
		    column_text("path", image->path), column_text("build_id", image->build_id),
		    column_text("content", image->content), column_text("missing", image->missing),
		    column_int("late", image->late), column_text("symbols", image->symbols),
		    column_text("symbols_format", image->symbols_format),
		    column_unsigned("address", image->address)))
		return 0;
	id = sqlite3_last_insert_rowid(writer->raw);
	return !image->stamp || add_stamp(writer->raw, id, image->stamp, error) ? id : 0;
}

bool history_add(struct history_writer *writer, const struct change *change, GError **error)
{
	return sql_table_add(&writer->changes, error, column_time("at_ns", change->at_ns),
			     column_int("since_ns", change->since_ns),
			     column_int("kind", change->kind), column_int("pid", change->pid),
			     column_int("tid", change->tid),
			     column_int("parent_pid", change->parent_pid),
			     column_int("parent_tid", change->parent_tid),
			     column_unsigned("start_address", change->start),
			     column_unsigned("end_address", change->end),
			     column_unsigned("file_offset", change->offset),
			     column_int("image", change->image), column_text("text", change->text));
}

bool history_add_switch(struct history_writer *writer, int cpu, int64_t at_ns, int prev_tid,
			int next_tid, GError **error)
{
	return sql_table_add(&writer->switches, error, column_id("cpu", cpu),
			     column_time("at_ns", at_ns), column_id("prev_tid", prev_tid),
			     column_id("next_tid", next_tid));
}

bool history_add_switch_span(struct history_writer *writer, int cpu, int64_t from_ns,
			     int64_t until_ns, GError **error)
{
	return sql_add_row(writer->raw, "switch_spans", error, column_int("cpu", cpu),
			   column_int("from_ns", from_ns), column_int("until_ns", until_ns));
}
