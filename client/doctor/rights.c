#include "client/doctor/rights.h"

#include <linux/capability.h>
#include <string.h>

#include "common/base/sysfs.h"
#include "common/base/units.h"

/* What the rings take of the default capture.memory. */
#define USUAL_RINGS (128 * MIB)
/* Debian's level, at which CAP_PERFMON does not do. */
#define PARANOID_FOR_ALL 3

struct rights {
	struct findings *findings;
	const char *root;
	uint64_t capabilities;
	int64_t paranoid;
};

static bool holds(const struct rights *rights, int capability)
{
	return rights->capabilities >> capability & 1;
}

/* The number after @label in a file of the process, or UINT64_MAX, as for "unlimited". */
static uint64_t read_field(const char *root, const char *process, const char *file,
			   const char *label, unsigned base)
{
	g_autofree char *text = sysfs_text("%s/proc/%s/%s", root, process, file);
	const char *at = text ? strstr(text, label) : NULL;
	char *end = NULL;
	uint64_t value = at ? g_ascii_strtoull(at + strlen(label), &end, base) : 0;

	return at && end != at + strlen(label) ? value : UINT64_MAX;
}

static void check_perf_events(const struct rights *rights)
{
	bool allowed = rights->paranoid <= 0 || holds(rights, CAP_SYS_ADMIN) ||
		       (holds(rights, CAP_PERFMON) && rights->paranoid < PARANOID_FOR_ALL);

	if (rights->paranoid == INT64_MAX)
		report(rights->findings, VERDICT_PROBLEM, "permission",
		       "Run a kernel with CONFIG_PERF_EVENTS.", "This kernel has no perf events.");
	else if (allowed)
		report(rights->findings, VERDICT_OK, "permission", NULL,
		       "Perf events are permitted.");
	else
		report(rights->findings, VERDICT_PROBLEM, "permission",
		       "Run it as root or through backtrail.service, or give it CAP_PERFMON and CAP_SYS_ADMIN.",
		       "Perf events are not permitted: kernel.perf_event_paranoid is %" PRId64
		       ", and %s is missing.",
		       rights->paranoid,
		       rights->paranoid < PARANOID_FOR_ALL ? "CAP_PERFMON" : "CAP_SYS_ADMIN");
}

static void check_locked_memory(const struct rights *rights, uint64_t limit)
{
	if (holds(rights, CAP_IPC_LOCK) || rights->paranoid < 0 || limit >= USUAL_RINGS)
		report(rights->findings, VERDICT_OK, "locked-memory", NULL,
		       "Memory can be locked for the rings.");
	else
		report(rights->findings, VERDICT_WARNING, "locked-memory",
		       "Give it CAP_IPC_LOCK, or raise LimitMEMLOCK= (ulimit -l) to capture.memory.",
		       "Locked memory is limited to %s, so the rings may be small or fail.",
		       format_size(limit).text);
}

static void check_leases(const struct rights *rights)
{
	if (holds(rights, CAP_LEASE))
		report(rights->findings, VERDICT_OK, "lease", NULL,
		       "Leases are permitted, so probes can be taken out before a file is written.");
	else
		report(rights->findings, VERDICT_WARNING, "lease",
		       "Give it CAP_LEASE, or replace probed programs only by renaming.",
		       "CAP_LEASE is missing, so another user's program that is overwritten under a function rule may run a wrong instruction.");
}

static void report_kernel(const struct rights *rights, const char *cause, const char *remedy)
{
	report(rights->findings, VERDICT_WARNING, "kernel-text", remedy,
	       "The kernel's text or symbols are unreadable, so time in the kernel is not explained: %s.",
	       cause);
}

static void check_kernel_text(const struct rights *rights, bool for_trace)
{
	g_autofree char *lockdown = sysfs_text("%s/sys/kernel/security/lockdown", rights->root);

	if (for_trace && !sysfs_exists("%s/proc/kcore", rights->root))
		report_kernel(
			rights, "there is no /proc/kcore",
			"Run a kernel with CONFIG_PROC_KCORE, or set capture.kernel to false.");
	else if (for_trace && lockdown && strstr(lockdown, "[confidentiality]"))
		report_kernel(rights, "the kernel is locked down",
			      "Boot with lockdown=integrity, or set capture.kernel to false.");
	else if (for_trace && !holds(rights, CAP_SYS_RAWIO))
		report_kernel(rights, "/proc/kcore needs CAP_SYS_RAWIO",
			      "Give it that capability, or set capture.kernel to false.");
	else if (sysfs_number(0, "%s/proc/sys/kernel/kptr_restrict", rights->root) > 1)
		report_kernel(rights, "kernel.kptr_restrict hides its addresses",
			      "sysctl kernel.kptr_restrict=1");
	else if (!holds(rights, CAP_SYSLOG))
		report_kernel(rights, "/proc/kallsyms needs CAP_SYSLOG",
			      "Give it that capability.");
	else
		report(rights->findings, VERDICT_OK, "kernel-text", NULL,
		       "The kernel's %s can be read.", for_trace ? "text" : "symbols");
}

void check_rights(struct findings *findings, const char *root, const char *process, bool for_trace)
{
	const struct rights rights = {
		findings,
		root,
		read_field(root, process, "status", "CapEff:", 16),
		sysfs_number(INT64_MAX, "%s/proc/sys/kernel/perf_event_paranoid", root),
	};

	check_perf_events(&rights);
	check_locked_memory(&rights, read_field(root, process, "limits", "Max locked memory", 10));
	check_leases(&rights);
	check_kernel_text(&rights, for_trace);
}
