#include "common/perf/pmu_group.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/perf/perf_event.h"

/* What read() gives. */
enum { MEMBERS, ENABLED, RUNNING, FIRST_COUNT };

struct pmu_group {
	int leader;
	unsigned n_events, n_members;
	int fds[]; /* -1 for an event that these cores lack */
};

static const struct pmu_target ourselves = { 0, -1, true };

static int open_event(const struct pmu_code *code, struct pmu_target target, int leader)
{
	struct perf_event_attr attr = {
		.type = code->type,
		.config = code->config[0],
		.config1 = code->config[1],
		.config2 = code->config[2],
		.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED |
			       PERF_FORMAT_TOTAL_TIME_RUNNING,
		.disabled = (leader < 0),
		.inherit = (target.pid > 0),
		.enable_on_exec = target.pid >= 0 && leader < 0,
		.exclude_kernel = target.user_only,
		.exclude_hv = target.user_only,
	};

	return perf_event_open_fd(&attr, target.pid, target.cpu, leader);
}

/* It stops at the first event that the kernel refuses, with errno set. */
static struct pmu_group *open_members(const GPtrArray *events, unsigned kind,
				      struct pmu_target target)
{
	struct pmu_group *group = g_malloc0(sizeof(*group) + events->len * sizeof(int));

	for (group->leader = -1; group->n_events < events->len; group->n_events++) {
		const struct pmu_event *event = events->pdata[group->n_events];
		const struct pmu_code *code = &event->codes[kind];
		int fd = code->is_countable ? open_event(code, target, group->leader) : -1;

		if (code->is_countable && fd < 0)
			break;
		group->fds[group->n_events] = fd;
		group->n_members += fd >= 0;
		if (group->leader < 0)
			group->leader = fd;
	}
	return group;
}

struct pmu_group *pmu_group_open(const GPtrArray *events, unsigned kind, struct pmu_target target,
				 GError **error)
{
	AUTO(pmu_group) struct pmu_group *group = open_members(events, kind, target);

	if (group->n_events < events->len) {
		set_error_errno(error, "cannot count %s%s",
				((const struct pmu_event *)events->pdata[group->n_events])->name,
				errno == EACCES || errno == EPERM
					? " without root, or a lower kernel.perf_event_paranoid"
					: "");
		return NULL;
	}
	if (target.pid < 0 && group->leader >= 0)
		ioctl(group->leader, PERF_EVENT_IOC_ENABLE, 0);
	return g_steal_pointer(&group);
}

void pmu_group_free(struct pmu_group *group)
{
	for (unsigned i = group ? group->n_events : 0; i-- > 0;)
		close_fd(&group->fds[i]);
	g_free(group);
}

bool pmu_group_read(const struct pmu_group *group, struct pmu_reading *readings)
{
	const size_t size = (FIRST_COUNT + group->n_members) * sizeof(uint64_t);
	g_autofree uint64_t *words = g_malloc0(size);
	const uint64_t *count = words + FIRST_COUNT;

	if (group->n_members && read(group->leader, words, size) != (ssize_t)size)
		return false;
	for (unsigned i = 0; i < group->n_events; i++)
		readings[i] = group->fds[i] < 0 ? (struct pmu_reading){ 0 }
						: (struct pmu_reading){ *count++, words[ENABLED],
									words[RUNNING] };
	return true;
}

static bool opens(const struct pmu_code *code, struct pmu_target target)
{
	AUTO_FD int fd = open_event(code, target, -1);

	return fd >= 0;
}

/* An event that fails alone too is not short of room. */
unsigned pmu_group_room(const struct pmu_catalog *catalog, const GPtrArray *events)
{
	unsigned room = events->len;

	for (unsigned kind = 0; kind < catalog->n_kinds; kind++) {
		AUTO(pmu_group) struct pmu_group *group = open_members(events, kind, ourselves);

		if (group->n_events < room &&
		    opens(&((struct pmu_event *)events->pdata[group->n_events])->codes[kind],
			  ourselves))
			room = group->n_events;
	}
	return room;
}

bool pmu_code_is_known(const struct pmu_code *code)
{
	return opens(code, ourselves) ||
	       (errno != ENOENT && errno != EINVAL && errno != EOPNOTSUPP);
}

bool pmu_is_user_only(void)
{
	const struct pmu_code nothing = { true, PERF_TYPE_SOFTWARE, { PERF_COUNT_SW_DUMMY } };

	return !opens(&nothing, (struct pmu_target){ 0, -1, false });
}
