/* The kernel refuses to remove an event that is open, so whatever can be removed is a leftover,
 * unless another daemon is between defining and opening it. That one holds a shared lock.
 */
#include "daemon/trigger/function/uprobe_event.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/base/sysfs.h"

#define GROUP "backtrail"
#define TRIES 200
#define RETRY_US 5000

#ifdef __aarch64__
#define FETCHED "sp=%sp:x64 fp=%x29:x64 ra=%x30:x64"
#define FETCHED_OF_GO " g=%x28:x64 top=+8(%x28):x64"
#else
#define FETCHED "sp=%sp:x64 fp=%bp:x64 ra=+0(%sp):x64"
#define FETCHED_OF_GO " g=%r14:x64 top=+8(%r14):x64"
#endif
#define FETCHED_SIZE (3 * sizeof(uint64_t) + sizeof(uint32_t))
#define FETCHED_OF_GO_SIZE (2 * sizeof(uint64_t))

/* Never O_TRUNC, which removes everybody's. */
static int open_definitions(void)
{
	AUTO_FD int tracefs = tracefs_open(true);

	return tracefs < 0 ? -1 : openat(tracefs, "uprobe_events", O_RDWR | O_APPEND | O_CLOEXEC);
}

static bool tell(int definitions, const char *format, ...) G_GNUC_PRINTF(2, 3);
static bool tell(int definitions, const char *format, ...)
{
	g_autofree char *line = NULL;

	FORMAT_ARGUMENTS(line, format);
	return write_all(definitions, line, strlen(line));
}

void uprobe_events_sweep(void)
{
	AUTO_FD int definitions = open_definitions();
	g_autofree char *text = NULL;
	g_auto(GStrv) lines = NULL;

	if (definitions < 0 || flock(definitions, LOCK_EX | LOCK_NB) < 0)
		return;
	text = sysfs_text("/proc/self/fd/%d", definitions);
	lines = g_strsplit(text ?: "", "\n", -1);
	for (char **line = lines; *line; line++)
		if (g_str_has_prefix(*line, "p:" GROUP "/"))
			tell(definitions, "-%.*s\n", (int)strcspn(*line + 1, " "), *line + 1);
	flock(definitions, LOCK_UN);
}

static bool add_points(const struct uprobe_event *event, int file, const struct probe_point *points,
		       unsigned count, GError **error)
{
	for (unsigned i = 0; i < count; i++)
		if (!tell(event->definitions,
			  "p:" GROUP "/%s /proc/self/fd/%d:0x%" PRIx64 " %s point=\\%u:u32%s\n",
			  event->name, file, points[i].offset, FETCHED, i,
			  event->has_goroutines ? FETCHED_OF_GO : ""))
			return fail_errno(error, "the kernel refuses a uprobe");
	return true;
}

struct uprobe_event *uprobe_event_define(int file, const struct probe_point *points, unsigned count,
					 bool has_goroutines, GError **error)
{
	AUTO(uprobe_event) struct uprobe_event *event = g_new0(struct uprobe_event, 1);
	g_autofree char *name = NULL;

	event->has_goroutines = has_goroutines;
	uprobe_events_sweep();
	/* A process id alone is the same in many namespaces. */
	event->name = g_strdup_printf("pid%d_%08x%08x", getpid(), g_random_int(), g_random_int());
	event->definitions = open_definitions();
	if (event->definitions < 0) {
		if (errno == ENOENT)
			set_error(error, ENOENT, "this kernel has no uprobes");
		else
			set_error_errno(error, "cannot define uprobes in tracefs");
		return NULL;
	}
	for (int i = 0; i < TRIES && flock(event->definitions, LOCK_SH | LOCK_NB) < 0; i++)
		g_usleep(RETRY_US);
	name = g_strconcat(GROUP ":", event->name, NULL);
	if (!add_points(event, file, points, count, error) ||
	    !(event->tracepoint = tracepoint_find(name, error)))
		return NULL;
	event->ip_at = tracepoint_offset(event->tracepoint, "__probe_ip");
	event->fields_at = tracepoint_offset(event->tracepoint, "sp");
	return g_steal_pointer(&event);
}

void uprobe_event_opened(struct uprobe_event *event)
{
	flock(event->definitions, LOCK_UN);
}

void uprobe_event_free(struct uprobe_event *event)
{
	if (!event)
		return;
	/* A worker that is being started holds the perf events for a moment longer. */
	for (int i = 0; i < TRIES && !tell(event->definitions, "-:" GROUP "/%s\n", event->name) &&
			errno == EBUSY;
	     i++)
		g_usleep(RETRY_US);
	close_fd(&event->definitions);
	tracepoint_free(event->tracepoint);
	g_free(event->name);
	g_free(event);
}

bool uprobe_event_read(const struct uprobe_event *event, const struct probe_record *sample,
		       struct uprobe_hit *ret_hit)
{
	const size_t of_go = event->has_goroutines ? FETCHED_OF_GO_SIZE : 0;

	if (event->ip_at + sizeof(ret_hit->ip) > sample->raw_size ||
	    event->fields_at + FETCHED_SIZE + of_go > sample->raw_size)
		return false;
	*ret_hit = (struct uprobe_hit){ 0 };
	memcpy(&ret_hit->ip, sample->raw + event->ip_at, sizeof(ret_hit->ip));
	memcpy((char *)ret_hit + offsetof(struct uprobe_hit, sp), sample->raw + event->fields_at,
	       FETCHED_SIZE);
	memcpy((char *)ret_hit + offsetof(struct uprobe_hit, goroutine),
	       sample->raw + event->fields_at + FETCHED_SIZE, of_go);
	return true;
}
