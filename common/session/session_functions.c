#include <errno.h>
#include <string.h>

#include "common/base/rust_name.h"
#include "common/session/session.h"

#define CLONES "name > ?1 || '.' AND name < ?1 || '/'"

#define ALL_NAMES \
	"(SELECT id, name, symbol FROM functions UNION ALL SELECT function_id, name, symbol FROM aliases)"

static void function_free(void *function)
{
	g_strfreev(((struct session_function *)function)->sharers);
	g_free(function);
}

static void read_sharers(struct session *session, struct session_function *function, uint32_t id)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT DISTINCT name FROM aliases WHERE function_id = ? AND folded ORDER BY 1",
		"l", (int64_t)id);
	g_autoptr(GStrvBuilder) names = g_strv_builder_new();
	g_autoptr(GString) label = g_string_new(function->name);
	unsigned count = 0;

	for (; session_next(session, query); count++)
		g_strv_builder_add(names, sql_text(query, 0, "?"));
	if (!count)
		return;
	function->sharers = g_strv_builder_end(names);
	g_string_append_printf(label, " (shared with %s", function->sharers[0]);
	if (count > 1)
		g_string_append_printf(label, " and %u more", count - 1);
	function->label =
		g_string_chunk_insert(session->strings, g_string_append_c(label, ')')->str);
}

static struct session_function *read_function(struct session *session, uint32_t id)
{
	struct session_function *function = g_new0(struct session_function, 1);
	sqlite3_stmt *query = session->function_query;
	bool is_shared = false;

	if (!query)
		query = session_query(
			session,
			"SELECT name, image, syscall, EXISTS (SELECT 1 FROM aliases WHERE function_id = ?1 AND folded)"
			" FROM functions WHERE id = ?1",
			"");
	session->function_query = query;
	sqlite3_bind_int64(query, 1, id);
	if (session_next(session, query)) {
		function->name = session_text(session, query, 0);
		function->image = session_text(session, query, 1);
		function->syscall = session_text(session, query, 2);
		is_shared = sql_int(query, 3, 0);
	}
	sqlite3_reset(query);
	function->label = function->name = function->name ?: "[unknown]";
	if (is_shared)
		read_sharers(session, function, id);
	return function;
}

const struct session_function *session_function(struct session *session, uint32_t id)
{
	struct session_function *function;

	if (!session->functions)
		session->functions = g_hash_table_new_full(NULL, NULL, NULL, function_free);
	function = g_hash_table_lookup(session->functions, GUINT_TO_POINTER(id));
	if (!function) {
		function = read_function(session, id);
		g_hash_table_insert(session->functions, GUINT_TO_POINTER(id), function);
	}
	return function;
}

static void add_matches(struct session *session, GArray *ids, const char *condition,
			const char *text)
{
	g_autofree char *sql = g_strdup_printf(
		"SELECT DISTINCT +id FROM " ALL_NAMES " WHERE %s ORDER BY 1", condition);
	g_autoptr(sqlite3_stmt) query = session_query(session, sql, "s", text);

	while (session_next(session, query)) {
		uint32_t id = (uint32_t)sql_int64(query, 0, 0);

		g_array_append_val(ids, id);
	}
}

/* The name of a C function holds no parameters, so any that are given cannot be compared. */
static void add_c_matches(struct session *session, GArray *ids, const char *name)
{
	g_autofree char *bare = g_strchomp(g_strndup(name, strcspn(name, "(")));

	add_matches(session, ids, "name = ?1", bare);
	if (!ids->len)
		add_matches(session, ids, CLONES, bare);
}

static void add_rust_matches(struct session *session, GArray *ids, const char *name)
{
	g_autofree char *path = rust_path(name);
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT id, name, symbol FROM " ALL_NAMES " WHERE instr(name, ?) ORDER BY 1", "s",
		strrchr(path, ':') ? strrchr(path, ':') + 1 : path);
	enum name_match best = NAME_ENDS_SO;

	while (session_next(session, query)) {
		const uint32_t id = (uint32_t)sql_int64(query, 0, 0);
		const enum name_match match =
			symbol_is_rust(sql_text(query, 2, ""))
				? rust_name_match(sql_text(query, 1, ""), name)
				: NAME_DIFFERS;

		if (match > best)
			g_array_set_size(ids, 0);
		best = MAX(best, match);
		if (match == best &&
		    (!ids->len || g_array_index(ids, uint32_t, ids->len - 1) != id))
			g_array_append_val(ids, id);
	}
}

