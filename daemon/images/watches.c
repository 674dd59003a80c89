#include "daemon/images/watches.h"

#include <sys/inotify.h>
#include <unistd.h>

#define EVENTS (IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF)

/* Each holder has its own: one that came after a change is not disturbed by it. */
struct holder {
	struct file_watch watch;
	int descriptor;
};

struct watches {
	int fd;
	GMutex lock;
	GHashTable *holders; /* a GPtrArray of them for each descriptor */
};

struct watches *watches_new(GError **error)
{
	int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	struct watches *watches;

	if (fd < 0) {
		set_error_errno(error, "cannot watch files with inotify");
		return NULL;
	}
	watches = g_new0(struct watches, 1);
	watches->fd = fd;
	watches->holders =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
	g_mutex_init(&watches->lock);
	return watches;
}

void watches_free(struct watches *watches)
{
	if (!watches)
		return;
	close_fd(&watches->fd);
	g_hash_table_unref(watches->holders);
	g_mutex_clear(&watches->lock);
	g_free(watches);
}

int watches_fd(const struct watches *watches)
{
	return watches->fd;
}

static void disturb(const GPtrArray *holders, int64_t written_ns)
{
	for (unsigned i = 0; holders && i < holders->len; i++) {
		struct file_watch *watch = holders->pdata[i];

		__atomic_store_n(&watch->disturbed, true, __ATOMIC_RELAXED);
		if (!watch->written_ns)
			__atomic_store_n(&watch->written_ns, written_ns, __ATOMIC_RELAXED);
	}
}

static void take_event(struct watches *watches, const struct inotify_event *event, int64_t now_ns)
{
	GHashTableIter each;
	void *holders;

	if (event->mask & IN_Q_OVERFLOW) {
		g_hash_table_iter_init(&each, watches->holders);
		while (g_hash_table_iter_next(&each, NULL, &holders))
			disturb(holders, 0);
		return;
	}
	disturb(g_hash_table_lookup(watches->holders, GINT_TO_POINTER(event->wd)),
		event->mask & IN_MODIFY ? now_ns : 0);
	/* There is no more to learn, and a file that is being written would keep us awake. */
	if (event->mask & IN_MODIFY)
		inotify_rm_watch(watches->fd, event->wd);
}

void watches_update(struct watches *watches, int64_t now_ns)
{
	struct inotify_event event; /* those of files have no name */

	while (read(watches->fd, &event, sizeof(event)) == sizeof(event)) {
		g_mutex_lock(&watches->lock);
		take_event(watches, &event, now_ns);
		g_mutex_unlock(&watches->lock);
	}
}

struct file_watch *watches_add(struct watches *watches, int fd)
{
	g_autofree char *path = g_strdup_printf("/proc/thread-self/fd/%d", fd);
	int descriptor = inotify_add_watch(watches->fd, path, EVENTS);
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watches->lock);
	GPtrArray *holders = g_hash_table_lookup(watches->holders, GINT_TO_POINTER(descriptor));
	struct holder *holder;

	if (descriptor < 0)
		return NULL;
	if (!holders) {
		holders = g_ptr_array_new_with_free_func(g_free);
		g_hash_table_insert(watches->holders, GINT_TO_POINTER(descriptor), holders);
	}
	holder = g_new0(struct holder, 1);
	holder->descriptor = descriptor;
	g_ptr_array_add(holders, holder);
	return &holder->watch;
}

void watches_release(struct watches *watches, struct file_watch *watch)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watches->lock);
	int descriptor = watch ? ((struct holder *)watch)->descriptor : -1;
	GPtrArray *holders = g_hash_table_lookup(watches->holders, GINT_TO_POINTER(descriptor));

	if (!holders)
		return;
	g_ptr_array_remove_fast(holders, watch);
	if (holders->len)
		return;
	inotify_rm_watch(watches->fd, descriptor);
	g_hash_table_remove(watches->holders, GINT_TO_POINTER(descriptor));
}
