#include "daemon/capture/scope_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/tracker/facts.h"

/* In case inotify has no room for a watch. */
#define LOOK_INTERVAL_NS (2 * NS_PER_S)
/* On a host of containers, cgroups come and go all the time. */
#define REST_NS (5 * NS_PER_MS)

struct scope_watch {
	struct scope_config config;
	job_fn *changed;
	void *context;
	const char *root; /* NULL without cgroup v2 */
	struct scope_place place;
	ino_t inode; /* which no later cgroup has */
	struct watch changes;
	struct timer timer;
	int64_t looked_at;
};

struct scope_place scope_place_copy(const struct scope_place *place)
{
	return (struct scope_place){ place->fd < 0 ? -1 : fcntl(place->fd, F_DUPFD_CLOEXEC, 0),
				     g_strdup(place->path), place->has_daemon,
				     g_strdup(place->absence) };
}

void scope_place_clear(struct scope_place *place)
{
	close_fd(&place->fd);
	g_clear_pointer(&place->path, g_free);
	g_clear_pointer(&place->absence, g_free);
}

static const char *find_root(void)
{
	static const char *const mounts[] = { "/sys/fs/cgroup", "/sys/fs/cgroup/unified" };
	struct statfs status;

	for (size_t i = 0; i < G_N_ELEMENTS(mounts); i++)
		if (statfs(mounts[i], &status) == 0 && status.f_type == CGROUP2_SUPER_MAGIC)
			return mounts[i];
	return NULL;
}

/* Before it is read, so that nothing which comes meanwhile is missed. */
static void watch_directory(const struct scope_watch *watch, const char *path)
{
	g_autofree char *whole = g_strconcat(watch->root, path, NULL);

	inotify_add_watch(watch->changes.fd, whole, IN_CREATE | IN_DELETE | IN_ONLYDIR);
}

static char *find_cgroup(const struct scope_watch *watch)
{
	const char *path = watch->config.name;

	for (const char *slash = path; slash; slash = strchr(slash + 1, '/')) {
		g_autofree char *above = g_strndup(path, (size_t)(slash - path));

		watch_directory(watch, above);
	}
	return g_strdup(path);
}

/* The system's units lie in slices. Anything deeper was delegated, and its names are anybody's. */
static char *find_unit(const struct scope_watch *watch)
{
	g_autoptr(GPtrArray) slices = g_ptr_array_new_with_free_func(g_free);

	g_ptr_array_add(slices, g_strdup(""));
	for (unsigned i = 0; i < slices->len; i++) {
		const char *slice = slices->pdata[i], *name;
		g_autofree char *whole = g_strconcat(watch->root, slice, NULL);
		g_autoptr(GDir) directory = NULL;

		watch_directory(watch, slice);
		directory = g_dir_open(whole, 0, NULL);
		while (directory && (name = g_dir_read_name(directory))) {
			/* systemd puts '_' before a name that the kernel might use. */
			if (strcmp(name + (*name == '_'), watch->config.name) == 0)
				return g_strconcat(slice, "/", name, NULL);
			if (g_str_has_suffix(name, ".slice"))
				g_ptr_array_add(slices, g_strconcat(slice, "/", name, NULL));
		}
	}
	return NULL;
}

static bool has_daemon(const char *path)
{
	g_autofree char *own = cgroup_read(getpid());

	return own && g_str_has_prefix(own, path) &&
	       (!own[strlen(path)] || own[strlen(path)] == '/');
}

static struct scope_place find_place(const struct scope_watch *watch)
{
	const bool is_unit = watch->config.kind == SCOPE_IS_UNIT;
	struct scope_place place = { .fd = -1 };
	g_autofree char *path = NULL, *whole = NULL;

	if (!watch->root) {
		place.absence =
			g_strdup("capture.scope needs cgroup v2, mounted at /sys/fs/cgroup");
		return place;
	}
	path = is_unit ? find_unit(watch) : find_cgroup(watch);
	whole = g_strconcat(watch->root, path, NULL);
	if (path)
		place.fd = open(whole, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	place.has_daemon = path && has_daemon(path);
	if (place.fd >= 0)
		place.path = g_steal_pointer(&path);
	else if (path && errno != ENOENT)
		place.absence = g_strdup_printf("cannot open %s: %s", whole, g_strerror(errno));
	else
		place.absence =
			g_strdup_printf(is_unit ? "trace waits for the unit %s to start"
						: "trace waits for the cgroup %s to be made",
					watch->config.name);
	return place;
}

/* Returns whether the place is another than before. */
static bool look(struct scope_watch *watch)
{
	struct scope_place place = find_place(watch);
	struct stat status = { 0 };
	bool differs;

	if (place.fd >= 0)
		fstat(place.fd, &status);
	differs = status.st_ino != watch->inode || g_strcmp0(place.absence, watch->place.absence);
	scope_place_clear(&watch->place);
	watch->place = place;
	watch->inode = status.st_ino;
	watch->looked_at = now_ns();
	if (watch->timer.expired)
		timer_set(&watch->timer, watch->looked_at + LOOK_INTERVAL_NS);
	return differs;
}

static void look_again(void *context)
{
	struct scope_watch *watch = context;

	if (look(watch))
		watch->changed(watch->context);
}

static void take_changes(void *context, UNUSED uint32_t events)
{
	struct scope_watch *watch = context;
	char bytes[4096];

	if (read(watch->changes.fd, bytes, sizeof(bytes)) > 0)
		timer_set(&watch->timer, watch->looked_at + REST_NS);
}

struct scope_watch *scope_watch_new(const struct scope_config *config, struct thread *thread,
				    job_fn *changed, void *context)
{
	struct scope_watch *watch = g_new(struct scope_watch, 1);

	*watch = (struct scope_watch){ *config, changed, context, find_root(), .place.fd = -1 };
	watch->changes = (struct watch){ .fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
					 .events = EPOLLIN,
					 .ready = take_changes,
					 .context = watch };
	if (timer_open(&watch->timer, look_again, watch, NULL))
		watch_start(&watch->timer.watch, thread);
	if (watch->timer.expired && watch->changes.fd >= 0)
		watch_start(&watch->changes, thread);
	look(watch);
	return watch;
}

void scope_watch_free(struct scope_watch *watch)
{
	if (!watch)
		return;
	timer_close(&watch->timer);
	watch_stop(&watch->changes);
	close_fd(&watch->changes.fd);
	scope_place_clear(&watch->place);
	g_free(watch);
}

const struct scope_place *scope_watch_place(const struct scope_watch *watch)
{
	return &watch->place;
}
