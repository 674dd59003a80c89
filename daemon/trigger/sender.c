#include "daemon/trigger/sender.h"

#include "common/base/sysfs.h"
#include "daemon/runtime/proc.h"
#include "daemon/trigger/crash/reporter.h"

/* The last number of NSpid is what a thread calls itself. */
static bool is_sender(const struct sender *sender, int tid)
{
	return sysfs_exists("/proc/%d/task/%d", sender->pid, tid) &&
	       proc_status_number(tid, "NSpid") == sender->inner_tid;
}

/* Threads are listed oldest first, so their own numbers rise too, until those wrap around. */
static int bisect_threads(const struct sender *sender, const GArray *tids)
{
	for (unsigned low = 0, high = tids->len; low < high;) {
		const unsigned middle = low + (high - low) / 2;
		const int inner_tid = proc_status_number(g_array_index(tids, int, middle), "NSpid");

		if (inner_tid == sender->inner_tid)
			return g_array_index(tids, int, middle);
		if (inner_tid < sender->inner_tid)
			low = middle + 1;
		else
			high = middle;
	}
	return -1;
}

int sender_find_thread(const struct sender *sender)
{
	g_autofree char *directory = g_strdup_printf("/proc/%d/task", sender->pid);
	g_autoptr(GArray) tids = NULL;
	int tid;

	if (is_sender(sender, sender->inner_tid))
		return sender->inner_tid;
	tids = proc_list_ids(directory);
	tid = tids ? bisect_threads(sender, tids) : -1;
	if (tid < 0)
		tid = reporter_find_ended_thread(sender->pid, sender->inner_tid);
	for (unsigned i = 0; tids && tid < 0 && i < tids->len; i++)
		if (is_sender(sender, g_array_index(tids, int, i)))
			tid = g_array_index(tids, int, i);
	return tid < 0 && sender->inner_tid == sender->pid ? sender->pid : tid;
}
