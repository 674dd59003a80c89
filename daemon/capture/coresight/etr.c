#include "daemon/capture/coresight/etr.h"

#include <stdatomic.h>

#include "common/base/sysfs.h"
#include "daemon/runtime/thread.h"

#define STATUS_FULL 1
#define DECAY 0.9

struct etr_watch {
	char *registers; /* their directory */
	atomic_uint looks_due;

	/* The main thread writes these, and any may read them. */
	atomic_size_t size;
	_Atomic uint64_t written;
	_Atomic int64_t wrapped_at_ns;
	_Atomic double ns_per_byte;

	/* The main thread's. */
	uint64_t pointer;
	int64_t looked_at_ns;
	double gauged_bytes, gauged_ns; /* decaying sums */
};

static GSList *watches; /* the main thread's */

static uint64_t read_register(const struct etr_watch *watch, const char *name)
{
	return (uint64_t)sysfs_number(0, "%s/%s", watch->registers, name);
}

static void read_registers(struct etr_watch *watch)
{
	const int64_t now = now_ns();
	const uint64_t pointer = read_register(watch, "rwp");
	const size_t size = sizeof(uint32_t) * read_register(watch, "rsz");

	if (size)
		watch->written += (pointer % size + size - watch->pointer % size) % size;
	watch->size = size;
	watch->wrapped_at_ns = read_register(watch, "sts") & STATUS_FULL ? now : NO_TIME;
	watch->pointer = pointer;
	watch->looked_at_ns = now;
}

static void take_look(void *context)
{
	struct etr_watch *watch = context;

	read_registers(watch);
	watch->looks_due--;
}

static void take_gauging_look(void *context)
{
	struct etr_watch *watch = context;
	const uint64_t written = watch->written;
	const int64_t before_ns = watch->looked_at_ns;

	take_look(watch);
	watch->gauged_bytes = watch->gauged_bytes * DECAY + (double)(watch->written - written);
	watch->gauged_ns = watch->gauged_ns * DECAY + (double)(watch->looked_at_ns - before_ns);
	watch->ns_per_byte = watch->gauged_bytes >= 1 ? watch->gauged_ns / watch->gauged_bytes : 0;
}

void etr_watch_look(struct etr_watch *watch)
{
	watch->looks_due++;
	job_post(take_look, watch);
}

void etr_watch_gauge(struct etr_watch *watch)
{
	watch->looks_due++;
	job_post(take_gauging_look, watch);
}

bool etr_watch_is_current(const struct etr_watch *watch)
{
	return !watch->looks_due;
}

void etr_look_at_all(void)
{
	for (GSList *item = watches; item; item = item->next)
		read_registers(item->data);
}

static void enlist(void *watch)
{
	watches = g_slist_prepend(watches, watch);
}

struct etr_watch *etr_watch_new(const char *sys, const char *sink)
{
	struct etr_watch *watch = g_new0(struct etr_watch, 1);

	watch->registers = g_strdup_printf("%s/bus/coresight/devices/%s/mgmt", sys, sink);
	watch->wrapped_at_ns = NO_TIME;
	job_post(enlist, watch);
	return watch;
}

static void discard(void *context)
{
	g_autofree struct etr_watch *watch = context;

	watches = g_slist_remove(watches, watch);
	g_free(watch->registers);
}

/* Jobs keep their order, so the looks that are due come first. */
void etr_watch_free(struct etr_watch *watch)
{
	if (watch)
		job_post(discard, watch);
}

size_t etr_buffer_size(const struct etr_watch *watch)
{
	return watch->size;
}

uint64_t etr_bytes_written(const struct etr_watch *watch)
{
	return watch->written;
}

bool etr_has_wrapped_since(const struct etr_watch *watch, int64_t ns)
{
	return watch->wrapped_at_ns > ns;
}

int64_t etr_time_to_write(const struct etr_watch *watch, size_t size)
{
	const double ns_per_byte = watch->ns_per_byte;

	return ns_per_byte > 0 ? (int64_t)((double)size * ns_per_byte) : TIME_MAX;
}
