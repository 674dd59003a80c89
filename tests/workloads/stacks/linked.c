/* Calls through a linker's veneers, and pointer-authenticated calls and returns: five of each. */
#include "scenario.h"

/* Linked beyond the reach of BL. */
FN __attribute__((section(".distant"))) static void distant(void)
{
	probe();
	NO_TAIL();
}

FN static void authenticated(void)
{
	probe();
	NO_TAIL();
}

FN static void call_authenticated(void)
{
	__asm__ volatile("mov x9, %0; paciza x9; blraaz x9"
			 :
			 : "r"(authenticated)
			 : "x0", "x1", "x2", "x9", "x30", "memory", "cc");
}

int main(void)
{
	for (int i = 0; i < 5; i++) {
		distant();
		settled();
		call_authenticated();
		settled();
	}
	return 0;
}
