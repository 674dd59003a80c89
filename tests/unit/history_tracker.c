/* What the live tracker keeps, and when it says that it does not know. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/store/content.h"
#include "tests/support/tracker_bench.h"

#define BACKLOG_FILES 10
#define BACKLOG_FILE_SIZE (32 * MIB)

static void test_one_path_three_files(void)
{
	int64_t first = map_and_drop("program", 'a', FILE_SIZE);
	int64_t in_place = map_and_drop("program", 'b', FILE_SIZE), replaced;
	AUTO(shot) struct shot *shot = NULL;
	struct history_code code;

	remove_file("program");
	replaced = map_and_drop("program", 'c', FILE_SIZE);
	remove_file("program");
	shot = take_shot();
	assert_code(shot, getpid(), first, 'a');
	assert_code(shot, getpid(), in_place, 'b');
	assert_code(shot, getpid(), replaced, 'c');
	g_assert_cmpint(
		history_find_code(shot->history,
				  history_find_thread(shot->history, getpid(), first, replaced),
				  (uintptr_t)bench.slot, first, replaced, &code),
		==, HISTORY_AMBIGUOUS);
}

static void test_overwritten_while_mapped(void)
{
	AUTO(shot) struct shot *shot = NULL;
	int64_t before, after, restored;

	write_file("library", 'd', FILE_SIZE);
	before = map_file("library");
	settle();
	write_file("library", 'e', FILE_SIZE);
	settle();
	after = moment();
	restored = map_and_drop("library", 'd', FILE_SIZE);
	shot = take_shot();
	assert_code(shot, getpid(), before, 'd');
	assert_code(shot, getpid(), restored, 'd');
	assert_missing(shot, after, "overwritten");
}

/* The loop does not run in between, so the tracker comes too late. */
static void test_gone_or_changed_before_it_is_opened(void)
{
	AUTO(shot) struct shot *shot = NULL;
	int64_t gone, changed;

	write_file("gone", 'f', FILE_SIZE);
	write_file("changed", 'g', FILE_SIZE);
	gone = map_file("gone");
	changed = map_file("changed");
	map_slot(PROT_NONE, -1);
	remove_file("gone");
	write_file("gone", 'h', FILE_SIZE);
	g_usleep(20000); /* more than a tick of the clock that dates files */
	write_file("changed", 'i', FILE_SIZE);
	shot = take_shot();
	assert_missing(shot, gone, "before it could be");
	assert_missing(shot, changed, "overwritten");
}

/* The file's time and the record's are on different clocks, and microseconds apart. */
static void test_mapped_as_soon_as_written(void)
{
	AUTO(shot) struct shot *shot = NULL;
	int64_t times[50];

	for (size_t i = 0; i < G_N_ELEMENTS(times); i++) {
		AUTO_FD int fd = memfd_create("fresh", 0);
		struct stat status;

		/* A file whose times were asked for gets exact ones at its next change. */
		g_assert_no_errno(fstat(fd, &status));
		g_assert_true(write_all(fd, "u", 1));
		map_slot(PROT_READ | PROT_EXEC, fd);
		times[i] = moment();
		settle();
	}
	shot = take_shot();
	for (size_t i = 0; i < G_N_ELEMENTS(times); i++)
		assert_code(shot, getpid(), times[i], 'u');
}

static void test_limits(void)
{
	int64_t large = map_and_drop("large", 'j', MAX_IMAGE_SIZE + 1), over_quota;
	struct history_config tight = bench.options;
	AUTO(shot) struct shot *shot = NULL;

	tight.image_quota = FILE_SIZE - 1;
	tracker_set_options(bench.tracker, &tight);
	over_quota = map_and_drop("over-quota", 'k', FILE_SIZE);
	tracker_set_options(bench.tracker, &bench.options);
	shot = take_shot();
	assert_missing(shot, large, "too large");
	assert_missing(shot, over_quota, "quota");
}

/* Any daemon on this machine opens the file too. From outside our namespace, that has no pid. */
static void await_own_open(int watcher)
{
	struct fanotify_event_metadata event = { 0 };

	while (event.pid != getpid()) {
		if (read(watcher, &event, sizeof(event)) > 0)
			close(event.fd);
		else
			sd_event_run(bench.loop, 1000);
	}
}

