/* Usage: lives SCENARIO [ARGUMENT...]: processes and threads that change what they are. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/wait.h>

#include "workload.h"

COUNTED(before_exec)
COUNTED(before_thread_exec)
COUNTED(in_child)
COUNTED(in_parent)
COUNTED(in_vfork)
COUNTED(after_spawn)
COUNTED(under_old_name)
COUNTED(under_new_name)
COUNTED(after_waiting)

static void run_exec(char **command)
{
	repeat(before_exec, 11);
	check(execv(command[0], command) == 0, "exec");
}

static void *exec_in_thread(void *data)
{
	char **command = data;

	repeat(before_thread_exec, 12);
	check(execv(command[0], command) == 0, "exec");
	return NULL;
}

static void in_thread(void *(*function)(void *), void *argument)
{
	pthread_t thread;

	check(!pthread_create(&thread, NULL, function, argument), "thread");
	pthread_join(thread, NULL);
}

static void run_thread_exec(char **command)
{
	in_thread(exec_in_thread, command);
}

static void run_fork(char **unused __attribute__((unused)))
{
	if (fork() == 0) {
		repeat(in_child, 13);
		_exit(0);
	}
	repeat(in_parent, 14);
	wait(NULL);
}

static void run_vfork(char **command)
{
	/* NOLINTBEGIN(clang-analyzer-unix.Vfork): the child must run code of its parent's */
	if (vfork() == 0) {
		repeat(in_vfork, 15);
		_exit(execv(command[0], command));
	}
	/* NOLINTEND(clang-analyzer-unix.Vfork) */
	wait(NULL);
}

static void run_spawn(char **command)
{
	check(!posix_spawn(NULL, command[0], NULL, NULL, command, environ), "spawn");
	wait(NULL);
	repeat(after_spawn, 16);
}

static void *rename_self(void *name)
{
	repeat(under_old_name, 17);
	prctl(PR_SET_NAME, name);
	repeat(under_new_name, 18);
	return NULL;
}

static void run_rename(char **name)
{
	in_thread(rename_self, name[0]);
}

static void run_wait(char **fifo)
{
	meet(fifo[0]);
	repeat(after_waiting, 19);
}

static void run_memfd(char **command)
{
	int from = open(command[0], O_RDONLY), to = memfd_create("program", MFD_CLOEXEC);

	check(sendfile(to, from, NULL, 1 << 30) > 0, "copy");
	check(fexecve(to, command, environ) == 0, "exec");
}

/* Returns where the function was. */
static void *use_library(const char *path, const char *name, int times)
{
	void *library = dlopen(path, RTLD_NOW);
	void (*step)(int) = library ? dlsym(library, name) : NULL;

	check(step != NULL, path);
	for (int i = 0; step && i < times; i++)
		step(i);
	dlclose(library);
	return step;
}

static void run_reload_loop(char **unused __attribute__((unused)))
{
	for (int i = 0; i < 1000; i++) {
		void *odd = use_library("./libodd.so", "odd_step", 3);
		void *even = use_library("./libeven.so", "even_step", 4);

		check((size_t)odd >> 12 == (size_t)even >> 12, "the address was not reused");
	}
}

/* Records are lost while the second library replaces the first, since the daemon is stopped. */
static void run_unseen_reload(char **arguments)
{
	int daemon = (int)strtol(arguments[0], NULL, 10);
	void *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *library;
	void (*step)(int);

	use_library("./libodd.so", "odd_step", 31);
	meet(arguments[1]);
	kill(daemon, SIGSTOP);
	for (int i = 0; i < 8000; i++)
		check(mmap(page, 1, PROT_EXEC, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
			      page,
		      "mmap");
	library = dlopen("./libeven.so", RTLD_NOW);
	step = dlsym(library, "even_step");
	for (int i = 0; i < 32; i++)
		step(i);
	kill(daemon, SIGCONT);
	meet(arguments[2]);
	for (int i = 0; i < 33; i++)
		step(i);
}

int main(int argc __attribute__((unused)), char **argv)
{
	static const struct scenario scenarios[] = {
		{ "exec", run_exec },
		{ "thread-exec", run_thread_exec },
		{ "fork", run_fork },
		{ "vfork", run_vfork },
		{ "spawn", run_spawn },
		{ "rename", run_rename },
		{ "wait", run_wait },
		{ "memfd", run_memfd },
		{ "reload-loop", run_reload_loop },
		{ "unseen-reload", run_unseen_reload },
		{ 0 },
	};

	return play(scenarios, argv);
}
