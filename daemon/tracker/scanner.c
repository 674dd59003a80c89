#include "daemon/tracker/scanner.h"

#include <string.h>
#include <sys/eventfd.h>

#include "daemon/runtime/proc.h"
#include "daemon/runtime/pulse.h"
#include "daemon/tracker/facts.h"
#include "daemon/tracker/moved_text.h"

/* So that the event loop is not held for long. */
#define FINDINGS_AT_ONCE 64

struct scanner {
	const struct perf_clock *clock;
	GThreadPool *scans, *cgroups, *moves;
	GAsyncQueue *findings;
	int fd;
	int stopping; /* atomic */
};

struct scan_request {
	GArray *pids;
	bool everything;
};

void finding_free(struct finding *finding)
{
	if (!finding)
		return;
	g_clear_pointer(&finding->threads, g_array_unref);
	g_clear_pointer(&finding->maps, g_array_unref);
	g_free(finding->cgroup);
	g_free(finding);
}

static struct finding *finding_new(const struct scanner *scanner, enum finding_kind kind, int pid)
{
	struct finding *finding = g_new0(struct finding, 1);

	finding->kind = kind;
	finding->pid = pid;
	finding->read_ns = perf_clock_now(scanner->clock);
	return finding;
}

static void report(struct scanner *scanner, struct finding *finding)
{
	g_async_queue_push(scanner->findings, finding);
	eventfd_write(scanner->fd, 1);
}

/* "TID (COMM) STATE ...". A zombie has had its EXIT record. */
static bool read_thread(int pid, int tid, struct found_thread *ret)
{
	g_autofree char *name = g_strdup_printf("task/%d/stat", tid);
	g_autofree char *stat = proc_read(pid, name);
	char *open = stat ? strchr(stat, '(') : NULL, *close = open ? strrchr(open, ')') : NULL;

	if (!close || g_str_has_prefix(close, ") Z") || g_str_has_prefix(close, ") X"))
		return false;
	*close = '\0';
	ret->tid = tid;
	g_strlcpy(ret->comm, open + 1, sizeof(ret->comm));
	return true;
}

static void restore_moved_text(int tid, GArray *maps)
{
	struct maps_entry *entries = (struct maps_entry *)maps->data;
	g_autoptr(GArray) moved = NULL;
	bool is_possible = false;

	for (unsigned i = 0; i < maps->len; i++)
		is_possible |= !entries[i].is_writable && may_hold_moved_text(&entries[i].file);
	moved = is_possible ? moved_text_find(tid) : NULL;
	for (unsigned i = 0, next = 0; moved && i < maps->len && next < moved->len; i++) {
		struct maps_entry *original = &g_array_index(moved, struct maps_entry, next);
		const struct maps_entry copy = entries[i];

		next += original->start <= copy.start;
		if (original->start == copy.start && original->end == copy.end) {
			entries[i] = *original;
			*original = copy;
		}
	}
}

static struct finding *read_process(const struct scanner *scanner, int pid)
{
	struct finding *finding = finding_new(scanner, FOUND_PROCESS, pid);
	g_autofree char *directory = g_strdup_printf("/proc/%d/task", pid);
	g_autoptr(GArray) tids = proc_list_ids(directory);
	struct found_thread thread;

	finding->threads = g_array_new(false, false, sizeof(thread));
	/* The leader comes first. If it does not, the id now belongs to another process's thread.
	 */
	if (!tids || !tids->len || g_array_index(tids, int, 0) != pid)
		return finding;
	for (unsigned i = 0; i < tids->len; i++)
		if (read_thread(pid, g_array_index(tids, int, i), &thread))
			g_array_append_val(finding->threads, thread);
	if (finding->threads->len) {
		int tid = g_array_index(finding->threads, struct found_thread, 0).tid;

		finding->maps = maps_read_unless_stuck(tid, true);
		if (finding->maps)
			restore_moved_text(tid, finding->maps);
		finding->cgroup = cgroup_read(tid);
	}
	return finding;
}

static void run_scan(void *data, void *context)
{
	g_autofree struct scan_request *request = data;
	g_autoptr(GArray) pids = request->pids;
	g_autoptr(GArray) listed = request->everything ? proc_list_ids("/proc") : NULL;
	g_autoptr(GHashTable) done = g_hash_table_new(NULL, NULL);
	struct scanner *scanner = context;

	if (listed)
		g_array_prepend_vals(pids, listed->data, listed->len);
	for (unsigned i = 0; i < pids->len && !g_atomic_int_get(&scanner->stopping); i++)
		if (g_hash_table_add(done, GINT_TO_POINTER(g_array_index(pids, int, i))))
			report(scanner, read_process(scanner, g_array_index(pids, int, i)));
	report(scanner, finding_new(scanner, FOUND_ALL, 0));
}

static void run_cgroup(void *pid, void *scanner)
{
	struct finding *finding = finding_new(scanner, FOUND_CGROUP, GPOINTER_TO_INT(pid));

	finding->cgroup = cgroup_read(finding->pid);
	report(scanner, finding);
}

static void run_moves(void *pid, void *scanner)
{
	struct finding *finding = finding_new(scanner, FOUND_MOVED, GPOINTER_TO_INT(pid));

	finding->maps = moved_text_find(finding->pid);
	report(scanner, finding);
}

struct scanner *scanner_new(const struct perf_clock *clock, GError **error)
{
	int fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	struct scanner *scanner;

	if (fd < 0) {
		set_error_errno(error, "cannot make an eventfd");
		return NULL;
	}
	scanner = g_new0(struct scanner, 1);
	scanner->clock = clock;
	scanner->fd = fd;
	scanner->findings = g_async_queue_new_full((GDestroyNotify)finding_free);
	scanner->scans = threads_start(run_scan, scanner, 1);
	scanner->cgroups = threads_start(run_cgroup, scanner, 1);
	scanner->moves = threads_start(run_moves, scanner, 1);
	return scanner;
}

void scanner_free(struct scanner *scanner)
{
	if (!scanner)
		return;
	g_atomic_int_set(&scanner->stopping, true);
	g_thread_pool_free(scanner->scans, false, true);
	g_thread_pool_free(scanner->cgroups, true, true);
	g_thread_pool_free(scanner->moves, true, true);
	g_async_queue_unref(scanner->findings);
	close_fd(&scanner->fd);
	g_free(scanner);
}

void scanner_scan(struct scanner *scanner, GArray *pids, bool everything)
{
	struct scan_request request = { pids, everything };

	g_thread_pool_push(scanner->scans, g_memdup2(&request, sizeof(request)), NULL);
}

void scanner_read_cgroup(struct scanner *scanner, int pid)
{
	g_thread_pool_push(scanner->cgroups, GINT_TO_POINTER(pid), NULL);
}

void scanner_find_moved_text(struct scanner *scanner, int pid)
{
	g_thread_pool_push(scanner->moves, GINT_TO_POINTER(pid), NULL);
}

int scanner_fd(const struct scanner *scanner)
{
	return scanner->fd;
}

GPtrArray *scanner_take(struct scanner *scanner)
{
	GPtrArray *findings = g_ptr_array_new_with_free_func((GDestroyNotify)finding_free);
	struct finding *finding;
	eventfd_t count;

	eventfd_read(scanner->fd, &count);
	while (findings->len < FINDINGS_AT_ONCE &&
	       (finding = g_async_queue_try_pop(scanner->findings)))
		g_ptr_array_add(findings, finding);
	if (findings->len == FINDINGS_AT_ONCE)
		eventfd_write(scanner->fd, 1);
	return findings;
}
