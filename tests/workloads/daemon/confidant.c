/* Usage: confidant PROGRAM
 *
 * Starts PROGRAM, and answers each byte that it writes, on the same CPU. Every name here has the
 * word that tests search a bundle for.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef WORK
#define WORK 300
#endif

static volatile unsigned sink;

__attribute__((noipa)) static void confidant_works(void)
{
	for (int i = 0; i < WORK; i++)
		sink++;
}

int main(int argc, char **argv)
{
	int questions[2], answers[2];
	cpu_set_t cpus;
	char byte;

	CPU_ZERO(&cpus);
	CPU_SET((size_t)sched_getcpu(), &cpus);
	if (argc != 2 || sched_setaffinity(0, sizeof(cpus), &cpus) || pipe(questions) ||
	    pipe(answers))
		return 1;
	if (!fork()) {
		dup2(answers[0], STDIN_FILENO);
		dup2(questions[1], STDOUT_FILENO);
		return execv(argv[1], argv + 1);
	}
	close(questions[1]);
	while (read(questions[0], &byte, 1) == 1) {
		confidant_works();
		if (write(answers[1], &byte, 1) != 1)
			return 1;
	}
	return wait(NULL) < 0;
}
