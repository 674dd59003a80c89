/* Rules on pressure stall information, of the machine or of control groups. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "common/base/units.h"
#include "daemon/trigger/source.h"
#include "daemon/trigger/subject.h"

/* Groups come and go with their services. */
#define SEARCH_INTERVAL_NS (5 * NS_PER_S)
#define MAX_GROUPS 64
#define MAX_GROUP_DEPTH 8

struct monitor {
	struct rule *rule;
	char *cgroup; /* NULL for the machine */
	struct watch watch;
	atomic_bool gone;
};

struct pressure_source {
	struct event_source source;
	struct rule *rule;
	const char *hierarchy;
	GPtrArray *monitors;
	struct timer search;
};

static char *describe(const struct event *event)
{
	const struct monitor *monitor = event->detail;
	const struct rule_config *config = monitor->rule->config;

	return g_strdup_printf("%s pressure%s%s: %s tasks stalled for %s within %s",
			       pressure_resources[config->pressure.resource],
			       monitor->cgroup ? " in " : "", monitor->cgroup ?: "",
			       config->pressure.full ? "all" : "some",
			       format_duration(config->pressure.stall_ns).text,
			       format_duration(config->pressure.window_ns).text);
}

static void monitor_ready(void *context, uint32_t events)
{
	struct monitor *monitor = context;

	if (events & EPOLLERR) {
		watch_stop(&monitor->watch);
		monitor->gone = true;
		return;
	}
	gate_checked_event(monitor->rule,
			   &(struct event){ -1, -1, -1, now_ns(), describe, .detail = monitor });
}

static void monitor_free(void *data)
{
	struct monitor *monitor = data;

	rule_unwatch(monitor->rule, &monitor->watch);
	close_fd(&monitor->watch.fd);
	g_free(monitor->cgroup);
	g_free(monitor);
}

static bool add_monitor(struct pressure_source *source, const char *cgroup, GError **error)
{
	const struct rule_config *config = source->rule->config;
	const char *resource = pressure_resources[config->pressure.resource];
	g_autofree char *path =
		cgroup ? g_strdup_printf("%s%s/%s.pressure", source->hierarchy, cgroup, resource)
		       : g_strdup_printf("/proc/pressure/%s", resource);
	g_autofree char *request = g_strdup_printf(
		"%s %" PRId64 " %" PRId64, config->pressure.full ? "full" : "some",
		config->pressure.stall_ns / NS_PER_US, config->pressure.window_ns / NS_PER_US);
	AUTO_FD int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	struct monitor *monitor;

	if (fd < 0 && (errno == ENOENT || errno == EOPNOTSUPP))
		return fail(error, "this kernel keeps no %s (it may need psi=1%s)", path,
			    strcmp(resource, "irq") == 0 ? ", and needs Linux 6.1" : "");
	if (fd < 0 || !write_all(fd, request, strlen(request) + 1))
		return fail_errno(
			error, "cannot watch %s%s", path,
			errno == EINVAL
				? " (without CAP_SYS_RESOURCE, the window must be a multiple of 2s)"
				: "");
	monitor = g_new0(struct monitor, 1);
	monitor->rule = source->rule;
	monitor->cgroup = g_strdup(cgroup);
	monitor->watch = (struct watch){
		.fd = fd, .events = EPOLLPRI, .ready = monitor_ready, .context = monitor
	};
	fd = -1;
	g_ptr_array_add(source->monitors, monitor);
	rule_watch(source->rule, &monitor->watch);
	return true;
}

static bool is_monitored(const struct pressure_source *source, const char *cgroup)
{
	for (unsigned i = 0; i < source->monitors->len; i++)
		if (strcmp(((struct monitor *)source->monitors->pdata[i])->cgroup, cgroup) == 0)
			return true;
	return false;
}

/* A group's pressure includes that of the groups below it. */
static bool search_below(struct pressure_source *source, const char *cgroup, int depth,
			 GError **error)
{
	g_autofree char *path = g_strconcat(source->hierarchy, cgroup, NULL);
	g_autoptr(GDir) directory = depth < MAX_GROUP_DEPTH ? g_dir_open(path, 0, NULL) : NULL;
	const char *name;

	if (!directory)
		return true;
	if (facts_match(source->rule->config, &(struct thread_facts){ .cgroup = (char *)cgroup }))
		return is_monitored(source, cgroup) || source->monitors->len >= MAX_GROUPS ||
		       add_monitor(source, cgroup, error);
	while ((name = g_dir_read_name(directory))) {
		g_autofree char *child = g_build_filename(cgroup, name, NULL);

		if (!search_below(source, child, depth + 1, error))
			return false;
	}
	return true;
}

static void search(void *context)
{
	struct pressure_source *source = context;
	g_autoptr(GError) error = NULL;

	for (unsigned i = source->monitors->len; i-- > 0;)
		if (((struct monitor *)source->monitors->pdata[i])->gone)
			g_ptr_array_remove_index(source->monitors, i);
	if (!search_below(source, "/", 0, &error))
		rule_report(source->rule, error->message, NULL);
	else
		rule_report(source->rule,
			    source->monitors->len ? NULL : "no control group matches it yet", NULL);
	timer_set(&source->search, now_ns() + SEARCH_INTERVAL_NS);
}

static void source_free(struct event_source *base)
{
	struct pressure_source *source = (struct pressure_source *)base;

	timer_close(&source->search);
	g_ptr_array_unref(source->monitors);
	g_free(source);
}

struct event_source *pressure_source_open(struct rule *rule, const struct source_context *context,
					  GError **error)
{
	struct pressure_source *source = g_new0(struct pressure_source, 1);
	bool narrowed = rule->config->units || rule->config->cgroups;

	source->source.free = source_free;
	source->rule = rule;
	source->monitors = g_ptr_array_new_with_free_func(monitor_free);
	source->hierarchy = sysfs_exists("/sys/fs/cgroup/unified/cgroup.procs")
				    ? "/sys/fs/cgroup/unified"
				    : "/sys/fs/cgroup";
	if (narrowed ? !timer_open(&source->search, search, source, error)
		     : !add_monitor(source, NULL, error)) {
		source_free(&source->source);
		return NULL;
	}
	if (narrowed) {
		watch_start(&source->search.watch, context->setup);
		search(source);
	}
	return &source->source;
}
