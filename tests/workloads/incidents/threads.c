/* Usage: threads END [CROWD]
 *
 * Puts a named thread into each of many places, and CROWD more to sleep. It prints each mutex's
 * name and address, then "ready". END is what the first thread then does:
 *
 *	stay	reads standard input to its end
 *	ask	calls backtrail_trigger(), and at once goes elsewhere to stay
 *	handle	writes to address 16, with a handler that exits with status 1
 *	write, read, jump, protected, truncated, illegal, overflow: crashes in that way
 */
#define _GNU_SOURCE
#include <alloca.h>
#include <dirent.h>
#include <linux/futex.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "include/backtrail.h"

#define FRAME __attribute__((noipa))
#define INLINED static inline __attribute__((always_inline))
#define SECRET 0x544552434553594dUL /* "MYSECRET" */
#define HANDLER_STACK_SIZE 65536
#define CROWD_STACK_SIZE (256 << 10)

enum { PLAIN, RECURSIVE, CHECKING, INHERITING, ROBUST, N_MUTEXES };
static const char *const mutex_names[] = { "plain", "recursive", "checking", "inheriting",
					   "robust" };

static pthread_mutex_t mutexes[N_MUTEXES], lookalike;
static sem_t started;
static volatile long sink, spins;

FRAME static void rest(void)
{
	sem_post(&started);
	while (sink >= 0)
		pause();
	sink++;
}

FRAME static void hold(long unused)
{
	for (int i = 0; i < N_MUTEXES; i++)
		pthread_mutex_lock(&mutexes[i]);
	pthread_mutex_lock(&lookalike);
	flockfile(stderr);
	rest();
	sink += unused;
}

FRAME static void contend(long which)
{
	sem_post(&started);
	sink += pthread_mutex_lock(&mutexes[which]);
}

/* The C library's own lock waits in the kernel just as a mutex does. */
FRAME static void complain(long unused)
{
	sem_post(&started);
	flockfile(stderr);
	sink += unused;
}

FRAME static void pretend(long unused)
{
	sem_post(&started);
	lookalike.__data.__lock = 2;
	sink += syscall(SYS_futex, &lookalike, FUTEX_WAIT_PRIVATE, 2, NULL) + unused;
}

INLINED void count_up(void)
{
	while (++spins) /* spins here */
		;
}

FRAME static void spin(long unused)
{
	sem_post(&started);
	count_up(); /* is inlined here */
	sink += unused;
}

FRAME static void fidget(long unused)
{
	sem_post(&started);
	while (sink >= 0)
		usleep(200);
	sink += unused;
}

FRAME static void on_signal(int number)
{
	rest();
	sink += number;
}

FRAME static void interrupt(long flags)
{
	static char memory[HANDLER_STACK_SIZE];
	const int number = flags ? SIGUSR1 : SIGUSR2;

	if (flags)
		sigaltstack(&(stack_t){ .ss_sp = memory, .ss_size = sizeof(memory) }, NULL);
	sigaction(number, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = (int)flags },
		  NULL);
	sink += raise(number);
}

/* Such a frame is found by its frame pointer, which the frames inside it do not save. */
FRAME static void stretch(long size)
{
	volatile char *room = alloca((size_t)size);
	_Alignas(256) volatile char aligned[16];

	room[0] = aligned[0] = 1;
	rest();
	sink += room[0] + aligned[0];
}

FRAME static void descend(long depth)
{
	volatile char room[128];

	room[0] = 1;
	if (depth > 1)
		descend(depth - 1);
	else
		rest();
	sink += room[0];
}

FRAME static void confide(long unused)
{
	volatile unsigned long secret[4] = { SECRET, SECRET, SECRET, SECRET };

	sem_post(&started);
	sink += syscall(SYS_ppoll, NULL, 0, NULL, NULL, secret[0], secret[1]) + unused;
}

/* As pointer authentication would, which the board lacks. */
FRAME static void sign(long unused)
{
#ifdef __aarch64__
	((volatile unsigned long *)__builtin_frame_address(0))[1] |= 0x55UL << 48;
#endif
	rest();
	sink += unused;
}

