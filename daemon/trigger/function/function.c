/* Rules on functions: keeps the probes on whichever file has the rule's path. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/history/errand.h"
#include "daemon/history/proc.h"
#include "daemon/trigger/function/function_probes.h"
#include "daemon/trigger/source.h"

/* For what inotify cannot see, such as a link further up the path that is turned. */
#define CHECK_INTERVAL_NS (2 * NS_PER_S)
/* Processes go on running a file that was replaced, so its probes stay for a few upgrades. */
#define MAX_VERSIONS 3
/* A search that failed may work later: its worker was killed, or debug symbols were installed. */
#define LONGEST_RETRY_WAIT_NS (3600 * NS_PER_S)

struct version {
	struct stat status;
	struct function_probes *probes;
};

struct function_source {
	struct source source;
	struct rule *rule;
	const struct source_context *context;
	GPtrArray *versions; /* oldest first */
	struct stat tried;   /* the file that was last searched */
	int64_t retry_at_ns, retry_wait_ns;
	struct watch changes;
	int file_watch;
	struct timer timer;
};

static bool same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool same_bytes(const struct stat *a, const struct stat *b)
{
	return same_file(a, b) && a->st_size == b->st_size &&
	       a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

static void version_free(void *data)
{
	struct version *version = data;

	function_probes_free(version->probes);
	g_free(version);
}

/* On a file that is written over, a probe would be in the middle of some other code. */
static void drop_probes_on(struct function_source *source, const struct stat *file)
{
	for (unsigned i = source->versions->len; i-- > 0;)
		if (same_file(&((struct version *)source->versions->pdata[i])->status, file))
			g_ptr_array_remove_index(source->versions, i);
}

static void watch_file(struct function_source *source, const char *path)
{
	int previous = source->file_watch;

	source->file_watch =
		inotify_add_watch(source->changes.fd, path, IN_MODIFY | IN_CLOSE_WRITE);
	if (previous >= 0 && previous != source->file_watch)
		inotify_rm_watch(source->changes.fd, previous);
}

static bool probe_file(struct function_source *source, const char **ret_note, GError **error)
{
	const char *path = source->rule->config->function.image;
	struct function_probes *probes;
	AUTO_FD int found = -1;
	AUTO_FD int image = -1;

	if (!S_ISREG(source->tried.st_mode))
		return fail(error, "%s is not a regular file", path);
	watch_file(source, path);
	found = open(path, O_PATH | O_CLOEXEC);
	image = reopen_regular(found);
	if (image < 0 || fstat(image, &source->tried) < 0)
		return fail_errno(error, "cannot read %s", path);
	drop_probes_on(source, &source->tried);
	probes = function_probes_new(source->rule, image, &source->context->config->worker,
				     ret_note, error);
	if (!probes)
		return false;
	g_ptr_array_add(source->versions, g_memdup2(&(struct version){ source->tried, probes },
						    sizeof(struct version)));
	if (source->versions->len > MAX_VERSIONS)
		g_ptr_array_remove_index(source->versions, 0);
	return true;
}

/* An errand: the path may lead to a dead mount, and other rules need this thread. */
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
	if (!errand_run((struct errand){ look_run, look_free, look, path, 0 }))
		return fail(error, "cannot read %s: its filesystem does not answer", path);
	*ret_status = look->status;
	errno = look->error;
	if (errno)
		set_error_errno(error, "cannot read %s", path);
	look_free(look);
	return !*error;
}

static void search(struct function_source *source, const struct stat *file, const char **ret_note,
		   GError **error)
{
	source->retry_wait_ns = same_bytes(file, &source->tried)
					? MIN(2 * source->retry_wait_ns, LONGEST_RETRY_WAIT_NS)
					: CHECK_INTERVAL_NS / 2;
	source->tried = *file;
	source->retry_at_ns =
		probe_file(source, ret_note, error) ? TIME_MAX : now_ns() + source->retry_wait_ns;
}

static void check(void *context)
{
	struct function_source *source = context;
	g_autoptr(GError) error = NULL;
	const char *note = NULL;
	struct stat status;

	timer_set(&source->timer, now_ns() + CHECK_INTERVAL_NS);
	if (!look_at(source, &status, &error)) {
		source->tried = (struct stat){ 0 };
	} else if (same_bytes(&status, &source->tried) && now_ns() < source->retry_at_ns) {
		return;
	} else {
		search(source, &status, &note, &error);
	}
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
		if (change->mask & IN_MODIFY && source->tried.st_ino) {
			drop_probes_on(source, &source->tried);
			source->tried = (struct stat){ 0 };
		}
		complete |= change->mask & IN_CLOSE_WRITE ||
			    (change->len && strcmp(change->name, name) == 0);
	}
	if (complete)
		check(source);
}

static bool source_refresh(struct source *base, GError **error)
{
	struct function_source *source = (struct function_source *)base;

	if (source->retry_at_ns != TIME_MAX) {
		source->retry_at_ns = 0;
		timer_set(&source->timer, now_ns());
	}
	for (unsigned i = source->versions->len; i-- > 0;)
		if (!function_probes_cover(((struct version *)source->versions->pdata[i])->probes,
					   error))
			return false;
	return true;
}

static void source_free(struct source *base)
{
	struct function_source *source = (struct function_source *)base;

	timer_close(&source->timer);
	watch_stop(&source->changes);
	close_fd(&source->changes.fd);
	g_ptr_array_unref(source->versions);
	g_free(source);
}

struct source *function_source_open(struct rule *rule, const struct source_context *context,
				    GError **error)
{
	struct function_source *source = g_new0(struct function_source, 1);

	source->source = (struct source){ .free = source_free, .refresh = source_refresh };
	source->rule = rule;
	source->context = context;
	source->versions = g_ptr_array_new_with_free_func(version_free);
	source->file_watch = -1;
	source->changes = (struct watch){ .fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
					  .events = EPOLLIN,
					  .ready = take_changes,
					  .context = source };
	if (source->changes.fd < 0)
		set_error_errno(error, "cannot watch %s for upgrades",
				rule->config->function.image);
	if (source->changes.fd < 0 || !timer_open(&source->timer, check, source, error)) {
		source_free(&source->source);
		return NULL;
	}
	watch_start(&source->changes, context->setup);
	watch_start(&source->timer.watch, context->setup);
	check(source);
	return &source->source;
}
