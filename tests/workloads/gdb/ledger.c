/* Usage: ledger [SPINS]
 *
 * One thread closes an account, and another then crashes on it. Before that come two libraries at
 * one address, and a signal.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define FN __attribute__((noinline))

static int balance, *volatile account = &balance;
static volatile int signals;
static sem_t closed;

FN static void use_library(const char *path, const char *name)
{
	void *library = dlopen(path, RTLD_NOW);
	void (*step)(int) = (void (*)(int))dlsym(library, name);

	step(1);
	dlclose(library);
}

FN static void on_signal(int number)
{
	signals += number == SIGUSR1;
}

FN static void close_account(void)
{
	account = NULL;
}

FN static void *closer(void *unused)
{
	close_account();
	sem_post(&closed);
	pause();
	return unused;
}

FN static void *idler(void *unused)
{
	pause();
	return unused;
}

FN static void spin(void)
{
	balance++;
}

FN static void deposit(int amount)
{
	*account += amount; /* faults */
}

FN static void serve(int spins)
{
	void (*volatile turn)(void) = spin;
	volatile int amount = 4200;
	pthread_t thread;

	for (int i = 0; i < spins; i++)
		turn();
	pthread_create(&thread, NULL, closer, NULL);
	sem_wait(&closed);
	usleep(100000);
	amount += 42; /* added */
	deposit(amount);
}

int main(int argc, char **argv)
{
	pthread_t thread;

	sem_init(&closed, 0, 0);
	pthread_create(&thread, NULL, idler, NULL);
	use_library("./liba.so", "a_step");
	use_library("./libb.so", "b_step");
	signal(SIGUSR1, on_signal);
	raise(SIGUSR1);
	serve(argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0);
	return 0;
}
