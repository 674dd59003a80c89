/* Asks its parent 40 questions, 20 from each of two threads, and then crashes in give_up. */
#include <pthread.h>
#include <unistd.h>

#ifndef WORK
#define WORK 300
#endif

static volatile unsigned sink;
static int *volatile nowhere;

__attribute__((noipa)) static void ponder(void)
{
	for (int i = 0; i < WORK; i++)
		sink++;
}

__attribute__((noipa)) static void *ask(void *result)
{
	char byte = '?';

	for (int i = 0; i < 20; i++) {
		ponder();
		if (write(STDOUT_FILENO, &byte, 1) != 1 || read(STDIN_FILENO, &byte, 1) != 1)
			_exit(1);
		usleep(2000);
	}
	return result;
}

__attribute__((noipa)) static void give_up(void)
{
	*nowhere = 1;
}

int main(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, ask, NULL);
	ask(NULL);
	pthread_join(thread, NULL);
	give_up();
}
