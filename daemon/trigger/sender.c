#include "daemon/trigger/sender.h"

#include "daemon/runtime/proc.h"
#include "daemon/trigger/crash/reporter.h"

int sender_find_thread(const struct sender *sender)
{
	int tid = proc_outer_tid(sender->pid, sender->inner_tid);

	if (tid < 0)
		tid = reporter_find_ended_thread(sender->pid, sender->inner_tid);
	return tid < 0 && sender->inner_tid == sender->pid ? sender->pid : tid;
}