static const struct role {
	const char *name;
	void (*play)(long);
	long argument;
} roles[] = {
	{ "holder", hold, 0 },
	{ "plain", contend, PLAIN },
	{ "recursive", contend, RECURSIVE },
	{ "checking", contend, CHECKING },
	{ "inheriting", contend, INHERITING },
	{ "robust", contend, ROBUST },
	{ "complainer", complain, 0 },
	{ "pretender", pretend, 0 },
	{ "handler", interrupt, 0 },
	{ "aside", interrupt, SA_ONSTACK },
	{ "stretched", stretch, 20000 },
	{ "deep", descend, 600 },
	{ "abyss", descend, 3000 },
	{ "confidant", confide, 0 },
	{ "signed", sign, 0 },
	{ "fidget", fidget, 0 },
	{ "spinner", spin, 0 },
}, crowd = { "crowd", descend, 3 };

FRAME static void *begin(void *context)
{
	const struct role *role = context;

	pthread_setname_np(pthread_self(), role->name);
	role->play(role->argument);
	sink++;
	return NULL;
}

static void start(const struct role *role)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	if (role == &crowd)
		pthread_attr_setstacksize(&attributes, CROWD_STACK_SIZE);
	if (pthread_create(&thread, &attributes, begin, (void *)role) != 0)
		abort();
	sem_wait(&started);
}

static void make_mutexes(void)
{
	for (int i = 0; i < N_MUTEXES; i++) {
		pthread_mutexattr_t kind;

		pthread_mutexattr_init(&kind);
		if (i == RECURSIVE || i == CHECKING)
			pthread_mutexattr_settype(&kind, i == RECURSIVE ? PTHREAD_MUTEX_RECURSIVE
									: PTHREAD_MUTEX_ERRORCHECK);
		if (i == INHERITING)
			pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
		if (i == ROBUST)
			pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
		pthread_mutex_init(&mutexes[i], &kind);
		printf("%s %p\n", mutex_names[i], (void *)&mutexes[i]);
	}
}

static bool is_unsettled(const char *tid)
{
	char path[300], text[64] = "";
	FILE *stat;

	snprintf(path, sizeof(path), "/proc/self/task/%s/stat", tid);
	if (!(stat = fopen(path, "r")))
		return false;
	fgets(text, sizeof(text), stat);
	fclose(stat);
	return strstr(text, ") R") && !strstr(text, "(spinner)") && !strstr(text, "(fidget)");
}

/* Until this is the only one that runs, of those that should not. */
static void settle(void)
{
	for (int unsettled = 2; unsettled > 1 || !spins; usleep(10000)) {
		DIR *tasks = opendir("/proc/self/task");

		unsettled = 0;
		for (struct dirent *task; (task = readdir(tasks));)
			unsettled += task->d_name[0] != '.' && is_unsettled(task->d_name);
		closedir(tasks);
	}
}

FRAME static void stay(void)
{
	while (getchar() != EOF)
		sink++;
}

FRAME static void ask(void)
{
	struct backtrail recorder;

	backtrail_open(&recorder);
	sink += backtrail_trigger(&recorder, "asked");
}

FRAME static void overflow(void)
{
	volatile char room[128];

	room[0] = 1;
	if (sink >= 0)
		overflow();
	sink += room[0];
}

FRAME static void misbehave(const char *how, volatile char *target)
{
	if (strcmp(how, "read") == 0 || strcmp(how, "truncated") == 0)
		sink = *target;
	else if (strcmp(how, "jump") == 0)
		((void (*)(void))target)();
	else if (strcmp(how, "overflow") == 0)
		overflow();
	else if (strcmp(how, "illegal") != 0)
		*target = 1; /* writes here */
	else
#ifdef __aarch64__
		__asm__ volatile("udf 0");
#else
		__asm__ volatile("ud2");
#endif
	sink++;
}

static char *target_for(const char *how)
{
	if (strcmp(how, "protected") == 0)
		return mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (strcmp(how, "truncated") == 0)
		return mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
	return (char *)16;
}

static void give_up(int number)
{
	_exit(number == SIGSEGV);
}

int main(int argc, char **argv)
{
	char *target = target_for(argv[1]);

	sem_init(&started, 0, 0);
	make_mutexes();
	for (long i = argc > 2 ? strtol(argv[2], NULL, 10) : 0; i > 0; i--)
		start(&crowd);
	for (size_t i = 0; i < sizeof(roles) / sizeof(*roles); i++)
		start(&roles[i]);
	settle();
	printf("target %p\nready\n", (void *)target);
	fflush(stdout);
	if (strcmp(argv[1], "handle") == 0)
		signal(SIGSEGV, give_up);
	if (strcmp(argv[1], "ask") == 0)
		ask();
	else if (strcmp(argv[1], "stay") != 0)
		misbehave(argv[1], target);
	stay();
	_exit(0);
}
