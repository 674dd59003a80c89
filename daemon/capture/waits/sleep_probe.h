/* sleeps.bpf.c in the kernel, and reading what it finds. One thread at a time may use it. */
#pragma once

#include "common/base/util.h"
#include "daemon/capture/waits/sleep_record.h"

struct sleep_probe;

struct sleep_probe_setup {
	size_t memory; /* for its tables and its ring */
	bool kernel_frames;
	void (*take)(void *context, const struct sleep_record *record);
	void *context;
};

/* It is slow, and sees nothing until it is attached. */
struct sleep_probe *sleep_probe_load(struct sleep_probe_setup setup, GError **error);
void sleep_probe_free(struct sleep_probe *probe);

/* It starts afresh each time. */
bool sleep_probe_attach(struct sleep_probe *probe, GError **error);
void sleep_probe_detach(struct sleep_probe *probe);

/* For EPOLLET: it signals when the ring should be read soon. */
int sleep_probe_fd(const struct sleep_probe *probe);
/* Take the sleeps that have ended: at most a ring's worth. */
void sleep_probe_read_ended(struct sleep_probe *probe);
/* Take those that began by @began_by_ns and still go on. One that ends meanwhile is in the ring
 * too. */
void sleep_probe_read_sleeping(struct sleep_probe *probe, int64_t began_by_ns);
struct sleep_losses sleep_probe_losses(const struct sleep_probe *probe);
