#include "daemon/capture/coresight/etr.h"

#include "common/base/sysfs.h"
#include "daemon/runtime/thread.h"

#define STATUS_FULL 1
#define DECAY 0.9

static uint64_t read_register(const char *sys, const char *sink, const char *name)
{
	return (uint64_t)sysfs_number(0, "%s/bus/coresight/devices/%s/mgmt/%s", sys, sink, name);
}

size_t etr_buffer_size(const char *sys, const char *sink)
{
	return sizeof(uint32_t) * read_register(sys, sink, "rsz");
}

uint64_t etr_write_pointer(const char *sys, const char *sink)
{
	return read_register(sys, sink, "rwp");
}

bool etr_has_wrapped(const char *sys, const char *sink)
{
	return read_register(sys, sink, "sts") & STATUS_FULL;
}

void etr_gauge_begin(struct etr_gauge *gauge, const char *sys, const char *sink)
{
	gauge->pointer = etr_write_pointer(sys, sink);
	gauge->looked_at = now_ns();
}

void etr_gauge_end(struct etr_gauge *gauge, const char *sys, const char *sink, size_t size)
{
	uint64_t written = (etr_write_pointer(sys, sink) + size - gauge->pointer) % size;

	gauge->bytes = gauge->bytes * DECAY + (double)written;
	gauge->ns = gauge->ns * DECAY + (double)(now_ns() - gauge->looked_at);
}

int64_t etr_gauge_time(const struct etr_gauge *gauge, size_t size)
{
	return gauge->bytes >= 1 ? (int64_t)((double)size / gauge->bytes * gauge->ns) : TIME_MAX;
}