/* The forms that an index finds come first, since `list` asks this of every session. */
GArray *session_match_functions(struct session *session, const char *name)
{
	GArray *ids = g_array_new(false, false, sizeof(uint32_t));

	add_matches(session, ids,
		    "name >= ?1 AND name < ?1 || '\\' AND (name = ?1 OR"
		    " substr(name, length(?1) + 1) GLOB '[([]*' AND"
		    " substr(name, length(?1) + 1) NOT GLOB '(*)::*')",
		    name);
	if (!ids->len)
		add_matches(session, ids, CLONES, name);
	if (!ids->len && name[0] == '_')
		add_matches(session, ids, "symbol = ?1", name);
	if (!ids->len && strchr(name, '<'))
		add_matches(session, ids, "instr(name, ' ' || ?1 || '(')", name);
	/* Go's "main.(*List).Push" is also "main.(*List[...]).Push", and its star is no pattern. */
	if (!ids->len && strstr(name, ")."))
		add_matches(session, ids, "replace(name, '[...]).', ').') = ?1", name);
	if (!ids->len && strpbrk(name, "*?"))
		add_matches(session, ids,
			    "name GLOB iif(?1 GLOB '*.([*]?*).*', replace(replace(?1, '[', '[[]'),"
			    " '.(*', '.([*]'), replace(?1, '[', '[[]'))",
			    name);
	if (!ids->len && g_str_has_suffix(name, ")"))
		add_c_matches(session, ids, name);
	if (!ids->len)
		add_rust_matches(session, ids, name);
	return ids;
}

/* NULL if no binary is missing. */
static char *missing_binary_hint(struct session *session)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT path, count(*) OVER () FROM images WHERE kind = 'file' AND problem IS NOT NULL ORDER BY id LIMIT 1",
		"");

	if (!session_next(session, query))
		return NULL;
	return g_strdup_printf(
		"code is missing from %s%s: give the binaries to `backtrail decode %s --symfs DIR`",
		sql_text(query, 0, "?"), sql_int64(query, 1, 0) > 1 ? " and others" : "",
		session_argument(session->store, session->id).text);
}

static const char *other_causes(struct session *session)
{
	g_autoptr(sqlite3_stmt) query =
		session_query(session, "SELECT 1 FROM images WHERE problem IS NOT NULL", "");

	if (session_next(session, query))
		return "it may have been inlined, or be in code that `backtrail show` lists as missing";
	if (session->best_source == SOURCE_SPE)
		return "it may have been inlined, or not sampled";
	return "it may have been inlined, or running throughout; `backtrail top` lists those that were seen";
}

GArray *session_find_functions(struct session *session, const char *name, GError **error)
{
	g_autoptr(GArray) ids = session_match_functions(session, name);
	g_autoptr(sqlite3_stmt) query = NULL;
	g_autofree char *similar = NULL, *missing = NULL;
	const char *cause;

	if (ids->len)
		return g_steal_pointer(&ids);
	query = session_query(session,
			      "SELECT name FROM functions WHERE instr(lower(name), lower(?))"
			      " ORDER BY length(name) LIMIT 1",
			      "s", name);
	if (session_next(session, query))
		similar = g_strdup_printf("; did you mean '%s'?", sql_text(query, 0, ""));
	missing = missing_binary_hint(session);
	cause = missing || similar ? missing : other_causes(session);
	if (session_check(session, error))
		set_error(error, ENOENT, "no function '%s' %s in %s%s%s%s", name,
			  missing ? "is known" : "was seen",
			  session_name(session->store, session->id).text, cause ? "; " : "",
			  cause ?: "", similar ?: "");
	return NULL;
}
