/* Usage: jit SCENARIO [FIFO...]: writes A64 code, runs it, and then meets the script at each FIFO.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>

#include "workload.h"

#define PAGE 4096
#define JITDUMP_MAGIC 0x4a695444

/* Longer than an import may be unsure of the jitdump's clock. */
#define PAUSE_US 50000

#define PUSH_FRAME 0xa9be7bfd /* stp x29, x30, [sp, #-32]! */
#define SAVE_X0 0xf9000be0    /* str x0, [sp, #16] */
#define LOAD_X1 0xf9400be1    /* ldr x1, [sp, #16] */
#define CALL_X1 0xd63f0020    /* blr x1 */
#define POP_FRAME 0xa8c27bfd  /* ldp x29, x30, [sp], #32 */
#define RETURN 0xd65f03c0

COUNTED(from_mapped)
COUNTED(from_replaced)
COUNTED(from_replacement)
COUNTED(from_first_dumped)
COUNTED(from_second_dumped)

typedef void compiled_fn(void (*callback)(void));

static uint32_t *new_page(void)
{
	return mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* Write a function that calls its argument @calls times. Returns its size. */
static size_t compile(uint32_t *code, int calls)
{
	uint32_t *at = code;

	check(!mprotect(code, PAGE, PROT_READ | PROT_WRITE), "mprotect");
	*at++ = PUSH_FRAME;
	*at++ = SAVE_X0;
	for (int i = 0; i < calls; i++) {
		*at++ = LOAD_X1;
		*at++ = CALL_X1;
	}
	*at++ = POP_FRAME;
	*at++ = RETURN;
	check(!mprotect(code, PAGE, PROT_READ | PROT_EXEC), "mprotect");
	__builtin___clear_cache((char *)code, (char *)at);
	return (size_t)(at - code) * sizeof(*code);
}

static void run(uint32_t *code, void (*callback)(void), int times)
{
	for (int i = 0; i < times; i++)
		((compiled_fn *)code)(callback);
}

static void linger(char **fifos)
{
	while (*fifos)
		meet(*fifos++);
}

static FILE *create(const char *prefix, const char *suffix)
{
	char path[64];
	FILE *file;

	snprintf(path, sizeof(path), "%s%d%s", prefix, getpid(), suffix);
	file = fopen(path, "w+");
	check(file != NULL, path);
	return file;
}

static void name_in_perf_map(const uint32_t *code, size_t size, const char *name)
{
	FILE *map = create("/tmp/perf-", ".map");

	fprintf(map, "%zx %zx %s\n", (size_t)code, size, name);
	fclose(map);
}

static void run_mapped(char **fifos)
{
	uint32_t *code = new_page();

	name_in_perf_map(code, compile(code, 2), "mapped code");
	run(code, from_mapped, 41);
	linger(fifos);
}

static void run_rewritten(char **fifos)
{
	uint32_t *code = new_page();

	compile(code, 1);
	run(code, from_replaced, 42);
	name_in_perf_map(code, compile(code, 3), "replacement");
	run(code, from_replacement, 43);
	linger(fifos);
}

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static FILE *open_dump(void)
{
	FILE *dump = create("/tmp/jit-", ".dump");
	struct {
		uint32_t magic, version, size, machine, pad, pid;
		uint64_t timestamp, flags;
	} header = {
		JITDUMP_MAGIC, 1, sizeof(header), EM_AARCH64, 0, (uint32_t)getpid(), now(), 0
	};

	check(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) != MAP_FAILED,
	      "mmap");
	fwrite(&header, sizeof(header), 1, dump);
	return dump;
}

static void dump_code(FILE *dump, const uint32_t *code, size_t size, const char *name)
{
	struct {
		uint32_t type, size;
		uint64_t timestamp;
		uint32_t pid, tid;
		uint64_t vma, address, code_size, index;
	} load = { .size = (uint32_t)(sizeof(load) + strlen(name) + 1 + size),
		   .timestamp = now(),
		   .pid = (uint32_t)getpid(),
		   .tid = (uint32_t)getpid(),
		   .vma = (size_t)code,
		   .address = (size_t)code,
		   .code_size = size };

	fwrite(&load, sizeof(load), 1, dump);
	fwrite(name, strlen(name) + 1, 1, dump);
	fwrite(code, size, 1, dump);
	fflush(dump);
}

/* With an argument, it pauses around the change. */
static void run_dumped(char **pause)
{
	useconds_t pause_us = *pause ? PAUSE_US : 0;
	uint32_t *code = new_page();
	FILE *dump = open_dump();
	size_t size;

	dump_code(dump, code, compile(code, 1), "first dumped");
	usleep(pause_us);
	run(code, from_first_dumped, 44);
	usleep(pause_us);
	size = compile(code, 3);
	dump_code(dump, code, size, "second dumped");
	usleep(pause_us);
	run(code, from_second_dumped, 45);
}

int main(int argc __attribute__((unused)), char **argv)
{
	static const struct scenario scenarios[] = {
		{ "mapped", run_mapped },
		{ "rewritten", run_rewritten },
		{ "dumped", run_dumped },
		{ 0 },
	};

	return play(scenarios, argv);
}
