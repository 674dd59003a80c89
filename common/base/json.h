/* json-c, with the conventions of everything that we print: strings are valid UTF-8, addresses are
 * hexadecimal strings, and what is unknown is null.
 */
#pragma once

#include <json-c/json.h>

#include "common/base/util.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/* A byte that is not UTF-8 becomes U+FFFD. NULL is null. */
json_object *json_text(const char *text);
json_object *json_address(uint64_t address);
/* In at most 15 digits. What is not finite is null. */
json_object *json_real(double value);

/* The object takes over @value, which may be NULL. */
void json_set(json_object *object, const char *key, json_object *value);
void json_set_text(json_object *object, const char *key, const char *text);
void json_set_int(json_object *object, const char *key, int64_t value);
void json_set_count(json_object *object, const char *key, uint64_t value);
void json_set_bool(json_object *object, const char *key, bool value);
void json_set_address(json_object *object, const char *key, uint64_t address);
/* A tid, a CPU or the like: negative is null. */
void json_set_id(json_object *object, const char *key, int64_t id);
/* NO_TIME, TIME_MIN and TIME_MAX are null. */
void json_set_time(json_object *object, const char *key, int64_t ns);

/* Add an empty array or object, and return it. It belongs to its parent. */
json_object *json_set_array(json_object *object, const char *key);
json_object *json_set_object(json_object *object, const char *key);
json_object *json_append_object(json_object *array);

/* @value on one line. The text lasts until @value is changed or released. */
const char *json_line(json_object *value);
/* Print @value on a line, and release it. */
void json_print(FILE *out, json_object *value);

/* An array that is printed as it is made, an element to a line. Start with { .out = file }. */
struct json_stream {
	FILE *out;
	uint64_t count;
};

/* Releases @element. */
void json_stream_add(struct json_stream *stream, json_object *element);
void json_stream_end(struct json_stream *stream);
