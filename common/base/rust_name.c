#include "common/base/rust_name.h"

#include <string.h>

#define HASH_DIGITS 16
#define MAX_NESTING 32

/* The older mangling is C++'s, with a hash as the last part. */
bool symbol_is_rust(const char *symbol)
{
	if (!g_str_has_prefix(symbol, "_ZN"))
		return g_str_has_prefix(symbol, "_R");
	for (const char *at = symbol; (at = strstr(at, "17h")); at++)
		if (strspn(at + 3, "0123456789abcdef") == HASH_DIGITS && at[3 + HASH_DIGITS] == 'E')
			return true;
	return false;
}

/* The first @word in [@at, @end) that is outside all angle brackets, or @end. */
static const char *find_outside(const char *at, const char *end, const char *word)
{
	for (int depth = 0; at < end; at++) {
		if (g_str_has_prefix(at, "->"))
			at++;
		else if (!depth && g_str_has_prefix(at, word))
			return at;
		else
			depth += (*at == '<') - (*at == '>');
	}
	return end;
}

static void append_path(GString *path, const char *at, const char *end, bool with_arguments,
			int nesting);

/* Of "TYPE", "TYPE as TRAIT", "impl TYPE" or "impl TRAIT for TYPE". */
static void append_self_type(GString *path, const char *at, const char *end, bool with_arguments,
			     int nesting)
{
	const char *word_for = find_outside(at, end, " for ");

	if (g_str_has_prefix(at, "impl "))
		at = word_for < end ? word_for + strlen(" for ") : at + strlen("impl ");
	if (nesting < MAX_NESTING)
		append_path(path, at, find_outside(at, end, " as "), with_arguments, nesting + 1);
}

static void append_path(GString *path, const char *at, const char *end, bool with_arguments,
			int nesting)
{
	for (const char *start = at, *close; at < end; at = close + 1) {
		const char *open = memchr(at, '<', (size_t)(end - at)) ?: end;

		g_string_append_len(path, at, open - at);
		if (open == end)
			break;
		close = find_outside(open + 1, end, ">");
		if (open == start || g_str_has_prefix(open, "<impl ")) {
			g_string_truncate(path, 0);
			append_self_type(path, open + 1, close, with_arguments, nesting);
			continue;
		}
		if (g_str_has_suffix(path->str, "::"))
			g_string_truncate(path, path->len - 2);
		if (with_arguments)
			g_string_append_len(path, open, close - open + (close < end));
	}
}

static char *spell_path(const char *name, bool with_arguments)
{
	GString *path = g_string_new(NULL);

	append_path(path, name, name + strlen(name), with_arguments, 0);
	g_string_replace(path, " ", "", 0);
	return g_string_free(path, false);
}

char *rust_path(const char *name)
{
	return spell_path(name, false);
}

/* To name a trait is to tell two methods of one name apart, so it is never dropped from @wanted. */
enum name_match rust_name_match(const char *name, const char *wanted)
{
	const bool with_arguments = strchr(wanted, '<');
	g_autofree char *path = spell_path(name, with_arguments);
	g_autofree char *ending = spell_path(wanted, with_arguments);
	const size_t before = strlen(path) - strlen(ending);

	if (strstr(wanted, " as ") || strstr(wanted, " for "))
		return strcmp(name, wanted) == 0 ? NAME_IS_SO : NAME_DIFFERS;
	if (!*ending || !g_str_has_suffix(path, ending))
		return NAME_DIFFERS;
	if (!before)
		return NAME_IS_SO;
	return path[before - 1] == ':' ? NAME_ENDS_SO : NAME_DIFFERS;
}
