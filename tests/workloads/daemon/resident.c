/* resident [LIBRARY]: says that it has started, and then for each byte of input works in WORK, or
 * crashes there if the byte is '!'. It maps LIBRARY, and runs none of it.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifndef WORK
#define WORK serve
#endif

static volatile unsigned long sink;

__attribute__((noipa)) static void WORK(char order)
{
	if (order == '!')
		*(volatile int *)sink = 1;
	for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
		for (volatile int i = 0; i < 100000; i++)
			;
}

int main(int argc, char **argv)
{
	char order = '.';

	if (argc > 1 && mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(argv[1], O_RDONLY),
			     0) == MAP_FAILED)
		return 1;
	while (write(STDOUT_FILENO, &order, 1) == 1 && read(STDIN_FILENO, &order, 1) == 1)
		WORK(order);
	return 0;
}
