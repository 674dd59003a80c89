/* Shared limits against a plain list of what was granted. */
#include "daemon/trigger/limit.h"

#define PERIOD_NS 1000
#define ROUNDS 2000

static struct program program_of(int user, int number)
{
	return program_make("p", (uint32_t)user, (uint64_t)number, NULL);
}

static bool ask(struct limit limit, struct usage *usage, struct program program, int64_t now)
{
	const bool is_open_to_all = limit_has_share(limit, usage, NULL, now);
	const bool granted = limit_has_share(limit, usage, &program, now);

	g_assert_true(granted || !is_open_to_all);
	if (granted)
		usage_add(usage, &program, 1, now);
	return granted;
}

static void test_no_period_holds_more_than_the_limit(void)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (uint64_t amount = 0; amount < 40; amount++) {
		g_autoptr(GArray) times = g_array_new(false, false, sizeof(int64_t));
		struct usage usage = { 0 };
		int64_t now = 0;

		for (int i = 0; i < ROUNDS; i++) {
			now += g_rand_int_range(random, 0, 30);
			if (ask((struct limit){ amount, PERIOD_NS }, &usage,
				program_of(g_rand_int_range(random, 0, 4),
					   g_rand_int_range(random, 0, 30)),
				now))
				g_array_append_val(times, now);
		}
		g_assert_cmpuint(times->len, >=, amount * 10);
		for (uint64_t i = amount; i < times->len; i++)
			g_assert_cmpint(g_array_index(times, int64_t, i) -
						g_array_index(times, int64_t, i - amount),
					>=, PERIOD_NS);
		usage_clear(&usage);
	}
}

/* One user asks all the time, with up to @programs programs. Then another program asks once. */
static bool is_left_room(uint64_t amount, int user, int programs, struct program other,
			 GRand *random)
{
	const struct limit limit = { amount, PERIOD_NS };
	struct usage usage = { 0 };
	int64_t now = 0;
	bool granted;

	for (int i = g_rand_int_range(random, 1, ROUNDS); i > 0; i--) {
		now += g_rand_int_range(random, 0, 5);
		ask(limit, &usage, program_of(user, g_rand_int_range(random, 0, programs)), now);
	}
	granted = ask(limit, &usage, other, now);
	usage_clear(&usage);
	return granted;
}

static void test_nobody_takes_all(void)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(2);

	for (uint64_t amount = 2; amount < 100; amount++) {
		g_assert_true(is_left_room(amount, 0, 1, program_of(0, -1), random));
		g_assert_true(is_left_room(amount, 1, 1000, program_of(2, 0), random));
		g_assert_true(amount < 3 || is_left_room(amount, 1, 1, program_of(1, -1), random));
	}
}

static void test_entries_in_any_order_and_refunds(void)
{
	const struct program program = program_of(1, 1);
	struct usage usage = { 0 };

	usage_add(&usage, &program, 1, 300);
	usage_add(&usage, &program, 10, 100);
	usage_add(&usage, &program, 100, 200);
	usage_refund(&usage, 250);
	g_assert_cmpuint(usage_within(&usage, PERIOD_NS, 1100), ==, 101);
	usage_refund(&usage, 200);
	g_assert_cmpuint(usage_within(&usage, PERIOD_NS, 1100), ==, 1);
	usage_clear(&usage);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/limit/bound", test_no_period_holds_more_than_the_limit);
	g_test_add_func("/limit/shares", test_nobody_takes_all);
	g_test_add_func("/limit/entries", test_entries_in_any_order_and_refunds);
	return g_test_run();
}
