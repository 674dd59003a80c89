/* Rules on functions: keeps the probes on whichever file has the rule's path. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/runtime/guarded_call.h"
#include "daemon/runtime/proc.h"
#include "daemon/trigger/function/function_search.h"
#include "daemon/trigger/function/placement.h"
#include "daemon/trigger/source.h"

/* For what inotify cannot see, such as a link further up the path that is turned. */
#define CHECK_INTERVAL_NS (2 * NS_PER_S)
/* A file is still counted as open for writing for a moment after the notice of its close. */
#define CLOSING_NS (50 * NS_PER_MS)
/* A search that failed may work later: its worker was killed, or debug symbols were installed. */
#define LONGEST_RETRY_WAIT_NS (3600 * NS_PER_S)

struct function_source {
	struct event_source source;
	struct rule *rule;
	const struct source_context *context;
	struct placement *placement;
	struct stat tried; /* the file that was last searched */
	int64_t retry_at_ns, retry_wait_ns;
	struct watch changes;
	int file_watch;
	struct timer timer;
};

/* On overlayfs even chmod makes new processes map another inode, so the time of change counts. */
static bool same_bytes(const struct stat *a, const struct stat *b)
{
	return same_file(a, b) && a->st_size == b->st_size &&
	       a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static void watch_file(struct function_source *source, const char *path)
{
	int previous = source->file_watch;

	source->file_watch =
		inotify_add_watch(source->changes.fd, path, IN_MODIFY | IN_CLOSE_WRITE);
	if (previous >= 0 && previous != source->file_watch)
		inotify_rm_watch(source->changes.fd, previous);
}

static bool probe_file(struct function_source *source, GPtrArray *remarks, GError **error)
{
	const struct rule_config *config = source->rule->config;
	const char *path = config->function.image;
	g_autofree struct function_reply *reply = g_new0(struct function_reply, 1);
	AUTO_FD int found = -1;
	AUTO_FD int image = -1;

	if (!S_ISREG(source->tried.st_mode))
		return fail(error, "%s is not a regular file", path);
	watch_file(source, path);
	found = open(path, O_PATH | O_CLOEXEC);
	image = reopen_regular(found);
	if (image < 0 || fstat(image, &source->tried) < 0)
		return fail_errno(error, "cannot read %s", path);
	if (!placement_hold(source->placement, image, &source->tried, remarks, error) ||
	    !function_search(config, image, &source->context->config->worker, reply, error) ||
	    !placement_arm(source->placement, &source->tried, reply, error)) {
		placement_drop(source->placement, &source->tried);
		return false;
	}
	function_search_remark(config, reply, remarks);
	return true;
}

/* A guarded call: the path may lead to a dead mount, and other rules need this thread. */
struct look {
	char *path;
	int changes;
	struct stat status;
	int error;
};

static void look_run(void *context)
{
	struct look *look = context;
	g_autofree char *directory = g_path_get_dirname(look->path);
	struct statx unused;

	inotify_add_watch(look->changes, directory, IN_CREATE | IN_MOVED_TO | IN_ONLYDIR);
	/* An answer from the cache would not show that the file can be opened. */
	if (statx(AT_FDCWD, look->path, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &unused) < 0 ||
	    stat(look->path, &look->status) < 0)
		look->error = errno;
}

static void look_free(void *context)
{
	struct look *look = context;

	close_fd(&look->changes);
	g_free(look->path);
	g_free(look);
}

static bool look_at(const struct function_source *source, struct stat *ret_status, GError **error)
{
	const char *path = source->rule->config->function.image;
	struct look *look = g_new0(struct look, 1);

	look->path = g_strdup(path);
	look->changes = fcntl(source->changes.fd, F_DUPFD_CLOEXEC, 0);
	if (!guarded_call_run((struct guarded_call){ look_run, look_free, look, path, 0 }))
		return fail(error, "cannot read %s: its filesystem does not answer", path);
	*ret_status = look->status;
	errno = look->error;
	if (errno)
		set_error_errno(error, "cannot read %s", path);
	look_free(look);
	return !*error;
}

static void search(struct function_source *source, const struct stat *file, GPtrArray *remarks,
		   GError **error)
{
	source->retry_wait_ns = same_bytes(file, &source->tried)
					? MIN(2 * source->retry_wait_ns, LONGEST_RETRY_WAIT_NS)
					: CHECK_INTERVAL_NS / 2;
	source->tried = *file;
	source->retry_at_ns =
		probe_file(source, remarks, error) ? TIME_MAX : now_ns() + source->retry_wait_ns;
	if (*error && (*error)->code == EAGAIN)
		source->retry_at_ns = 0;
}

static bool is_settled(const struct function_source *source, const struct stat *file)
{
	return same_bytes(file, &source->tried) && now_ns() < source->retry_at_ns &&
	       (source->retry_at_ns != TIME_MAX || placement_has(source->placement, file));
}

static void check(void *context)
{
	struct function_source *source = context;
	g_autoptr(GPtrArray) remarks = g_ptr_array_new_null_terminated(1, g_free, true);
	g_autoptr(GError) error = NULL;
	g_autofree char *note = NULL;
	struct stat status;

	timer_set(&source->timer, now_ns() + CHECK_INTERVAL_NS);
	if (!look_at(source, &status, &error))
		source->tried = (struct stat){ 0 };
	else if (is_settled(source, &status))
		return;
	else
		search(source, &status, remarks, &error);
	if (!error && remarks->len)
		note = g_strjoinv("; ", (char **)remarks->pdata);
	rule_report(source->rule, error ? error->message : NULL, note);
}

static void take_changes(void *context, UNUSED uint32_t events)
{
	struct function_source *source = context;
	const char *name = strrchr(source->rule->config->function.image, '/') + 1;
	_Alignas(struct inotify_event) char bytes[4096];
	ssize_t size = read(source->changes.fd, bytes, sizeof(bytes));
	const struct inotify_event *change;
	bool complete = false;

	for (ssize_t at = 0; at < size; at += (ssize_t)(sizeof(*change) + change->len)) {
		change = (const struct inotify_event *)(bytes + at);
		/* Where there was no lease, this is the first that is heard of a writer. */
		if (change->mask & IN_MODIFY && source->tried.st_ino) {
			placement_drop(source->placement, &source->tried);
			source->tried = (struct stat){ 0 };
		}
		complete |= change->mask & IN_CLOSE_WRITE ||
			    (change->len && strcmp(change->name, name) == 0);
	}
	if (complete)
		timer_set(&source->timer, now_ns() + CLOSING_NS);
}

static bool source_refresh(struct event_source *base, GError **error)
{
	struct function_source *source = (struct function_source *)base;

	if (source->retry_at_ns != TIME_MAX) {
		source->retry_at_ns = 0;
		timer_set(&source->timer, now_ns());
	}
	return placement_cover(source->placement, error);
}

static void source_status(struct event_source *base, const char *reason, struct sheet row)
{
	placement_status(((struct function_source *)base)->placement, reason, row);
}

static void source_free(struct event_source *base)
{
	struct function_source *source = (struct function_source *)base;

	placement_free(source->placement);
	timer_close(&source->timer);
	watch_stop(&source->changes);
	close_fd(&source->changes.fd);
	g_free(source);
}

struct event_source *function_source_open(struct rule *rule, const struct source_context *context,
					  GError **error)
{
	struct function_source *source = g_new0(struct function_source, 1);

	source->source = (struct event_source){ .free = source_free,
						.refresh = source_refresh,
						.status = source_status };
	source->rule = rule;
	source->context = context;
	source->file_watch = -1;
	source->changes = (struct watch){ .fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
					  .events = EPOLLIN,
					  .ready = take_changes,
					  .context = source };
	if (source->changes.fd < 0)
		set_error_errno(error, "cannot watch %s for upgrades",
				rule->config->function.image);
	if (source->changes.fd < 0 || !timer_open(&source->timer, check, source, error) ||
	    !(source->placement = placement_new(rule, &source->timer, error))) {
		source_free(&source->source);
		return NULL;
	}
	watch_start(&source->changes, context->setup);
	watch_start(&source->timer.watch, context->setup);
	check(source);
	return &source->source;
}
