#include "daemon/runtime/sheet.h"

#define TEXT_BYTES_PER_NOTE 8

enum note_type { NOTE_TEXT, NOTE_INT, NOTE_COUNT, NOTE_REAL, NOTE_BOOL, NOTE_ARRAY, NOTE_OBJECT };

struct note {
	enum note_type type;
	unsigned parent;
	const char *key;
	union {
		const char *text;
		int64_t number;
		uint64_t count;
		double real;
		json_object *json; /* of an array or object, once it is made */
	};
};

static struct sheet add_note(struct sheet sheet, const char *key, struct note note)
{
	note.parent = sheet.place;
	note.key = key;
	sheet.place = sheet.notes->len;
	g_array_append_val(sheet.notes, note);
	return sheet;
}

struct sheet sheet_new(unsigned expected)
{
	const struct sheet empty = {
		.notes = g_array_sized_new(false, false, sizeof(struct note), expected),
		.texts = g_string_chunk_new(KIB + (size_t)expected * TEXT_BYTES_PER_NOTE),
	};

	return sheet_set_object(empty, NULL);
}

static json_object *json_of(struct note *note)
{
	switch (note->type) {
	case NOTE_TEXT:
		return json_text(note->text);
	case NOTE_INT:
		return json_object_new_int64(note->number);
	case NOTE_COUNT:
		return json_object_new_uint64(note->count);
	case NOTE_REAL:
		return json_real(note->real);
	case NOTE_BOOL:
		return json_object_new_boolean(note->number != 0);
	case NOTE_ARRAY:
		return note->json = json_object_new_array();
	default:
		return note->json = json_object_new_object();
	}
}

json_object *sheet_to_json(struct sheet sheet)
{
	struct note *notes = (struct note *)sheet.notes->data;
	json_object *whole = json_of(notes);

	for (struct note *note = notes + 1; note < notes + sheet.notes->len; note++)
		if (note->key)
			json_set(notes[note->parent].json, note->key, json_of(note));
		else
			json_object_array_add(notes[note->parent].json, json_of(note));
	g_array_unref(sheet.notes);
	g_string_chunk_free(sheet.texts);
	return whole;
}

void sheet_set_text(struct sheet sheet, const char *key, const char *text)
{
	const char *copy = text ? g_string_chunk_insert(sheet.texts, text) : NULL;

	add_note(sheet, key, (struct note){ NOTE_TEXT, .text = copy });
}

void sheet_set_int(struct sheet sheet, const char *key, int64_t value)
{
	add_note(sheet, key, (struct note){ NOTE_INT, .number = value });
}

void sheet_set_count(struct sheet sheet, const char *key, uint64_t value)
{
	add_note(sheet, key, (struct note){ NOTE_COUNT, .count = value });
}

void sheet_set_real(struct sheet sheet, const char *key, double value)
{
	add_note(sheet, key, (struct note){ NOTE_REAL, .real = value });
}

void sheet_set_bool(struct sheet sheet, const char *key, bool value)
{
	add_note(sheet, key, (struct note){ NOTE_BOOL, .number = value });
}

void sheet_set_id(struct sheet sheet, const char *key, int64_t id)
{
	if (id < 0)
		sheet_set_text(sheet, key, NULL);
	else
		sheet_set_int(sheet, key, id);
}

void sheet_set_time(struct sheet sheet, const char *key, int64_t ns)
{
	if (ns <= TIME_MIN || ns == TIME_MAX)
		sheet_set_text(sheet, key, NULL);
	else
		sheet_set_int(sheet, key, ns);
}

struct sheet sheet_set_array(struct sheet sheet, const char *key)
{
	return add_note(sheet, key, (struct note){ .type = NOTE_ARRAY });
}

struct sheet sheet_set_object(struct sheet sheet, const char *key)
{
	return add_note(sheet, key, (struct note){ .type = NOTE_OBJECT });
}

struct sheet sheet_append_object(struct sheet array)
{
	return sheet_set_object(array, NULL);
}
