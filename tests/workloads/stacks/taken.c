/* Writes its own registers and stack to the file "stacks", each time by one system call. So the
 * trace has an exception at the very moment of each stack.
 */
#include <fcntl.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define SEPARATE __attribute__((noipa))

static volatile long sink;
static char *top;
static int file;

/* x0 to x30, sp, pc, and the size of the stack that follows. */
static uint64_t header[34];
static struct iovec parts[2] = { { header, sizeof(header) } };

SEPARATE static void take_stack(void)
{
	register long x0 __asm__("x0") = file, x2 __asm__("x2") = 2;
	register struct iovec *x1 __asm__("x1") = parts;
	register long x8 __asm__("x8") = SYS_writev;

	__asm__ volatile("mov x9, sp; sub x10, %[top], x9; adr x11, 1f; stp x9, x10, [x1, #16];"
			 "stp x29, x30, [%[header], #232]; stp x9, x11, [%[header], #248];"
			 "str x10, [%[header], #264]; svc #0; 1:"
			 : "+r"(x0)
			 : "r"(x1), "r"(x2), "r"(x8), [top] "r"(top), [header] "r"(header)
			 : "x9", "x10", "x11", "memory");
}

SEPARATE static void hot(void)
{
	for (int i = 0; i < 50; i++)
		sink += sink & 1 ? i : 1;
}

SEPARATE static void busy(int rounds)
{
	while (rounds--)
		hot();
}

SEPARATE static void step(void)
{
	busy(400);
	take_stack();
	for (int i = 0; i < 100; i++)
		hot();
	sink++;
}

SEPARATE static void descend(int levels)
{
	if (levels)
		descend(levels - 1);
	else
		step();
	busy(20);
	sink++;
}

SEPARATE static void shallow(void)
{
	descend(1);
	busy(100);
	sink++;
}

SEPARATE static void deep(void)
{
	descend(24);
	busy(100);
	sink++;
}

int main(int argc, char **argv)
{
	top = (char *)argv;
	file = open("stacks", O_WRONLY | O_CREAT | O_TRUNC, 0600);
	shallow();
	deep();
	return argc != 1;
}