static void test_new_file_passes_a_backlog(void)
{
	AUTO_FD int watcher = fanotify_init(FAN_NONBLOCK, O_RDONLY);
	struct history_config roomy = bench.options;
	g_autofree char *path = path_of("urgent");
	AUTO(shot) struct shot *shot = NULL;
	int64_t at_ns;

	roomy.max_image_size = BACKLOG_FILE_SIZE;
	tracker_set_options(bench.tracker, &roomy);
	for (int i = 0; i < BACKLOG_FILES; i++) {
		AUTO_FD int fd = memfd_create("backlog", 0);

		g_assert_no_errno(ftruncate(fd, BACKLOG_FILE_SIZE));
		g_assert_true(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE, fd, 0) != MAP_FAILED);
	}
	write_file("urgent", 't', FILE_SIZE);
	at_ns = map_file("urgent");
	g_assert_no_errno(fanotify_mark(watcher, FAN_MARK_ADD, FAN_OPEN, AT_FDCWD, path));
	await_own_open(watcher);
	give_up_unless(status().images_pending > 1, "the backlog was done first");
	map_slot(PROT_NONE, -1);
	remove_file("urgent");
	settle();
	shot = take_shot();
	tracker_set_options(bench.tracker, &bench.options);
	assert_code(shot, getpid(), at_ns, 't');
}

static void test_child_that_is_gone(void)
{
	AUTO(thread_facts) struct thread_facts *facts = NULL;
	AUTO(shot) struct shot *shot = NULL;
	const struct history_thread *thread;
	int child;

	write_file("inherited", 'l', FILE_SIZE);
	map_file("inherited");
	child = fork();
	if (!child)
		_exit(prctl(PR_SET_NAME, "renamed"));
	waitpid(child, NULL, 0);
	facts = tracker_describe(bench.tracker, child);
	g_assert_cmpstr(facts->comm, ==, "renamed");
	shot = take_shot();
	thread = history_find_thread(shot->history, child, moment(), TIME_MAX);
	g_assert_cmpstr(thread->comm, ==, "renamed");
	assert_code(shot, child, thread->exit_ns, 'l');
}

static void test_anonymous_code(void)
{
	g_autofree char *map = g_strdup_printf("/tmp/perf-%d.map", getpid());
	g_autofree char *late = NULL, *name = NULL, *symbols = NULL;
	AUTO(shot) struct shot *shot = NULL;
	int64_t at_ns;

	map_slot(PROT_READ | PROT_WRITE | PROT_EXEC, -1);
	memset(bench.slot, 'm', FILE_SIZE);
	at_ns = moment();
	g_assert_true(g_file_set_contents(map, "1000 10 compiled\n", -1, NULL));
	shot = take_shot();
	unlink(map);
	assert_code(shot, getpid(), at_ns, 'm');
	late = image_at(shot, getpid(), at_ns, "late");
	name = image_at(shot, getpid(), at_ns, "symbols");
	symbols = read_image(shot, name);
	g_assert_cmpstr(late, ==, "1");
	g_assert_cmpstr(symbols, ==, "1000 10 compiled\n");
}

static void test_switches(void)
{
	int64_t from_ns = moment();
	AUTO(shot) struct shot *shot = NULL;
	g_autoptr(sqlite3_stmt) row = NULL;

	for (int i = 0; i < 20; i++)
		g_usleep(1000);
	shot = take_shot();
	row = sql_query(shot->raw, NULL,
			"SELECT sum(prev_tid = ?1), sum(next_tid = ?1) FROM switches JOIN "
			"switch_spans USING (cpu)"
			" WHERE at_ns > ?2 AND at_ns >= from_ns",
			"il", getpid(), from_ns);
	g_assert_true(sql_next(row));
	g_assert_cmpint(sql_int(row, 0, 0), >=, 20);
	g_assert_cmpint(ABS(sql_int(row, 0, 0) - sql_int(row, 1, 0)), <=, 2);
}

static void flood(void)
{
	bench.flood_from_ns = bench.flood_from_ns ?: moment();
	for (int i = 0; i < 20000 * (int)g_get_num_processors() && i < 400000; i++)
		map_slot(PROT_READ | PROT_EXEC, -1);
}

static void test_lost_records(void)
{
	uint64_t scans = status().scans;
	AUTO(shot) struct shot *shot = NULL;
	int64_t before, during, noticed, after;
	struct tracker_status unused;
	struct history_code code;

	write_file("unannounced", 'o', FILE_SIZE);
	before = map_and_drop("announced", 'n', FILE_SIZE);
	flood();
	during = map_file("unannounced");
	tracker_get_status(bench.tracker, &unused);
	noticed = bench.flood_until_ns = moment();
	while (status().scans == scans)
		sd_event_run(bench.loop, 1000);
	after = moment();
	shot = take_shot();
	assert_code(shot, getpid(), before, 'n');
	g_assert_cmpint(find(shot, getpid(), during, &code), ==, HISTORY_LOST);
	assert_code(shot, getpid(), noticed, 'o');
	assert_code(shot, getpid(), after, 'o');
}

