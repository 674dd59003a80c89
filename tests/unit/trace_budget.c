/* What capture.memory is on machines larger than the board. */
#include "daemon/capture/coresight/hardware.h"

#define GIB (1024 * MIB)

static const struct capture_config unset = { .memory = 256 * MIB };

static void test_small_machine(void)
{
	g_assert_cmpuint(trace_budget(&unset, 2, 2 * GIB), ==, 256 * MIB);
	g_assert_cmpuint(trace_budget(&unset, 32, 512 * GIB), ==, 256 * MIB);
}

static void test_grows_with_cpus(void)
{
	g_assert_cmpuint(trace_budget(&unset, 64, 256 * GIB), ==, 512 * MIB);
	g_assert_cmpuint(trace_budget(&unset, 192, 384 * GIB), ==, 1536 * MIB);
}

static void test_within_share_of_ram(void)
{
	g_assert_cmpuint(trace_budget(&unset, 192, 100 * GIB), ==, GIB);
}

static void test_given_value_stands(void)
{
	const struct capture_config given = { .memory = 256 * MIB, .memory_is_set = true };

	g_assert_cmpuint(trace_budget(&given, 192, 384 * GIB), ==, 256 * MIB);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/budget/small-machine", test_small_machine);
	g_test_add_func("/budget/grows-with-cpus", test_grows_with_cpus);
	g_test_add_func("/budget/within-share-of-ram", test_within_share_of_ram);
	g_test_add_func("/budget/given-value-stands", test_given_value_stands);
	return g_test_run();
}
