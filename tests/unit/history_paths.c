/* No path of a process leads the tracker to a file that the process did not map, or to a FIFO. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/store/content.h"
#include "daemon/images/mapped_file.h"
#include "tests/support/tracker_bench.h"

#define SECRET '!' /* fills a file that no process maps */

/* Runs @act in a child with mounts of its own, and returns once it has. The child then waits. */
static int start_tenant(void (*act)(void))
{
	int child = fork(), result;

	if (!child) {
		g_assert_no_errno(unshare(CLONE_NEWNS));
		act();
		raise(SIGSTOP);
	}
	g_assert_true(waitpid(child, &result, WUNTRACED) == child && WIFSTOPPED(result));
	return child;
}

static void end_tenant(int child)
{
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
}

static void assert_secret_is_not_kept(const struct shot *shot)
{
	g_autofree char *bytes = g_strnfill(FILE_SIZE, SECRET),
			*name = content_name(bytes, FILE_SIZE);
	g_autofree char *path = g_build_filename(shot->stage->store->pool, name, NULL);

	g_assert_false(g_file_test(path, G_FILE_TEST_EXISTS));
}

static int make_link(const char *path)
{
	return symlink("/tmp/secret", path);
}

static int make_hard_link(const char *path)
{
	return link("/tmp/secret", path);
}

static int make_fifo(const char *path)
{
	return mkfifo(path, 0600);
}

static int (*const impostors[])(const char *) = { make_link, make_hard_link, make_fifo };

/* The loop does not run in between, so only the path is left to go by. */
static void test_path_leads_elsewhere(void)
{
	static const char *const names[] = { "swapped", "jit-1.dump" };
	static const uint32_t dump[] = { 0x4a695444, 1, 40 };

	write_file("secret", SECRET, FILE_SIZE);
	for (size_t i = 0; i < G_N_ELEMENTS(impostors) * G_N_ELEMENTS(names); i++) {
		const char *name = names[i % G_N_ELEMENTS(names)];
		g_autofree char *path = path_of(name);
		AUTO(shot) struct shot *shot = NULL;
		g_autoptr(sqlite3_stmt) complaint = NULL;
		int child;

		g_assert_true(g_file_set_contents(path, (const char *)dump, sizeof(dump), NULL));
		child = fork();
		if (!child)
			_exit(!map_file(name));
		waitpid(child, NULL, 0);
		remove_file(name);
		g_assert_no_errno(impostors[i / G_N_ELEMENTS(names)](path));
		shot = take_shot();
		remove_file(name);
		assert_secret_is_not_kept(shot);
		complaint = sql_query(shot->raw, NULL, "SELECT 1 FROM notes WHERE instr(text, ?)",
				      "s", path);
		g_assert_false(sql_next(complaint));
	}
}

/* /proc tells of a file by its inode number, which its owner can choose on a new filesystem. */
static void test_same_number_on_another_filesystem(void)
{
	struct sideband_file file = { .path = "/tmp/secret" };
	const struct sighting gone = { .tid = INT32_MAX, .scanned = true };
	AUTO_FD int right = -1;
	struct stat status;

	write_file("secret", SECRET, FILE_SIZE);
	g_assert_no_errno(stat(file.path, &status));
	file.inode = status.st_ino;
	file.device = status.st_dev;
	right = mapped_file_open(&file, &gone);
	g_assert_cmpint(right, >=, 0);
	file.device++;
	g_assert_cmpint(mapped_file_open(&file, &gone), ==, -1);
}

static void test_kernels_file_is_not_opened(void)
{
	const struct sideband_file file = { .path = "/proc/version", .build_id_size = 1 };
	AUTO_FD int watcher = inotify_init1(IN_NONBLOCK);
	struct inotify_event opened;

	g_assert_no_errno(inotify_add_watch(watcher, file.path, IN_OPEN));
	g_assert_cmpint(mapped_file_open(&file, &(struct sighting){ .tid = INT32_MAX }), ==, -1);
	g_assert_cmpint(read(watcher, &opened, sizeof(opened)), ==, -1);
}

