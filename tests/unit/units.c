#include "common/base/units.h"

static void test_sizes(void)
{
	static const char *const same[] = { "64M",     "64 MiB",   " 64mb\r\n", "65536k",
					    "0.0625G", "67108864", "64\u00a0M" };
	static const char *const bad[] = { "",	      "M",     "-1",	   "1.5", "1,5G",
					   "64 MiBs", "1G 2M", "9000000P", "1e3", "1..2k" };
	uint64_t bytes;

	for (size_t i = 0; i < G_N_ELEMENTS(same); i++) {
		g_assert_true(parse_size(same[i], &bytes, NULL));
		g_assert_cmpuint(bytes, ==, 64 * MIB);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
		g_assert_false(parse_size(bad[i], &bytes, NULL));
}

static void test_durations(void)
{
	static const char *const same[] = { "90s",     "1.5 min",	 "1m30s", "1 Minute 30 sec",
					    "90000MS", "90000000\u00b5s" };
	static const char *const bad[] = {
		"", "20", "-1s", "1m 30", "1 parsec", "300y", "s", "1M"
	};
	int64_t ns;

	for (size_t i = 0; i < G_N_ELEMENTS(same); i++) {
		g_assert_true(parse_duration(same[i], &ns, NULL));
		g_assert_cmpint(ns, ==, 90 * NS_PER_S);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
		g_assert_false(parse_duration(bad[i], &ns, NULL));
	g_assert_true(parse_duration("0", &ns, NULL));
}

static void test_printed_times_read_back(void)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	int64_t parsed;

	for (int i = 0; i < 1000; i++) {
		int64_t ns = (int32_t)g_rand_int(random) * (INT64_C(1) << i % 31) / (1 + i);

		g_assert_true(parse_time(format_time(ns).text, &parsed, NULL));
		g_assert_cmpint(parsed, ==, ns);
	}
	g_assert_true(parse_time("-1500", &parsed, NULL));
	g_assert_cmpint(parsed, ==, -1500);
	g_assert_false(parse_time("1.5", &parsed, NULL));
}

static void test_formats(void)
{
	g_assert_cmpstr(format_size(0).text, ==, "0 B");
	g_assert_cmpstr(format_size(1023).text, ==, "1023 B");
	g_assert_cmpstr(format_size(1536 * KIB).text, ==, "1.5 MiB");
	g_assert_cmpstr(format_duration(1254000).text, ==, "1.25 ms");
	g_assert_cmpstr(format_duration(999).text, ==, "999 ns");
	g_assert_cmpstr(format_duration(NO_TIME).text, ==, "-");
	g_assert_cmpstr(format_count(475163).text, ==, "475,163");
	g_assert_cmpstr(format_count(UINT64_MAX).text, ==, "18,446,744,073,709,551,615");
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/units/sizes", test_sizes);
	g_test_add_func("/units/durations", test_durations);
	g_test_add_func("/units/times", test_printed_times_read_back);
	g_test_add_func("/units/formats", test_formats);
	return g_test_run();
}
