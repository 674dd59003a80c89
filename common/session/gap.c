#include "common/session/gap.h"

struct gap_reader gap_reader_open(struct session *session, const struct session_thread *thread,
				  uint64_t from, uint64_t until)
{
	struct gap_reader reader = { .session = session };

	reader.query = session_query(
		session,
		"SELECT reason, path, from_ns, until_ns, address, at_instruction, next_call_id"
		" FROM gaps LEFT JOIN images ON images.id = image_id"
		" WHERE thread_id = ? AND at_instruction BETWEEN ? AND ?"
		" ORDER BY at_instruction, gaps.rowid",
		"lll", thread->id, from, MIN(until, (uint64_t)INT64_MAX));
	gap_reader_next(&reader);
	return reader;
}

void gap_reader_next(struct gap_reader *reader)
{
	sqlite3_stmt *row = reader->query;

	reader->has_gap = session_next(reader->session, row);
	if (!reader->has_gap)
		return;
	reader->gap = (struct gap){
		.reason = session_text(reader->session, row, 0) ?: "unknown",
		.image = session_text(reader->session, row, 1),
		.from_ns = sql_int64(row, 2, NO_TIME),
		.until_ns = sql_int64(row, 3, NO_TIME),
		.has_address = sqlite3_column_type(row, 4) != SQLITE_NULL,
		.address = (uint64_t)sql_int64(row, 4, 0),
		.at_instruction = (uint64_t)sql_int64(row, 5, 0),
		.next_call_id = sql_int64(row, 6, INT64_MAX),
	};
}

void gap_reader_close(struct gap_reader *reader)
{
	sqlite3_finalize(reader->query);
}

bool gap_is_inside(const struct gap *gap, const struct call *call)
{
	uint64_t end = call->start_instruction + call->instructions;

	if (end != gap->at_instruction)
		return end > gap->at_instruction;
	if (call->flags & CALL_NO_CODE)
		return true;
	/* An exception has returned by the time that user code is missed. */
	return (call->flags & (CALL_EXCEPTION | CALL_NO_EXIT)) == CALL_EXCEPTION &&
	       !(gap->has_address && (int64_t)gap->address >= 0);
}

char *gap_describe(const struct gap *gap)
{
	const char *meaning = gap_reason_meaning(gap->reason);
	GString *text = g_string_new("gap: ");

	g_string_append(text, gap->reason);
	if (gap->has_address)
		g_string_append_printf(text, " at 0x%" PRIx64, gap->address);
	if (gap->image)
		g_string_append_printf(text, " in %s", gap->image);
	if (meaning)
		g_string_append_printf(text, " (%s)", meaning);
	return g_string_free(text, false);
}

void gap_to_json(json_object *object, const struct gap *gap)
{
	json_set_text(object, "type", "gap");
	json_set_text(object, "reason", gap->reason);
	json_set_time(object, "from_ns", gap->from_ns);
	json_set_time(object, "until_ns", gap->until_ns);
	json_set(object, "address", gap->has_address ? json_address(gap->address) : NULL);
	json_set_text(object, "image", gap->image);
}