static int make_mount(const char *path)
{
	write_file(strrchr(path, '/'), 'v', 1);
	return mount("/tmp/secret", path, NULL, MS_BIND, NULL);
}

static int make_another_users(const char *path)
{
	write_file(strrchr(path, '/'), SECRET, FILE_SIZE);
	return chown(path, 1, 1);
}

static int make_stale(const char *path)
{
	const struct timespec before = { time(NULL) - 10, 0 };

	write_file(strrchr(path, '/'), SECRET, FILE_SIZE);
	return utimensat(AT_FDCWD, path, (struct timespec[]){ before, before }, 0);
}

static int (*make_perf_map)(const char *);

static void write_code(void)
{
	map_slot(PROT_READ | PROT_WRITE | PROT_EXEC, -1);
	memset(bench.slot, 'w', FILE_SIZE);
}

static void write_code_and_perf_map(void)
{
	g_autofree char *path = g_strdup_printf("/tmp/perf-%d.map", getpid());

	write_code();
	g_assert_no_errno(make_perf_map(path));
}

static void test_perf_map_is_another_file(void)
{
	static int (*const ways[])(const char *) = {
		make_mount, make_link, make_fifo, make_another_users, make_stale, make_hard_link
	};

	write_file("secret", SECRET, FILE_SIZE);
	for (size_t i = 0; i < G_N_ELEMENTS(ways); i++) {
		AUTO(shot) struct shot *shot = NULL;
		int64_t at_ns;
		int child;

		make_perf_map = ways[i];
		child = start_tenant(write_code_and_perf_map);
		at_ns = moment();
		shot = take_shot();
		end_tenant(child);
		assert_code(shot, child, at_ns, 'w');
		assert_secret_is_not_kept(shot);
	}
}

static int make_huge(const char *path)
{
	write_file(strrchr(path, '/'), '\n', 1);
	return truncate(path, (off_t)1 << 40);
}

static void test_perf_map_is_bounded(void)
{
	AUTO(shot) struct shot *shot = NULL;
	g_autofree char *name = NULL, *path = NULL;
	struct stat kept;
	int64_t at_ns;
	int child;

	make_perf_map = make_huge;
	child = start_tenant(write_code_and_perf_map);
	at_ns = moment();
	shot = take_shot();
	end_tenant(child);
	name = image_at(shot, child, at_ns, "symbols");
	path = g_build_filename(shot->stage->images, name, NULL);
	g_assert_no_errno(stat(path, &kept));
	g_assert_cmpint(kept.st_size, ==, 64 * MIB);
}

/* This process runs last, and has more code than a snapshot may read. */
static void test_subject_comes_first(void)
{
	const size_t size = 2 * bench.options.max_jit_size;
	const int child = start_tenant(write_code);
	void *code = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	AUTO(shot) struct shot *shot = NULL;
	int64_t at_ns;

	memset(code, 'c', size);
	at_ns = moment();
	shot = take_shot_about(child);
	end_tenant(child);
	munmap(code, size);
	assert_code(shot, child, at_ns, 'w');
}

static void add_tests(void)
{
	g_test_add_func("/paths/path-leads-elsewhere", test_path_leads_elsewhere);
	g_test_add_func("/paths/same-number", test_same_number_on_another_filesystem);
	g_test_add_func("/paths/kernels-file", test_kernels_file_is_not_opened);
	g_test_add_func("/paths/perf-map-is-another-file", test_perf_map_is_another_file);
	g_test_add_func("/paths/perf-map-is-bounded", test_perf_map_is_bounded);
	g_test_add_func("/paths/subject-comes-first", test_subject_comes_first);
}

int main(int argc, char **argv)
{
	return bench_run(argc, argv, add_tests);
}
