/* `bottom` is called from under 32 calls of `descend`. One short `needle` runs amid 4,000 longer
 * calls of `hay`. Of the 483 system calls in `ask`, the code shows the number of all but two.
 */
#include <sys/syscall.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static

static volatile unsigned sink;
static volatile long unseen_number = SYS_getppid;

FUNCTION void bottom(void)
{
	for (int i = 0; i < 5000; i++)
		sink++;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
FUNCTION void descend(int levels)
{
	if (levels > 1)
		descend(levels - 1);
	else
		bottom();
}

FUNCTION void hay(void)
{
	for (int i = 0; i < 4; i++)
		sink++;
}

FUNCTION void needle(void)
{
	sink++;
}

FUNCTION void ask(void)
{
	for (int i = 0; i < 481; i++)
		getppid();
	for (int i = 0; i < 2; i++)
		syscall(unseen_number);
}

int main(void)
{
	for (int i = 0; i < 4000; i++) {
		if (i == 2000)
			needle();
		hay();
	}
	ask();
	descend(32);
}
