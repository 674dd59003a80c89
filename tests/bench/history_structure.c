/* Prints the nanoseconds of a fork and of a lookup, for each number of mappings that is given. */
#include <stdlib.h>

#include "common/history/state.h"
#include "common/history/writer.h"
#include "common/store/raw.h"

#define FORKS 1000000
#define LOOKUPS 2000000
#define SPACING UINT64_C(0x2000)

static struct change mapping_number(int number)
{
	return (struct change){ .at_ns = 1 + number,
				.kind = CHANGE_MAP,
				.pid = 1,
				.tid = 1,
				.image = 1,
				.start = (uint64_t)number * SPACING,
				.end = (uint64_t)number * SPACING + SPACING / 2 };
}

static double ns_each(int64_t began_us, int count)
{
	return (double)((g_get_monotonic_time() - began_us) * NS_PER_US) / count;
}

/* With the child's exit, since that lets go of the mappings. */
static double time_fork(int mappings)
{
	struct image_handle image = { 0 };
	AUTO(state) struct state *state = state_new(false);
	struct change fork = { .at_ns = mappings + 1,
			       .kind = CHANGE_FORK,
			       .pid = 2,
			       .tid = 2,
			       .parent_pid = 1,
			       .parent_tid = 1 };
	struct change exit = { .at_ns = mappings + 1, .kind = CHANGE_EXIT, .pid = 2, .tid = 2 };
	int64_t began_us;

	for (int i = 0; i < mappings; i++) {
		struct change change = mapping_number(i);

		state_apply(state, &change, &image);
	}
	began_us = g_get_monotonic_time();
	for (int i = 0; i < FORKS; i++) {
		state_apply(state, &fork, NULL);
		state_apply(state, &exit, NULL);
		state_forget(state, TIME_MAX);
	}
	return ns_each(began_us, FORKS);
}

static struct history *history_with(int mappings)
{
	g_autoptr(sqlite3) raw = NULL;
	AUTO(history_writer) struct history_writer *writer = NULL;
	struct history_image image = { .kind = "file", .path = "/library" };

	sqlite3_open(":memory:", &raw);
	sql_script(raw, raw_format.schema, NULL);
	writer = history_writer_new(raw);
	history_add_image(writer, &image, NULL);
	for (int i = 0; i < mappings; i++) {
		struct change change = mapping_number(i);

		history_add(writer, &change, NULL);
	}
	return history_load(raw, NULL);
}

/* Each mapping makes a version, and each lookup is of another address at another time. */
static double time_lookup(int mappings)
{
	AUTO(history) struct history *history = history_with(mappings);
	const struct history_thread *thread = history_find_thread(history, 1, 1, 1);
	int64_t began_us = g_get_monotonic_time();
	struct history_code code;

	for (uint64_t i = 0; i < LOOKUPS; i++) {
		uint64_t made = 1 + i * 2654435761U % (uint64_t)mappings, number = i * 40503 % made;

		if (history_find_code(history, thread, number * SPACING, (int64_t)made,
				      (int64_t)made, &code) != HISTORY_FOUND)
			abort();
	}
	return ns_each(began_us, LOOKUPS);
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		int mappings = (int)strtol(argv[i], NULL, 10);

		printf("%.0f %.0f\n", time_fork(mappings), time_lookup(mappings));
	}
	return 0;
}
