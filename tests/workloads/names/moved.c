/* Usage: moved HOW [crash]
 *
 * Replaces a page of its own text, as loaders of huge pages do, and runs in it until its input
 * ends. HOW is `copy`, `memfd`, `fork` (a copy, run by a child), or `other`, for different code.
 */
#define _GNU_SOURCE
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define HOT __attribute__((noipa, section("hot_text")))
#define PAGE 4096

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
extern char __start_hot_text[];
__asm__(".pushsection hot_text, \"ax\"\n.balign 4096\n.subsection 9\n.balign 4096\n.popsection");

volatile int sink, *volatile nowhere;

/* It uses only its arguments, so it runs anywhere. */
HOT static void serve(volatile int *counter, volatile int *last)
{
	for (int i = 0; i < 20000; i++)
		++*counter;
	*last = 1;
}

__attribute__((noipa)) static void impostor(volatile int *counter, volatile int *last)
{
	for (int i = 0; i < 20000; i++)
		if (*counter & 1)
			*counter += 3;
		else if (*counter & 2)
			*counter ^= 5;
		else
			++*counter;
	*last = 2;
}

static void move_text(const char *how)
{
	static char copy[PAGE];
	const int fd = strcmp(how, "memfd") == 0 ? memfd_create("text", 0) : -1;

	memcpy(copy, __start_hot_text, PAGE);
	if (strcmp(how, "other") == 0)
		memcpy(copy + ((char *)serve - __start_hot_text), (char *)impostor, 256);
	if (fd >= 0 && write(fd, copy, PAGE) == PAGE) {
		(void)mmap(__start_hot_text, PAGE, PROT_READ | PROT_EXEC, MAP_FIXED | MAP_PRIVATE,
			   fd, 0);
		return;
	}
	(void)mmap(__start_hot_text, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
		   MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(__start_hot_text, copy, PAGE);
	mprotect(__start_hot_text, PAGE, PROT_READ | PROT_EXEC);
	__builtin___clear_cache(__start_hot_text, __start_hot_text + PAGE);
}

int main(int argc, char **argv)
{
	move_text(argv[1]);
	if (strcmp(argv[1], "fork") == 0 && fork() > 0)
		return wait(NULL) < 0;
	if (argc > 2)
		serve(&sink, nowhere);
	printf("%d\n", getpid());
	fflush(stdout);
	while (poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 1) == 0)
		serve(&sink, &sink);
	serve(&sink, nowhere);
	return 0;
}
