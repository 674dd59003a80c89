/* Usage: shop crash|slow|lock|preempt
 *
 * A small service with four incidents. Each strikes request number PLANTED, counting
 * from 0; a stall lasts for STALL_MS.
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define PLANTED 40
#define STALL_MS 900
#define FUNCTION __attribute__((noipa)) static

struct order {
	char note[16];
	void (*on_paid)(struct order *order);
};

static const char *const incident_names[] = { "none", "crash", "slow", "lock", "preempt" };
static enum { NONE, CRASH, SLOW, LOCK, PREEMPT } incident, striking;
static volatile unsigned long sink;
static pthread_mutex_t stock_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t report_due, report_begun;
static struct {
	sem_t due;
	volatile bool is_signing, begun;
} * backup;

static inline __attribute__((always_inline)) long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Few branches, so that a long stall makes little trace. */
static inline __attribute__((always_inline)) void work(int rounds)
{
	for (int i = 0; i < rounds; i++)
		__asm__ volatile(".rept 200\n fdiv d0, d0, d0\n .endr" ::: "d0");
}

static inline __attribute__((always_inline)) void stall(void (*step)(void))
{
	for (long end = now_ms() + STALL_MS; now_ms() < end;)
		step();
}

static void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set) < 0)
		err(1, "cannot move to CPU %d", cpu);
}

FUNCTION void send_receipt(struct order *order)
{
	sink += strlen(order->note);
}

FUNCTION void copy_note(struct order *order, const char *note)
{
	memcpy(order, note, strlen(note) + 1);
}

FUNCTION void parse_order(struct order *order)
{
	order->on_paid = send_receipt;
	copy_note(order, striking == CRASH ? "leave it at the door" : "ring twice");
}

FUNCTION void parse_price(void)
{
	work(100);
}

FUNCTION void reload_prices(void)
{
	stall(parse_price);
}

FUNCTION void find_price(void)
{
	if (striking == SLOW)
		reload_prices();
	work(2);
}

FUNCTION void reserve_stock(void)
{
	pthread_mutex_lock(&stock_lock);
	sink++;
	pthread_mutex_unlock(&stock_lock);
}

FUNCTION void sign_order(void)
{
	backup->is_signing = striking == PREEMPT;
	do
		work(4);
	while (striking == PREEMPT && !backup->begun);
}

FUNCTION void take_payment(struct order *order)
{
	sign_order();
	order->on_paid(order);
}

FUNCTION void handle_request(void)
{
	struct order order;

	parse_order(&order);
	find_price();
	reserve_stock();
	take_payment(&order);
}

FUNCTION void format_row(void)
{
	work(100);
}

FUNCTION void write_stock_report(void)
{
	pthread_mutex_lock(&stock_lock);
	sem_post(&report_begun);
	stall(format_row);
	pthread_mutex_unlock(&stock_lock);
}

FUNCTION void *reporter(void *unused)
{
	prctl(PR_SET_NAME, "reporter");
	pin(0);
	sem_wait(&report_due);
	write_stock_report();
	return unused;
}

FUNCTION void compress_block(void)
{
	work(100);
}

/* Another process, at real-time priority on the service's CPU. */
FUNCTION void run_backup(void)
{
	prctl(PR_SET_NAME, "backup");
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }) < 0)
		err(1, "cannot get real-time priority");
	sem_wait(&backup->due);
	do
		usleep(30000);
	while (!backup->is_signing);
	backup->begun = true;
	stall(compress_block);
	_exit(0);
}

FUNCTION void serve(void)
{
	for (int number = 0; number <= PLANTED; number++) {
		striking = number == PLANTED ? incident : NONE;
		if (striking == LOCK) {
			sem_post(&report_due);
			sem_wait(&report_begun);
		}
		if (striking == PREEMPT)
			sem_post(&backup->due);
		handle_request();
	}
}

int main(int argc, char **argv)
{
	pthread_t thread;

	for (incident = PREEMPT;
	     incident && (argc != 2 || strcmp(argv[1], incident_names[incident]) != 0);)
		incident--;
	if (!incident)
		errx(2, "which incident?");
	pin(1);
	backup = mmap(NULL, sizeof(*backup), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	sem_init(&backup->due, true, 0);
	sem_init(&report_due, false, 0);
	sem_init(&report_begun, false, 0);
	if (incident == PREEMPT && fork() == 0)
		run_backup();
	if (incident == LOCK)
		pthread_create(&thread, NULL, reporter, NULL);
	serve();
	return 0;
}
