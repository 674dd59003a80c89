/* Usage: orders [crash]
 *
 * Calls of several kinds, to walk through in gdb. The tests find lines by their comments.
 */
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FN __attribute__((noinline))

static const char motto[] = "never changes";
static volatile int total;
static jmp_buf escape;

FN static int fibonacci(int n)
{
	int sum = n;

	if (n > 1) {
		sum = fibonacci(n - 1);	 /* first half */
		sum += fibonacci(n - 2); /* second half */
	}
	total++; /* counted */
	return sum;
}

static inline __attribute__((always_inline)) int taxed(int price)
{
	total += fibonacci(1); /* inlined */
	return price + 1;
}

FN static int price(int item)
{
	return fibonacci(item); /* tail call */
}

static int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

FN static void give_up(void)
{
	longjmp(escape, 1);
}

FN static void checkout(int items)
{
	int basket[] = { 3, 1, 2 };
	volatile int bill = 1000 + items;

	qsort(basket, 3, sizeof(*basket), compare); /* sorted */
	total += (int)strlen(motto + total % 2);    /* measured */
	bill += taxed(basket[0]);		    /* taxed */
	total += bill % 2;
	/* Both ways end at one instruction, so the core of one run fits the trace of the other. */
	syscall(items > 1 ? SYS_kill : SYS_exit, items > 1 ? getpid() : 0, SIGABRT); /* ended */
	total++;
}

int main(int argc, char **argv)
{
	total = price(5); /* priced */
	if (!setjmp(escape))
		give_up();
	checkout(argc); /* checked out */
	return 1;
}
