#include "common/base/sql.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/sql_migration.h"

#define VFS_NAME "backtrail"

static int keep_pathname(UNUSED sqlite3_vfs *vfs, const char *name, int size, char *out)
{
	return g_strlcpy(out, name, (size_t)size) < (size_t)size ? SQLITE_OK : SQLITE_CANTOPEN;
}

/* SQLite follows no link, but a file without a name can be reached only through one. */
static int open_for_sqlite(const char *path, int flags, int mode)
{
	return open(path,
		    g_str_has_prefix(path, DESCRIPTOR_DIRECTORY) ? flags & ~O_NOFOLLOW : flags,
		    mode);
}

/* SQLite's own VFS without locks, which our files never need, and without making paths absolute. */
static void register_vfs(void)
{
	static sqlite3_vfs vfs;
	static gsize registered;

	if (!g_once_init_enter(&registered))
		return;
	vfs = *sqlite3_vfs_find("unix-none");
	vfs.zName = VFS_NAME;
	vfs.xFullPathname = keep_pathname;
	vfs.xSetSystemCall(&vfs, "open", (sqlite3_syscall_ptr)open_for_sqlite);
	sqlite3_vfs_register(&vfs, false);
	g_once_init_leave(&registered, 1);
}

static bool fail_sql(sqlite3 *db, GError **error)
{
	const char *path = sqlite3_db_filename(db, "main") ?: "database";
	int result = sqlite3_errcode(db), code = sqlite3_system_errno(db);

	if (result == SQLITE_FULL)
		code = ENOSPC;
	else if (result != SQLITE_IOERR && result != SQLITE_CANTOPEN)
		code = 0;
	set_error(error, code, "%s: %s", path, code ? g_strerror(code) : sqlite3_errmsg(db));
	return false;
}

static sqlite3 *open_file(const char *path, const char *parameters, int flags, GError **error)
{
	g_autofree char *escaped = g_uri_escape_string(path, NULL, false);
	g_autofree char *uri = g_strconcat("file:", escaped, parameters, NULL);
	g_autoptr(sqlite3) db = NULL;

	register_vfs();
	if (sqlite3_open_v2(uri, &db, flags | SQLITE_OPEN_URI, VFS_NAME) != SQLITE_OK) {
		int code = sqlite3_system_errno(db);

		set_error(error, code, "cannot open %s: %s", path,
			  code ? g_strerror(code) : sqlite3_errmsg(db));
		return NULL;
	}
	return g_steal_pointer(&db);
}

sqlite3 *sql_create(const char *path, const struct sql_format *format, GError **error)
{
	g_autoptr(sqlite3) db =
		open_file(path, "", SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, error);
	g_autofree char *settings =
		g_strdup_printf("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;"
				"PRAGMA application_id = %d; PRAGMA user_version = %d;",
				format->id, format->version);

	if (!db || !sql_script(db, settings, error) || !sql_script(db, format->schema, error))
		return NULL;
	return g_steal_pointer(&db);
}

bool sql_finish(sqlite3 *db, GError **error)
{
	g_autofree char *path = g_strdup(sqlite3_db_filename(db, "main"));
	bool committed = sql_script(db, "COMMIT", error);

	sqlite3_close_v2(db);
	return committed && sync_path(path, error);
}

static bool read_pragma(sqlite3 *db, const char *sql, int *ret_value, GError **error)
{
	g_autoptr(sqlite3_stmt) query = sql_query(db, error, sql, "");

	if (!query)
		return false;
	*ret_value = sql_next(query) ? sql_int(query, 0, 0) : 0;
	return sql_done(query, error);
}

/* SQLite notices a missing page, but reads the rest of a partial one as zeros. */
static bool check_last_page(sqlite3 *db, const char *path, GError **error)
{
	struct stat status;
	int page_size;

	if (!read_pragma(db, "PRAGMA page_size", &page_size, error))
		return false;
	return stat(path, &status) < 0 || status.st_size % MAX(page_size, 1) == 0 ||
	       fail(error, "%s is cut short", path);
}

