#include "common/store/store.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/raw.h"
#include "tests/unit/assertions.h"

static struct store *new_store(void)
{
	g_autofree char *path = g_build_filename(g_get_user_data_dir(), "st?re#1", NULL);

	return store_open(path, true, NULL);
}

static int64_t save_session(const struct store *store)
{
	AUTO(stage) struct stage *stage = stage_new_session(store, NULL);

	g_assert_cmpint(store_state(store, stage->id), ==, SESSION_SAVING);
	g_assert_true(sql_finish(raw_create(stage->raw, NULL), NULL));
	g_assert_true(stage_publish_raw(stage, NULL));
	return stage->id;
}

static void test_states(void)
{
	AUTO(store) struct store *store = new_store();
	int64_t id = save_session(store);
	AUTO(stage) struct stage *stage = stage_new_decode(store, id, NULL);
	struct stat status;

	g_assert_cmpint(stat(store->path, &status), ==, 0);
	g_assert_cmpuint(status.st_mode & 077, ==, 0);
	g_assert_cmpint(store_state(store, id), ==, SESSION_SAVED);
	g_assert_true(store_mark_failed(store, id, "why", NULL));
	g_assert_cmpint(store_state(store, id), ==, SESSION_FAILED);
	g_assert_cmpint(symlink(stage->raw, stage->db), ==, 0);
	g_assert_false(stage_publish_db(stage, NULL));
	g_assert_true(g_file_set_contents(stage->db, "", 0, NULL));
	g_assert_true(stage_publish_db(stage, NULL));
	g_assert_cmpint(store_state(store, id), ==, SESSION_DECODED);
}

static void test_ids_are_not_reused(void)
{
	AUTO(store) struct store *store = new_store();
	g_autoptr(GError) error = NULL;
	int64_t last;

	g_assert_cmpint(save_session(store), ==, 1);
	g_assert_cmpint(save_session(store), ==, 2);
	g_assert_true(store_delete(store, 2, DELETE_ALWAYS, NULL));
	g_assert_false(store_resolve(store, "2", &last, &error));
	g_assert_cmpint(error->code, ==, ENOENT);
	g_assert_cmpint(save_session(store), ==, 3);
	g_assert_true(store_resolve(store, "last", &last, NULL));
	g_assert_cmpint(last, ==, 3);
}

static void test_sweep_spares_live_work(void)
{
	AUTO(store) struct store *store = new_store();
	AUTO(stage) struct stage *live = stage_new_session(store, NULL);
	AUTO(stage) struct stage *dead = stage_new_session(store, NULL);
	g_autofree char *live_images = store_file(store, live->id, "images");
	g_autofree char *dead_images = store_file(store, dead->id, "images");

	g_assert_true(stage_publish_images(live, NULL) && stage_publish_images(dead, NULL));
	close_fd(&dead->fd);
	store_sweep(store);
	g_assert_true(g_file_test(live->path, G_FILE_TEST_EXISTS));
	g_assert_true(g_file_test(live_images, G_FILE_TEST_EXISTS));
	g_assert_false(g_file_test(dead->path, G_FILE_TEST_EXISTS));
	g_assert_false(g_file_test(dead_images, G_FILE_TEST_EXISTS));
}

static bool append(void *context, const uint8_t *bytes, size_t size, UNUSED GError **error)
{
	g_byte_array_append(context, bytes, (unsigned)size);
	return true;
}

static void test_runs_come_back(void)
{
	const size_t size = 20 * RAW_CHUNK_SIZE + 5, first = 17 * RAW_CHUNK_SIZE;
	AUTO(store) struct store *store = new_store();
	AUTO(stage) struct stage *stage = stage_new_session(store, NULL);
	g_autoptr(sqlite3) raw = raw_create(stage->raw, NULL);
	g_autoptr(GByteArray) back = g_byte_array_new();
	g_autofree uint8_t *bytes = g_malloc(size);
	const struct raw_run run = { .buffer = 1, .tid = -1 };
	int64_t id;

	for (size_t i = 0; i < size; i++)
		bytes[i] = (uint8_t)(i * i >> 9);
	id = raw_add_run(raw, &run, bytes, first, 3, NULL);
	g_assert_true(raw_extend_run(raw, id, bytes + first, size - first, 1, NULL));
	g_assert_true(sql_finish(g_steal_pointer(&raw), NULL));
	raw = sql_open(stage->raw, &raw_format, NULL);
	g_assert_true(raw_read_run(raw, id, append, back, NULL));
	g_assert_cmpuint(back->len, ==, size);
	assert_same_bytes(back->data, bytes, size);
}

static void test_text_is_escaped(void)
{
	g_autofree char *safe = text_escape("caf\xc3\xa9\033[2J\n\xff\xe2\x80\xae");

	g_assert_cmpstr(safe, ==, "caf\xc3\xa9\\x1b[2J\\x0a\\xff\\xe2\\x80\\xae");
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, G_TEST_OPTION_ISOLATE_DIRS, NULL);
	g_test_add_func("/store/states", test_states);
	g_test_add_func("/store/ids-are-not-reused", test_ids_are_not_reused);
	g_test_add_func("/store/sweep-spares-live-work", test_sweep_spares_live_work);
	g_test_add_func("/store/runs-come-back", test_runs_come_back);
	g_test_add_func("/store/text-is-escaped", test_text_is_escaped);
	return g_test_run();
}
