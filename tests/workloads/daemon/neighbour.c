/* Someone else's program, which a public report must not give away. With an argument it never
 * rests. */
#include <unistd.h>

static volatile unsigned long sink;

static __attribute__((noinline)) void price_of_the_merger(void)
{
	__asm__ volatile("movz x9, #0x5ec2\n movk x9, #0xe7c0, lsl 16\n movk x9, #0xde42, lsl 32" ::
				 : "x9");
	sink++;
}

int main(int argc, char **argv)
{
	(void)argv;
	for (;;) {
		price_of_the_merger();
		if (argc == 1)
			usleep(200000);
	}
}
