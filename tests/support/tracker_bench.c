#include "tests/support/tracker_bench.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#include "common/history/change.h"

struct bench bench;

void shot_free(struct shot *shot)
{
	history_free(shot->history);
	sqlite3_close(shot->raw);
	stage_free(shot->stage);
	g_free(shot);
}

void give_up_unless(bool undisturbed, const char *what)
{
	if (undisturbed)
		return;
	printf("# disturbed: %s\n", what);
	fflush(stdout);
	_exit(EX_TEMPFAIL);
}

static void check_losses(sqlite3 *raw)
{
	g_autoptr(sqlite3_stmt) foreign = sql_query(
		raw, NULL,
		"SELECT 1 FROM changes WHERE kind = ? AND NOT (since_ns >= ? AND at_ns <= ?)",
		"ill", CHANGE_LOST, bench.flood_from_ns, bench.flood_until_ns);

	give_up_unless(!sql_next(foreign), "records were lost outside a test's own flood");
}

struct shot *take_shot(void)
{
	return take_shot_about(0);
}

struct shot *take_shot_about(int pid)
{
	AUTO(tracker_slice) struct tracker_slice *slice = tracker_cut(bench.tracker);
	struct slice_options options = { .subject_pid = pid };
	struct shot *shot = g_new0(struct shot, 1);
	GError *error = NULL;

	shot->stage = stage_new_session(bench.store, &error);
	shot->raw = raw_create(shot->stage->raw, &error);
	tracker_slice_write(slice, shot->stage, shot->raw, &options, &error);
	g_assert_no_error(error);
	check_losses(shot->raw);
	shot->history = history_load(shot->raw, &error);
	g_assert_no_error(error);
	return shot;
}

int64_t moment(void)
{
	int64_t now_ns;

	g_usleep(200);
	now_ns = tracker_now(bench.tracker);
	g_usleep(200);
	return now_ns;
}

struct tracker_status status(void)
{
	struct tracker_status figures;

	while (sd_event_run(bench.loop, 0) > 0)
		continue;
	tracker_get_status(bench.tracker, &figures);
	return figures;
}

void settle(void)
{
	while (status().images_pending)
		sd_event_run(bench.loop, 1000);
}

enum history_answer find(const struct shot *shot, int tid, int64_t at_ns,
			 struct history_code *ret_code)
{
	return history_find_code(shot->history,
				 history_find_thread(shot->history, tid, at_ns, at_ns),
				 (uintptr_t)bench.slot, at_ns, at_ns, ret_code);
}

char *image_at(const struct shot *shot, int tid, int64_t at_ns, const char *column)
{
	g_autofree char *query = g_strdup_printf("SELECT %s FROM images WHERE id = ?", column);
	g_autoptr(sqlite3_stmt) row = NULL;
	struct history_code code;

	g_assert_cmpint(find(shot, tid, at_ns, &code), ==, HISTORY_FOUND);
	row = sql_query(shot->raw, NULL, query, "l", code.image);
	g_assert_true(sql_next(row));
	return g_strdup(sql_text(row, 0, NULL));
}

char *read_image(const struct shot *shot, const char *name)
{
	g_autofree char *path = g_build_filename(shot->stage->images, name, NULL);
	char *bytes;

	g_assert_nonnull(name);
	g_assert_true(g_file_get_contents(path, &bytes, NULL, NULL));
	return bytes;
}

void assert_code(const struct shot *shot, int tid, int64_t at_ns, char fill)
{
	g_autofree char *name = image_at(shot, tid, at_ns, "content");
	g_autofree char *missing = image_at(shot, tid, at_ns, "missing"), *bytes = NULL;
	struct history_code code;

	g_assert_cmpstr(missing, ==, NULL);
	bytes = read_image(shot, name);
	find(shot, tid, at_ns, &code);
	g_assert_cmpint(bytes[code.file_offset + (uintptr_t)bench.slot - code.start], ==, fill);
}

void assert_missing(const struct shot *shot, int64_t at_ns, const char *why)
{
	g_autofree char *missing = image_at(shot, getpid(), at_ns, "missing");

	g_assert_nonnull(missing);
	g_assert_nonnull(strstr(missing, why));
}

char *path_of(const char *name)
{
	return g_build_filename("/tmp", name, NULL);
}

void write_file(const char *name, char fill, size_t size)
{
	g_autofree char *path = path_of(name), *bytes = g_strnfill(size, fill);
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT, 0600);

	g_assert_true(write_all(fd, bytes, size));
}

void remove_file(const char *name)
{
	g_autofree char *path = path_of(name);

	g_assert_cmpint(unlink(path), ==, 0);
}

void map_slot(int protection, int fd)
{
	int flags = MAP_FIXED | MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0);

	g_assert_true(mmap(bench.slot, FILE_SIZE, protection, flags, fd, 0) == bench.slot);
}

int64_t map_file(const char *name)
{
	g_autofree char *path = path_of(name);
	AUTO_FD int fd = open(path, O_RDONLY);

	map_slot(PROT_READ | PROT_EXEC, fd);
	return moment();
}

int64_t map_and_drop(const char *name, char fill, size_t size)
{
	int64_t at_ns;

	write_file(name, fill, size);
	at_ns = map_file(name);
	settle();
	map_slot(PROT_NONE, -1);
	return at_ns;
}

static void test_not_allowed(void)
{
	g_test_skip("this user may not make namespaces, or follow every process with perf events");
}

/* Go on in a child that sees no other process, and has an empty /tmp. */
static bool isolate(void)
{
	g_autofree char *directory = NULL;
	int child, result;

	if (unshare(CLONE_NEWPID | CLONE_NEWNS) < 0)
		return false;
	directory = g_dir_make_tmp(NULL, NULL);
	child = fork();
	if (child) {
		g_assert_cmpint(waitpid(child, &result, 0), ==, child);
		remove_tree(directory, NULL);
		_exit(WIFEXITED(result) ? WEXITSTATUS(result) : EXIT_FAILURE);
	}
	g_assert_no_errno(prctl(PR_SET_PDEATHSIG, SIGKILL));
	g_assert_no_errno(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	g_assert_no_errno(mount("proc", "/proc", "proc", 0, NULL));
	g_assert_no_errno(mount(directory, "/tmp", NULL, MS_BIND, NULL));
	return true;
}

static bool start_tracker(void)
{
	g_autofree char *store = path_of("store");
	g_autoptr(GError) error = NULL;

	bench.slot = mmap(NULL, FILE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	bench.options = HISTORY_DEFAULTS;
	bench.options.max_image_size = MAX_IMAGE_SIZE;
	bench.options.max_jit_size = 4 * MIB;
	bench.store = store_open(store, true, &error);
	sd_event_new(&bench.loop);
	bench.tracker = tracker_start(bench.loop, bench.store, &bench.options, &error);
	if (!error || (error->code != EACCES && error->code != EPERM))
		g_assert_no_error(error);
	if (bench.tracker) {
		struct room *room = held_files_room(tracker_held_files(bench.tracker));

		room_set_bounds(room, &(struct store_config){ .max_size.bytes = UINT64_MAX });
		room_measured(room, 0);
	}
	return bench.tracker;
}

int bench_run(int argc, char **argv, void (*add_tests)(void))
{
	bool isolated = isolate();
	int result;

	g_test_init(&argc, &argv, NULL);
	if (isolated && start_tracker())
		add_tests();
	else
		g_test_add_func("/tracker/live", test_not_allowed);
	result = g_test_run();
	tracker_free(bench.tracker);
	sd_event_unref(bench.loop);
	store_free(bench.store);
	return result;
}