/* The scan finds a third file, which says nothing about the time before its record. */
static void test_replaced_between_loss_and_scan(void)
{
	uint64_t scans = status().scans;
	AUTO(shot) struct shot *shot = NULL;
	struct tracker_status unused;
	int64_t noticed, replaced;
	struct history_code code;

	write_file("unseen", 'r', FILE_SIZE);
	write_file("successor", 's', FILE_SIZE);
	flood();
	map_file("unseen");
	tracker_get_status(bench.tracker, &unused);
	noticed = bench.flood_until_ns = moment();
	replaced = map_file("successor");
	while (status().scans == scans)
		sd_event_run(bench.loop, 1000);
	shot = take_shot();
	g_assert_cmpint(find(shot, getpid(), noticed, &code), ==, HISTORY_LOST);
	assert_code(shot, getpid(), replaced, 's');
}

static void test_log_is_bounded(void)
{
	g_autofree char *bytes = g_strnfill(FILE_SIZE, 'p'), *name = content_name(bytes, FILE_SIZE);
	int64_t old = map_and_drop("old", 'p', FILE_SIZE), recent;
	struct history_config small = bench.options;
	AUTO(shot) struct shot *shot = NULL;
	struct history_code code;

	g_assert_true(held_files_contain(tracker_held_files(bench.tracker), name));
	small.max_log_size = 256 * KIB;
	tracker_set_options(bench.tracker, &small);
	for (int i = 0; i < 5000; i++) {
		map_slot(PROT_READ | PROT_EXEC, -1);
		sd_event_run(bench.loop, 0);
	}
	write_file("recent", 'q', FILE_SIZE);
	recent = map_file("recent");
	shot = take_shot();
	g_assert_cmpint(find(shot, getpid(), old, &code), ==, HISTORY_TOO_OLD);
	assert_code(shot, getpid(), recent, 'q');
	while (held_files_contain(tracker_held_files(bench.tracker), name))
		sd_event_run(bench.loop, 10000);
	g_assert_cmpuint(status().log_size, <, 2 * small.max_log_size);
}

static void test_cgroup_names(void)
{
#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	static const char *const cases[][3] = {
		{ "/", NULL, NULL },
		{ "/system.slice/nginx.service/workers", "nginx.service", NULL },
		{ "/user.slice/user@7.service/app.slice/mail.service", "mail.service", NULL },
		{ "/system.slice/docker-" ID ".scope", "docker-" ID ".scope", ID },
		{ "/kubepods/burstable/pod12ab/" ID, NULL, ID },
		{ "/lxc.payload.web/init.scope", "init.scope", "web" },
		{ "/machine.slice/machine-db.scope/payload", "machine-db.scope", "db" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *unit = cgroup_unit(cases[i][0]),
				*container = cgroup_container(cases[i][0]);

		g_assert_cmpstr(unit, ==, cases[i][1]);
		g_assert_cmpstr(container, ==, cases[i][2]);
	}
}

static void add_tests(void)
{
	g_test_add_func("/tracker/cgroup-names", test_cgroup_names);
	g_test_add_func("/tracker/one-path-three-files", test_one_path_three_files);
	g_test_add_func("/tracker/overwritten-while-mapped", test_overwritten_while_mapped);
	g_test_add_func("/tracker/gone-or-changed", test_gone_or_changed_before_it_is_opened);
	g_test_add_func("/tracker/mapped-as-soon-as-written", test_mapped_as_soon_as_written);
	g_test_add_func("/tracker/limits", test_limits);
	g_test_add_func("/tracker/backlog", test_new_file_passes_a_backlog);
	g_test_add_func("/tracker/child-that-is-gone", test_child_that_is_gone);
	g_test_add_func("/tracker/anonymous-code", test_anonymous_code);
	g_test_add_func("/tracker/switches", test_switches);
	g_test_add_func("/tracker/lost-records", test_lost_records);
	g_test_add_func("/tracker/replaced-before-scan", test_replaced_between_loss_and_scan);
	g_test_add_func("/tracker/log-is-bounded", test_log_is_bounded);
}

int main(int argc, char **argv)
{
	return bench_run(argc, argv, add_tests);
}