sqlite3 *sql_open(const char *path, const struct sql_format *format, GError **error)
{
	g_autoptr(sqlite3) db = open_file(path, "?immutable=1", SQLITE_OPEN_READONLY, error);
	int id, version;

	if (!db || !read_pragma(db, "PRAGMA application_id", &id, error) ||
	    !read_pragma(db, "PRAGMA user_version", &version, error) ||
	    !check_last_page(db, path, error))
		return NULL;
	if (id != format->id || version < 1) {
		set_error(error, EINVAL, "%s is not a Backtrail %s", path, format->name);
		return NULL;
	}
	if (version > format->version) {
		set_error(error, ENOTSUP,
			  "%s is a %s of version %d, and this Backtrail reads up to %d: upgrade it",
			  path, format->name, version, format->version);
		return NULL;
	}
	sqlite3_db_config(db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
	if (version < format->version && format->schema && !sql_migrate(db, format, error))
		return NULL;
	return g_steal_pointer(&db);
}

static int bind_unless(sqlite3_stmt *statement, int index, int64_t value, bool null)
{
	return null ? sqlite3_bind_null(statement, index)
		    : sqlite3_bind_int64(statement, index, value);
}

static int bind_one(sqlite3_stmt *statement, int index, char type, va_list *list,
		    sqlite3_destructor_type keep)
{
	const void *blob;
	int64_t value;

	switch (type) {
	case 'i':
	case 'n':
		value = va_arg(*list, int);
		return bind_unless(statement, index, value, type == 'n' && value < 0);
	case 'l':
	case 't':
		value = va_arg(*list, int64_t);
		return bind_unless(statement, index, value,
				   type == 't' && (value <= TIME_MIN || value == TIME_MAX));
	case 'd':
		return sqlite3_bind_double(statement, index, va_arg(*list, double));
	case 's':
		return sqlite3_bind_text(statement, index, va_arg(*list, const char *), -1, keep);
	case 'b':
		blob = va_arg(*list, const void *);
		return sqlite3_bind_blob64(statement, index, blob, va_arg(*list, size_t), keep);
	default:
		g_assert_not_reached();
	}
}

static bool bind_all(sqlite3_stmt *statement, const char *types, va_list *list,
		     sqlite3_destructor_type keep, GError **error)
{
	for (int i = 0; types[i]; i++)
		if (bind_one(statement, i + 1, types[i], list, keep) != SQLITE_OK)
			return fail_sql(sqlite3_db_handle(statement), error);
	return true;
}

static sqlite3_stmt *prepare(sqlite3 *db, const char *sql, GError **error)
{
	sqlite3_stmt *statement = NULL;

	if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK)
		fail_sql(db, error);
	return statement;
}

static bool bind_and_run(sqlite3_stmt *statement, const char *types, va_list *list, GError **error)
{
	if (!bind_all(statement, types, list, SQLITE_STATIC, error))
		return false;
	sqlite3_step(statement);
	return sql_done(statement, error);
}

sqlite3_stmt *sql_query(sqlite3 *db, GError **error, const char *sql, const char *types, ...)
{
	g_autoptr(sqlite3_stmt) statement = prepare(db, sql, error);
	va_list list;
	bool bound;

	va_start(list, types);
	bound = statement && bind_all(statement, types, &list, SQLITE_TRANSIENT, error);
	va_end(list);
	return bound ? g_steal_pointer(&statement) : NULL;
}

bool sql_run(sqlite3 *db, GError **error, const char *sql, const char *types, ...)
{
	g_autoptr(sqlite3_stmt) statement = prepare(db, sql, error);
	va_list list;
	bool done;

	va_start(list, types);
	done = statement && bind_and_run(statement, types, &list, error);
	va_end(list);
	return done;
}

bool sql_insert(sqlite3_stmt *statement, GError **error, const char *types, ...)
{
	va_list list;
	bool done;

	va_start(list, types);
	done = bind_and_run(statement, types, &list, error);
	va_end(list);
	return done;
}

bool sql_script(sqlite3 *db, const char *sql, GError **error)
{
	return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK || fail_sql(db, error);
}

bool sql_next(sqlite3_stmt *statement)
{
	return sqlite3_step(statement) == SQLITE_ROW;
}

bool sql_done(sqlite3_stmt *statement, GError **error)
{
	return sqlite3_reset(statement) == SQLITE_OK ||
	       fail_sql(sqlite3_db_handle(statement), error);
}

int64_t sql_int64(sqlite3_stmt *statement, int column, int64_t if_null)
{
	if (sqlite3_column_type(statement, column) == SQLITE_NULL)
		return if_null;
	return sqlite3_column_int64(statement, column);
}

int sql_int(sqlite3_stmt *statement, int column, int if_null)
{
	return (int)sql_int64(statement, column, if_null);
}

const char *sql_text(sqlite3_stmt *statement, int column, const char *if_null)
{
	return (const char *)sqlite3_column_text(statement, column) ?: if_null;
}
