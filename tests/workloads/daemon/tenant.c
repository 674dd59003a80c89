/* Does what each line of its input says, and then prints a line.
 *
 *   open PATH   open a file, for later
 *   map         map the next of those as code
 *   jit         write some code into anonymous memory
 *   chroot DIR  change its root
 *   dirty PATH  write to a file through a mapping
 *   wedge       replace that mapping; the line comes first
 *   spin        use 300 ms of CPU time in spin(), with the addresses of that code on the stack
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE 65536

static int files[64], opened, mapped;
static char *dirty;
static void *code[8];
static unsigned pieces;

__attribute__((noipa)) static void spin(void)
{
	void *volatile on_stack[8];

	for (unsigned i = 0; i < 8; i++)
		on_stack[i] = code[i];
	for (clock_t until = clock() + CLOCKS_PER_SEC * 3 / 10; clock() < until;)
		for (volatile int i = 0; i < 1000000; i++)
			continue;
	(void)on_stack[0];
}

static void *map(int protection, int flags, int fd)
{
	void *memory = mmap(NULL, PAGE, protection, flags, fd, 0);

	if (memory == MAP_FAILED)
		err(1, "cannot map");
	if (protection & PROT_EXEC)
		code[pieces++ % 8] = memory;
	return memory;
}

/* FUSE writes a page back as its mapping goes, which is under the lock. */
static void wedge(void)
{
	puts("done");
	(void)mmap(dirty, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static void obey(const char *line)
{
	const char *path = strchr(line, '/');

	if (strncmp(line, "open", 4) == 0)
		files[opened++] = open(path, O_RDONLY);
	else if (strcmp(line, "map") == 0)
		map(PROT_READ | PROT_EXEC, MAP_PRIVATE, files[mapped++]);
	else if (strcmp(line, "jit") == 0)
		memset(map(PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1), 1,
		       PAGE);
	else if (strncmp(line, "dirty", 5) == 0)
		*(dirty = map(PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR))) = 1;
	else if (strcmp(line, "wedge") == 0)
		wedge();
	else if (strcmp(line, "spin") == 0)
		spin();
	else if (!path || chroot(path) < 0)
		err(1, "cannot %s", line);
}

int main(void)
{
	char line[512];

	setvbuf(stdout, NULL, _IOLBF, 0);
	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		obey(line);
		puts("done");
	}
	return 0;
}
