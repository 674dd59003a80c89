/* Facts that the freeze thread notes down, for another thread to make JSON of. A note is a few
 * stores, where a JSON value is several allocations and a hash.
 */
#pragma once

#include "common/base/json.h"

/* An object or array, and the sheet that it is on. */
struct sheet {
	GArray *notes;
	GStringChunk *texts;
	unsigned place;
};

/* An empty object, with room for @expected notes. */
struct sheet sheet_new(unsigned expected);
/* Free the sheet, and return all that it held. */
json_object *sheet_to_json(struct sheet sheet);

/* As their namesakes in json.h. A @key must outlive the sheet, and is NULL in an array. */
void sheet_set_text(struct sheet sheet, const char *key, const char *text);
void sheet_set_int(struct sheet sheet, const char *key, int64_t value);
void sheet_set_count(struct sheet sheet, const char *key, uint64_t value);
void sheet_set_real(struct sheet sheet, const char *key, double value);
void sheet_set_bool(struct sheet sheet, const char *key, bool value);
void sheet_set_id(struct sheet sheet, const char *key, int64_t id);
void sheet_set_time(struct sheet sheet, const char *key, int64_t ns);
struct sheet sheet_set_array(struct sheet sheet, const char *key);
struct sheet sheet_set_object(struct sheet sheet, const char *key);
struct sheet sheet_append_object(struct sheet array);
