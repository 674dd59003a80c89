/* Keeps the CPUs out of deep idle, from which a TRBE does not come back before Linux 7.2. */
#pragma once

#include "daemon/capture/coresight/hardware.h"

struct wakefulness {
	int fd; /* -1 unless the CPUs are to be kept awake while they are traced */
	bool is_held;
	char *problem; /* why they cannot be, although that is wanted */
};

/* It may block, and holds nothing yet. */
void wakefulness_init(struct wakefulness *wakefulness, const struct hardware *hardware,
		      enum keep_awake choice);
void wakefulness_clear(struct wakefulness *wakefulness);

/* Hold before the first ring is opened, and let go after the last is closed. */
void wakefulness_set(struct wakefulness *wakefulness, bool held);

/* What it costs or risks, or NULL. */
char *wakefulness_warning(const struct wakefulness *wakefulness, const struct hardware *hardware);
