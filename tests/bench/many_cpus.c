/* A preloaded library that lets the daemon open tracepoints on CPUs that this machine lacks. They
 * all go to $SPARE_CPU. Other events on such a CPU fail as they do on one that is offline.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define N_ARGUMENTS 6

long syscall(long number, ...)
{
	long (*const real)(long, ...) = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
	const struct perf_event_attr *attr;
	long more[N_ARGUMENTS - 1];
	va_list list;

	va_start(list, number);
	attr = va_arg(list, const struct perf_event_attr *);
	for (int i = 0; i < N_ARGUMENTS - 1; i++)
		more[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_perf_event_open && (int)more[1] >= atoi(getenv("REAL_CPUS"))) {
		errno = ENODEV;
		if (attr->type != PERF_TYPE_TRACEPOINT)
			return -1;
		more[1] = atoi(getenv("SPARE_CPU"));
	}
	return real(number, attr, more[0], more[1], more[2], more[3], more[4]);
}
