/* A small service with a planted stall. After SIGUSR1 a request misses the cache, waits for the
 * backend to come back, and then loads the whole catalogue. It knows nothing of Backtrail.
 */
#include <signal.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))
#define RELOAD_SECONDS 3

static volatile sig_atomic_t cache_is_stale;
static volatile long checksum;

SEPARATE static int try_connect(void)
{
	static int attempts;

	return ++attempts % 3 == 0;
}

SEPARATE static void back_off(unsigned ms)
{
	usleep(ms * 1000);
}

SEPARATE static void reconnect(void)
{
	for (unsigned ms = 100; !try_connect(); ms *= 2)
		back_off(ms);
}

SEPARATE static void parse_item(void)
{
	for (int i = 0; i < 500; i++)
		checksum = checksum % 3 ? checksum + i : checksum / 3;
}

SEPARATE static void load_catalogue(void)
{
	for (const time_t end = time(NULL) + RELOAD_SECONDS; time(NULL) < end;)
		for (int item = 0; item < 1000; item++)
			parse_item();
	cache_is_stale = 0;
}

SEPARATE static int find_price(int item)
{
	if (cache_is_stale) {
		reconnect();
		load_catalogue();
	}
	return 100 + item * 7 % 900;
}

SEPARATE static void handle_request(int item)
{
	checksum += find_price(item);
}

static void expire_cache(int signal)
{
	cache_is_stale = signal;
}

int main(void)
{
	signal(SIGUSR1, expire_cache);
	for (int item = 0;; item = (item + 1) % 1000) {
		handle_request(item);
		usleep(50000);
	}
}
