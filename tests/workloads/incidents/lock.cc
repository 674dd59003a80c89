// Usage: lock
//
// Serves requests until the file "go" appears. Then one waits for a mutex that `checkpointer` holds
// while it sleeps, beside a busy thread that has nothing to do with it.
#include <atomic>
#include <mutex>
#include <thread>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))

static std::mutex table_lock;
static std::atomic<long> sink;
static std::atomic<bool> is_held;

SEPARATE static void lookup()
{
	const std::lock_guard<std::mutex> guard(table_lock);

	sink++;
}

extern "C" SEPARATE void handle_request()
{
	lookup();
	sink++;
}

SEPARATE static void fsync_journal()
{
	is_held = true;
	usleep(2500000);
	sink++;
}

SEPARATE static void checkpoint()
{
	const std::lock_guard<std::mutex> guard(table_lock);

	pthread_setname_np(pthread_self(), "checkpointer");
	fsync_journal();
}

SEPARATE static void bystander()
{
	pthread_setname_np(pthread_self(), "metrics");
	for (;;)
		sink++;
}

SEPARATE static void serve()
{
	while (access("go", F_OK) < 0) {
		handle_request();
		usleep(50000);
	}
	std::thread(bystander).detach();
	std::thread(checkpoint).detach();
	while (!is_held)
		usleep(1000);
	handle_request();
	sink++;
}

int main()
{
	serve();
	_exit(0);
}
