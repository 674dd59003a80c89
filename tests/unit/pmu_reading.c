#include "common/perf/pmu_group.h"

static void test_wrap(void)
{
	struct pmu_reading added =
		pmu_reading_since((struct pmu_reading){ 5, 300, 150 },
				  (struct pmu_reading){ UINT64_MAX - 9, 100, 50 });

	g_assert_cmpuint(added.count, ==, 15);
	g_assert_cmpuint(added.enabled_ns, ==, 200);
	g_assert_cmpuint(added.running_ns, ==, 100);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/pmu_reading/wrap", test_wrap);
	return g_test_run();
}
