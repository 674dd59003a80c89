/* Planted faults for SPE. Usage: spe chase|share|guess|heap|file ROUNDS [ask]
 *
 * Tests find each culprit's line by the comment on it. With "ask" it then asks for a snapshot.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "include/backtrail.h"

#define NODES (1 << 16)
#define STEPS_PER_LOOK 500
#define LOOKS_PER_ROUND 4

struct node {
	_Alignas(64) uint32_t next;
};

struct node nodes[NODES];
struct {
	_Alignas(64) volatile long left;
	volatile long right;
} tallies;
volatile long sink;

static uint64_t next_number(uint64_t number)
{
	return number * 6364136223846793005 + 1442695040888963407;
}

static void link_nodes(struct node *all)
{
	for (uint32_t i = 0; i < NODES; i++)
		all[i].next = next_number(i) % NODES;
}

__attribute__((noinline)) void chase(const struct node *all, long steps)
{
	uint32_t at = 0;

	while (steps--)
		at = all[at].next; /* the chase */
	sink = at;
}

__attribute__((noinline)) void guess(long steps)
{
	for (uint64_t number = 1; steps--; number = next_number(number))
		if (number >> 63) /* the guess */
			sink = 1;
}

static void move_to(int cpu)
{
	cpu_set_t cpus = { 0 };

	CPU_SET(cpu, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

/* A busy host may run the board's CPUs in turns, so only rounds in which both ran count. */
static long rounds_left;

__attribute__((noinline)) void *count(void *is_right)
{
	volatile long *own = is_right ? &tallies.right : &tallies.left;
	const volatile long *other = is_right ? &tallies.left : &tallies.right;

	move_to(is_right != NULL);
	while (__atomic_load_n(&rounds_left, __ATOMIC_RELAXED) > 0) {
		int changes = 0;

		for (int look = 0; look < LOOKS_PER_ROUND; look++) {
			const long before = *other;

			for (int i = 0; i < STEPS_PER_LOOK; i++)
				(*own)++; /* the count */
			changes += *other != before;
		}
		if (changes == LOOKS_PER_ROUND)
			__atomic_fetch_sub(&rounds_left, 1, __ATOMIC_RELAXED);
	}
	return NULL;
}

static void share(long rounds)
{
	pthread_t other;

	rounds_left = rounds;
	pthread_create(&other, NULL, count, &other);
	count(NULL);
	pthread_join(other, NULL);
}

static struct node *place_nodes(const char *where)
{
	int fd;

	if (strcmp(where, "chase") == 0)
		return nodes;
	if (strcmp(where, "heap") == 0)
		return sbrk(sizeof(nodes));
	fd = open("nodes.table", O_RDWR | O_CREAT, 0600);
	if (ftruncate(fd, sizeof(nodes)) < 0)
		exit(1);
	return mmap(NULL, sizeof(nodes), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

int main(int argc, char **argv)
{
	const long rounds = strtol(argv[2], NULL, 10);
	struct backtrail recorder;

	if (strcmp(argv[1], "share") == 0) {
		share(rounds);
	} else if (strcmp(argv[1], "guess") == 0) {
		guess(rounds);
	} else {
		struct node *all = place_nodes(argv[1]);

		link_nodes(all);
		chase(all, rounds);
	}
	return argc > 3 &&
	       (backtrail_open(&recorder) < 0 || !backtrail_trigger(&recorder, argv[1]));
}
