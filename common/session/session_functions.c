#include <errno.h>
#include <string.h>

#include "common/session/session.h"

#define CLONES "name > ?1 || '.' AND name < ?1 || '/'"

static struct session_function *read_function(struct session *session, uint32_t id)
{
	struct session_function *function = g_new0(struct session_function, 1);
	sqlite3_stmt *query = session->function_query;

	if (!query)
		query = session_query(session, "SELECT name, image FROM functions WHERE id = ?",
				      "");
	session->function_query = query;
	sqlite3_bind_int64(query, 1, id);
	if (session_next(session, query)) {
		function->name = session_text(session, query, 0);
		function->image = session_text(session, query, 1);
	}
	sqlite3_reset(query);
	function->name = function->name ?: "[unknown]";
	return function;
}

const struct session_function *session_function(struct session *session, uint32_t id)
{
	struct session_function *function;

	if (!session->functions)
		session->functions = g_hash_table_new_full(NULL, NULL, NULL, g_free);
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
	g_autofree char *sql =
		g_strdup_printf("SELECT id FROM functions WHERE %s ORDER BY +id", condition);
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

/* Only a name of a special form costs a scan, since `list` asks this of every session. */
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
	if (!ids->len && strpbrk(name, "*?"))
		add_matches(session, ids, "name GLOB replace(?1, '[', '[[]')", name);
	if (!ids->len && g_str_has_suffix(name, ")"))
		add_c_matches(session, ids, name);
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
