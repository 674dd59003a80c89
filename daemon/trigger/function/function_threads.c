#include "daemon/trigger/function/function_threads.h"

#include "daemon/trigger/function/lease.h"
#include "daemon/trigger/function/uprobe_event.h"

static struct thread *prober, *stack_reader;

static void sweep(UNUSED void *context)
{
	uprobe_events_sweep();
}

bool function_threads_start(GError **error)
{
	prober = thread_new("prober", error);
	stack_reader = prober ? thread_new("stack_reader", error) : NULL;
	if (!stack_reader || !leases_listen(prober, error))
		return false;
	thread_make_urgent(stack_reader);
	thread_run(prober, sweep, NULL, NULL);
	return true;
}

void function_threads_stop(void)
{
	g_clear_pointer(&stack_reader, thread_free);
	g_clear_pointer(&prober, thread_free);
	leases_close();
}

struct thread *probe_thread(void)
{
	return prober;
}

struct thread *stack_thread(void)
{
	return stack_reader;
}
