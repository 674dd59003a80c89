/* Nearly every changed byte of a bundle is SQLite's to refuse. So most mutations of a database
 * change one value, or copy or drop one row, and leave the file sound.
 */
#include <string.h>

#include "tests/fuzz/target.h"

#define MAX_VALUE_SIZE 1024

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* Any one of the texts that @query gives, or NULL. */
static char *pick(sqlite3 *db, GRand *rand, const char *query, const char *parameter)
{
	g_autoptr(sqlite3_stmt) rows = sql_query(db, NULL, query, parameter ? "s" : "", parameter);
	char *picked = NULL;

	for (int count = 1; rows && sql_next(rows); count++) {
		if (g_rand_int_range(rand, 0, count) == 0) {
			g_free(picked);
			picked = g_strdup(sql_text(rows, 0, NULL));
		}
	}
	return picked;
}

static int64_t mutate_number(GRand *rand, int64_t number)
{
	static const int64_t edges[] = { 0,	    INT32_MAX, INT32_MIN, UINT32_MAX,
					 INT64_MAX, INT64_MIN, 1000,	  INT64_C(1) << 62 };
	int choice = g_rand_int_range(rand, 0, 3);

	if (choice == 0)
		LLVMFuzzerMutate((uint8_t *)&number, sizeof(number), sizeof(number));
	else if (choice == 1)
		number = edges[g_rand_int(rand) % G_N_ELEMENTS(edges)];
	return (int64_t)((uint64_t)number + (uint64_t)g_rand_int_range(rand, -2, 3));
}

static void mutate_value(sqlite3 *db, GRand *rand, const char *table, const char *row)
{
	g_autofree char *column = pick(db, rand, "SELECT name FROM pragma_table_info(?)", table);
	g_autofree char *select =
		g_strdup_printf("SELECT `%s` FROM `%s` WHERE rowid = %s", column ?: "", table, row);
	g_autofree char *update = g_strdup_printf("UPDATE `%s` SET `%s` = ? WHERE rowid = %s",
						  table, column ?: "", row);
	g_autoptr(sqlite3_stmt) old = sql_query(db, NULL, select, "");
	uint8_t bytes[MAX_VALUE_SIZE + 1] = "";
	size_t size;
	int type;

	if (!old || !sql_next(old))
		return;
	type = sqlite3_column_type(old, 0);
	if (g_rand_int_range(rand, 0, 10) == 0) {
		sql_run(db, NULL, update, "s", NULL);
	} else if (type != SQLITE_TEXT && type != SQLITE_BLOB) {
		sql_run(db, NULL, update, "l", mutate_number(rand, sql_int64(old, 0, 0)));
	} else {
		size = MIN((size_t)sqlite3_column_bytes(old, 0), MAX_VALUE_SIZE);
		memcpy(bytes, sqlite3_column_blob(old, 0) ?: "", size);
		size = LLVMFuzzerMutate(bytes, size, MAX_VALUE_SIZE);
		bytes[size] = '\0';
		sql_run(db, NULL, update, type == SQLITE_TEXT ? "s" : "b", bytes, size);
	}
}

static void mutate_row(sqlite3 *db, GRand *rand)
{
	g_autofree char *table =
		pick(db, rand, "SELECT name FROM sqlite_schema WHERE type = 'table'", NULL);
	g_autofree char *rows = g_strdup_printf("SELECT rowid FROM `%s` LIMIT 99", table ?: "");
	g_autofree char *row = pick(db, rand, rows, NULL), *script = NULL;
	int choice = g_rand_int_range(rand, 0, 12);

	if (!table)
		return;
	if (!row)
		script = g_strdup_printf("INSERT INTO `%s` DEFAULT VALUES", table);
	else if (choice == 0)
		script = g_strdup_printf("DELETE FROM `%s` WHERE rowid = %s", table, row);
	else if (choice == 1)
		script = g_strdup_printf("INSERT INTO `%s` SELECT * FROM `%s` WHERE rowid = %s",
					 table, table, row);
	if (script)
		sql_script(db, script, NULL);
	else
		mutate_value(db, rand, table, row);
}

static size_t mutate_database(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
	g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
	g_autoptr(sqlite3) db = NULL;
	sqlite3_int64 new_size = (sqlite3_int64)size;

	sqlite3_open(":memory:", &db);
	sqlite3_deserialize(db, "main", data, new_size, (sqlite3_int64)max_size, 0);
	for (int left = g_rand_int_range(rand, 1, 4); left; left--)
		mutate_row(db, rand);
	sqlite3_serialize(db, "main", &new_size, SQLITE_SERIALIZE_NOCOPY);
	return new_size > 0 ? (size_t)new_size : size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
	static const char magic[] = "SQLite format 3";

	if (seed % 4 && size > sizeof(magic) && size <= max_size &&
	    memcmp(data, magic, sizeof(magic)) == 0)
		return mutate_database(data, size, max_size, seed);
	return LLVMFuzzerMutate(data, size, max_size);
}
