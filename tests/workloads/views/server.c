/* Usage: server REQUESTS
 *
 * Each request calls parse once and lookup three times. Number SLOW, counting from 0, also calls
 * rebuild, which calls rehash 2,000 times. The program ends inside quit, inside stop.
 */
#include <stdlib.h>
#include <unistd.h>

#define SLOW 33
#define FUNCTION __attribute__((noipa)) static

static volatile unsigned sink;

FUNCTION void parse(int length)
{
	for (int i = 0; i < length; i++)
		sink++;
}

FUNCTION void lookup(void)
{
	sink += 3;
}

FUNCTION void rehash(void)
{
	sink ^= 5;
}

FUNCTION void rebuild(void)
{
	for (int i = 0; i < 2000; i++)
		rehash();
}

FUNCTION void serve(int number)
{
	parse(1 + number * 37 % 101);
	for (int i = 0; i < 3; i++)
		lookup();
	if (number == SLOW)
		rebuild();
}

FUNCTION void quit(void)
{
	_exit(0);
}

FUNCTION void stop(void)
{
	quit();
}

int main(int argc, char **argv)
{
	int requests = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;

	for (int i = 0; i < requests; i++)
		serve(i);
	stop();
}
