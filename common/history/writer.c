#include "common/history/writer.h"

#include "common/store/raw.h"

struct history_writer {
	sqlite3 *raw;
	sqlite3_stmt *add_image, *add_change, *add_switch;
};

static bool prepare(sqlite3 *raw, const char *sql, sqlite3_stmt **ret_statement, GError **error)
{
	*ret_statement = sql_query(raw, error, sql, "");
	return *ret_statement;
}

struct history_writer *history_writer_new(sqlite3 *raw, GError **error)
{
	AUTO(history_writer) struct history_writer *writer = g_new0(struct history_writer, 1);

	writer->raw = raw;
	if (!prepare(raw,
		     "INSERT INTO images(kind, path, build_id, content, missing, late, symbols,"
		     " symbols_format, address) VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?)",
		     &writer->add_image, error) ||
	    !prepare(raw, "INSERT INTO changes VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		     &writer->add_change, error) ||
	    !prepare(raw, "INSERT INTO switches VALUES(?, ?, ?, ?)", &writer->add_switch, error))
		return NULL;
	return g_steal_pointer(&writer);
}

void history_writer_free(struct history_writer *writer)
{
	if (!writer)
		return;
	sqlite3_finalize(writer->add_image);
	sqlite3_finalize(writer->add_change);
	sqlite3_finalize(writer->add_switch);
	g_free(writer);
}

static bool add_stamp(sqlite3 *raw, int64_t image, const struct file_stamp *stamp, GError **error)
{
	return sql_script(raw, RAW_STAMPS_SCHEMA, error) &&
	       sql_run(raw, error, "INSERT INTO file_stamps VALUES (?, ?, ?, ?)", "llll", image,
		       stamp->inode, stamp->size, stamp->modified_ns);
}

int64_t history_add_image(struct history_writer *writer, const struct history_image *image,
			  GError **error)
{
	int64_t id;

	if (!sql_insert(writer->add_image, error, "sssssissl", image->kind, image->path,
			image->build_id, image->content, image->missing, image->late,
			image->symbols, image->symbols_format, image->address))
		return 0;
	id = sqlite3_last_insert_rowid(writer->raw);
	return !image->stamp || add_stamp(writer->raw, id, image->stamp, error) ? id : 0;
}

bool history_add(struct history_writer *writer, const struct change *change, GError **error)
{
	return sql_insert(writer->add_change, error, "tliiiiilllls", change->at_ns,
			  change->since_ns, change->kind, change->pid, change->tid,
			  change->parent_pid, change->parent_tid, change->start, change->end,
			  change->offset, change->image, change->text);
}

bool history_add_switch(struct history_writer *writer, int cpu, int64_t at_ns, int prev_tid,
			int next_tid, GError **error)
{
	return sql_insert(writer->add_switch, error, "ntnn", cpu, at_ns, prev_tid, next_tid);
}

bool history_add_switch_span(struct history_writer *writer, int cpu, int64_t from_ns,
			     int64_t until_ns, GError **error)
{
	return sql_run(writer->raw, error, "INSERT INTO switch_spans VALUES(?, ?, ?)", "ill", cpu,
		       from_ns, until_ns);
}
