#pragma once

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A function whose calls the tests count. */
#define COUNTED(name)                                 \
	__attribute__((noipa)) static void name(void) \
	{                                             \
		__asm__ volatile("");                 \
	}

static inline void check(int holds, const char *what)
{
	if (!holds)
		err(1, "%s", what);
}

static inline void repeat(void (*function)(void), int times)
{
	for (int i = 0; i < times; i++)
		function();
}

/* The script opens the other end of @fifo. */
static inline void meet(const char *fifo)
{
	int fd = open(fifo, O_RDONLY);
	char byte;

	check(fd >= 0, fifo);
	while (read(fd, &byte, 1) > 0)
		continue;
	close(fd);
}

struct scenario {
	const char *name;
	void (*run)(char **arguments);
};

/* Run the scenario that the first argument names. The list ends with an empty entry. */
static inline int play(const struct scenario *scenarios, char **argv)
{
	while (scenarios->name && (!argv[1] || strcmp(scenarios->name, argv[1]) != 0))
		scenarios++;
	if (!scenarios->name)
		errx(2, "no such scenario");
	scenarios->run(argv + 2);
	return 0;
}
