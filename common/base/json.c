#include "common/base/json.h"

#include <math.h>

json_object *json_text(const char *text)
{
	g_autofree char *valid = NULL;

	if (!text)
		return NULL;
	valid = g_utf8_make_valid(text, -1);
	return json_object_new_string(valid);
}

json_object *json_address(uint64_t address)
{
	char text[sizeof("0x") + 16];

	snprintf(text, sizeof(text), "0x%" PRIx64, address);
	return json_object_new_string(text);
}

json_object *json_real(double value)
{
	char text[G_ASCII_DTOSTR_BUF_SIZE];

	if (!isfinite(value))
		return NULL;
	return json_object_new_double_s(value, g_ascii_formatd(text, sizeof(text), "%.15g", value));
}

void json_set(json_object *object, const char *key, json_object *value)
{
	json_object_object_add(object, key, value);
}

void json_set_text(json_object *object, const char *key, const char *text)
{
	json_set(object, key, json_text(text));
}

void json_set_int(json_object *object, const char *key, int64_t value)
{
	json_set(object, key, json_object_new_int64(value));
}

void json_set_count(json_object *object, const char *key, uint64_t value)
{
	json_set(object, key, json_object_new_uint64(value));
}

void json_set_bool(json_object *object, const char *key, bool value)
{
	json_set(object, key, json_object_new_boolean(value));
}

void json_set_address(json_object *object, const char *key, uint64_t address)
{
	json_set(object, key, json_address(address));
}

void json_set_id(json_object *object, const char *key, int64_t id)
{
	json_set(object, key, id < 0 ? NULL : json_object_new_int64(id));
}

void json_set_time(json_object *object, const char *key, int64_t ns)
{
	json_set(object, key, ns <= TIME_MIN || ns == TIME_MAX ? NULL : json_object_new_int64(ns));
}

json_object *json_set_array(json_object *object, const char *key)
{
	json_object *array = json_object_new_array();

	json_set(object, key, array);
	return array;
}

json_object *json_set_object(json_object *object, const char *key)
{
	json_object *inner = json_object_new_object();

	json_set(object, key, inner);
	return inner;
}

json_object *json_append_object(json_object *array)
{
	json_object *element = json_object_new_object();

	json_object_array_add(array, element);
	return element;
}

const char *json_line(json_object *value)
{
	return json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
}

void json_print(FILE *out, json_object *value)
{
	fprintf(out, "%s\n", json_line(value));
	json_object_put(value);
}

void json_stream_add(struct json_stream *stream, json_object *element)
{
	fputs(stream->count++ ? ",\n" : "[", stream->out);
	fputs(json_line(element), stream->out);
	json_object_put(element);
}

void json_stream_end(struct json_stream *stream)
{
	fputs(stream->count ? "]\n" : "[]\n", stream->out);
}
