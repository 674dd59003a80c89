/* The linker folds the three checks into one. The program also makes system calls in three ways. */
#include <sys/syscall.h>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))

volatile long sink, unknown_number = SYS_getuid;

SEPARATE long check_order(long value);
SEPARATE __attribute__((weak)) long check_user(long value);
SEPARATE long check_cart(long value);

long check_order(long value)
{
	return value * 3 + sink;
}

long check_user(long value)
{
	return value * 3 + sink;
}

long check_cart(long value)
{
	return value * 3 + sink;
}

SEPARATE static void by_wrapper(void)
{
	sink += getppid();
}

SEPARATE static void by_constant(void)
{
	sink += syscall(SYS_gettid);
}

SEPARATE static void by_variable(void)
{
	sink += syscall(unknown_number);
}

/* As Go's assembler sets the number; and a number that is replaced before it is used. */
SEPARATE static void by_hand(void)
{
	__asm__ volatile("orr x8, xzr, #124; svc 0" ::: "x0", "x8");
	__asm__ volatile("mov x8, #124; add x8, x8, #48; svc 0" ::: "x0", "x8");
	__asm__ volatile("mov x8, #124; ldr x8, [%0]; svc 0" ::"r"(&unknown_number) : "x0", "x8");
}

int main(void)
{
	for (long i = 0; i < 10; i++)
		sink = check_order(i) + check_user(i) + check_cart(i);
	by_wrapper();
	by_constant();
	by_variable();
	by_hand();
	return 0;
}
