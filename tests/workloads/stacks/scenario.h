/* Each scenario calls probe() from a place whose true stack the test knows, and main() calls
 * settled() after it, which must be directly under main() again.
 */
#pragma once

#ifdef __clang__
#define FN __attribute__((noinline))
#else
#define FN __attribute__((noipa))
#endif

static volatile unsigned sink;

/* Keeps the call before it from becoming a tail call. */
#define NO_TAIL() __asm__ volatile("" ::: "memory")

FN static void probe(void)
{
	sink++;
}

FN static void settled(void)
{
	sink--;
}
