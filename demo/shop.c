/* A small service with a planted stall: one request in 500 misses the cache, and finds that the
 * connection to the backend has gone. The service knows only that it missed its deadline.
 */
#include "include/backtrail.h"

#define SEPARATE __attribute__((noipa))
#define REQUESTS 500
#define UNCACHED_ITEM 437
#define DEADLINE_MS 250

static int connection_attempts;

SEPARATE static int parse_request(const char *line)
{
	return (int)strtol(line + strlen("GET /price/"), NULL, 10);
}

SEPARATE static int cache_lookup(int item)
{
	return item == UNCACHED_ITEM ? -1 : 100 + item * 7 % 900;
}

SEPARATE static int try_connect(void)
{
	return ++connection_attempts == 3;
}

SEPARATE static void back_off(long ms)
{
	nanosleep(&(struct timespec){ .tv_nsec = ms * 1000000 }, NULL);
}

SEPARATE static void reconnect(void)
{
	for (long ms = 100; !try_connect(); ms *= 2)
		back_off(ms);
}

SEPARATE static int ask_backend(int item)
{
	reconnect();
	return 100 + item;
}

SEPARATE static int find_price(int item)
{
	int price = cache_lookup(item);

	return price >= 0 ? price : ask_backend(item);
}

SEPARATE static void format_reply(char *reply, int price)
{
	for (int digit = 3; digit-- > 0; price /= 10)
		reply[digit] = (char)('0' + price % 10);
}

SEPARATE static void handle_request(const char *line, char *reply)
{
	format_reply(reply, find_price(parse_request(line)));
}

static int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(void)
{
	static char lines[REQUESTS][32];
	struct backtrail recorder;
	int triggered = 0;
	char reply[3];

	if (backtrail_open(&recorder) < 0)
		return EXIT_FAILURE;
	for (int i = 0; i < REQUESTS; i++)
		snprintf(lines[i], sizeof(lines[i]), "GET /price/%d", i);
	for (int i = 0; i < REQUESTS; i++) {
		int64_t start = now_ms();

		handle_request(lines[i], reply);
		if (now_ms() - start > DEADLINE_MS)
			triggered |= backtrail_trigger(&recorder, "a request missed its deadline");
	}
	return triggered ? EXIT_SUCCESS : EXIT_FAILURE;
}
