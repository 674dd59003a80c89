#include "daemon/capture/coresight/wakefulness.h"

#include <errno.h>
#include <fcntl.h>

#define DEVICE "/dev/cpu_dma_latency"
/* The longest that a CPU may take to wake, in microseconds. */
#define NO_LATENCY 0
#define ANY_LATENCY (-1)

#define DANGER "before Linux 7.2 a TRBE is not restored after deep idle"

void wakefulness_init(struct wakefulness *wakefulness, const struct hardware *hardware,
		      enum keep_awake choice)
{
	g_autofree char *path = g_strconcat(hardware->sys, "/.." DEVICE, NULL);

	*wakefulness = (struct wakefulness){ .fd = -1 };
	if (hardware->problem || choice == KEEP_AWAKE_NEVER ||
	    (choice == KEEP_AWAKE_AUTO && !hardware->idle_loses_trbe))
		return;
	wakefulness->fd = open(path, O_WRONLY | O_CLOEXEC);
	if (wakefulness->fd < 0)
		wakefulness->problem = g_strdup_printf(
			"the CPUs cannot be kept awake (" DEVICE ": %s)%s", g_strerror(errno),
			hardware->idle_loses_trbe
				? ", and " DANGER
				  ", which can hang the machine; 'capture.keep_awake: false' takes that risk"
				: "");
}

void wakefulness_clear(struct wakefulness *wakefulness)
{
	close_fd(&wakefulness->fd);
	g_free(wakefulness->problem);
}

void wakefulness_set(struct wakefulness *wakefulness, bool held)
{
	const int32_t latency = held ? NO_LATENCY : ANY_LATENCY;

	if (wakefulness->fd >= 0 && write_all(wakefulness->fd, &latency, sizeof(latency)))
		wakefulness->is_held = held;
}

char *wakefulness_warning(const struct wakefulness *wakefulness, const struct hardware *hardware)
{
	if (wakefulness->is_held)
		return g_strconcat(
			"all CPUs are kept out of deep idle, ",
			hardware->idle_loses_trbe ? "since " DANGER : "as capture.keep_awake asks",
			"; an idle machine draws more power, and leaves its busy cores less room to run faster",
			NULL);
	if (wakefulness->problem || wakefulness->fd >= 0 || !hardware->idle_loses_trbe)
		return g_strdup(wakefulness->problem);
	return g_strdup(
		"capture.keep_awake is false, and " DANGER
		": a CPU's trace may end without a sign until the next snapshot, and some machines hang");
}
