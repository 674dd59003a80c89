#include "daemon/worker/model/profile.h"

#include <string.h>

/* Each instruction from `offset` up to the next step ran `count` times. */
struct profile_step {
	uint64_t offset, count;
};

static unsigned hash_range(const void *key)
{
	const struct profile_range *range = key;

	return (unsigned)(range->start * 31 + range->end);
}

static gboolean same_range(const void *a, const void *b)
{
	const struct profile_range *x = a, *y = b;

	return x->start == y->start && x->end == y->end && x->ending == y->ending &&
	       (x->ending != ENDING_JUMP || x->target == y->target);
}

static void binary_free(void *item)
{
	struct profile_binary *binary = item;

	g_hash_table_unref(binary->set);
	g_hash_table_unref(binary->loops);
	g_ptr_array_unref(binary->ranges);
	g_array_unref(binary->steps);
	g_free(binary);
}

struct profile *profile_new(void)
{
	struct profile *profile = g_new0(struct profile, 1);

	profile->binaries = g_ptr_array_new_with_free_func(binary_free);
	profile->by_image = g_hash_table_new(NULL, NULL);
	profile->by_file = g_hash_table_new(g_str_hash, g_str_equal);
	return profile;
}

void profile_free(struct profile *profile)
{
	if (!profile)
		return;
	g_ptr_array_unref(profile->binaries);
	g_hash_table_unref(profile->by_image);
	g_hash_table_unref(profile->by_file);
	g_free(profile);
}

static struct profile_binary *find_binary(struct profile *profile, const struct replay_image *image)
{
	struct profile_binary *binary = g_hash_table_lookup(profile->by_image, image);

	if (binary)
		return binary;
	binary = g_hash_table_lookup(profile->by_file, image->file);
	if (!binary) {
		binary = g_new0(struct profile_binary, 1);
		binary->image = image;
		binary->set = g_hash_table_new(hash_range, same_range);
		binary->ranges = g_ptr_array_new_with_free_func(g_free);
		binary->steps = g_array_new(false, false, sizeof(struct profile_step));
		binary->loops = g_hash_table_new(NULL, NULL);
		g_ptr_array_add(profile->binaries, binary);
		g_hash_table_insert(profile->by_file, (char *)image->file, binary);
	}
	g_hash_table_insert(profile->by_image, (void *)image, binary);
	return binary;
}

static struct profile_range *find_range(struct profile *profile, const struct replay_image *image,
					struct profile_range key)
{
	struct profile_binary *binary = find_binary(profile, image);
	struct profile_range *known = g_hash_table_lookup(binary->set, &key);

	if (!known) {
		known = g_memdup2(&key, sizeof(key));
		g_hash_table_add(binary->set, known);
		g_ptr_array_add(binary->ranges, known);
	}
	return known;
}

void profile_add_edge(struct profile *profile, const struct replay_image *image, uint64_t from,
		      uint64_t to, uint64_t count)
{
	find_range(
		profile, image,
		(struct profile_range){ from, from + sizeof(uint32_t), to, .ending = ENDING_JUMP })
		->taken += count;
}

void profile_add(struct profile *profile, const struct replay_range *range, uint64_t count)
{
	struct profile_range *known, key = {
		.start = range->offset,
		.end = range->offset + (range->end - range->start),
		.target = range->offset + (range->target - range->start),
		.ending = range->ending,
	};

	if (!range->a64) {
		profile->other_instructions += range->instructions * count;
		return;
	}
	if (key.start >= key.end)
		return;
	known = find_range(profile, range->image, key);
	known->count += count;
	if (range->taken && range->ending != ENDING_NONE && range->ending != ENDING_BARRIER)
		known->taken += count;
}

static int compare_numbers(uint64_t x, uint64_t y)
{
	return (x > y) - (x < y);
}

static int compare_ranges(const void *a, const void *b)
{
	const struct profile_range *x = *(struct profile_range *const *)a;
	const struct profile_range *y = *(struct profile_range *const *)b;

	return compare_numbers(x->start, y->start) ?: compare_numbers(x->end, y->end);
}

static int compare_steps(const void *a, const void *b)
{
	return compare_numbers(((const struct profile_step *)a)->offset,
			       ((const struct profile_step *)b)->offset);
}

static int compare_binaries(const void *a, const void *b)
{
	return strcmp((*(struct profile_binary *const *)a)->image->path,
		      (*(struct profile_binary *const *)b)->image->path);
}

static void note_loop(struct profile_binary *binary, const struct profile_range *range)
{
	void *key = GSIZE_TO_POINTER(range->target);
	struct symbol symbol;

	if (range->ending == ENDING_JUMP && range->taken &&
	    symbols_find(binary->image->symbols, range->end - 1, &symbol) &&
	    symbol.entry == range->target)
		g_hash_table_insert(
			binary->loops, key,
			GSIZE_TO_POINTER(GPOINTER_TO_SIZE(g_hash_table_lookup(binary->loops, key)) +
					 range->taken));
}

static void finish_binary(struct profile_binary *binary)
{
	uint64_t count = 0;

	g_ptr_array_sort(binary->ranges, compare_ranges);
	for (unsigned i = 0; i < binary->ranges->len; i++) {
		const struct profile_range *range = binary->ranges->pdata[i];
		struct profile_step changes[] = { { range->start, range->count },
						  { range->end, -range->count } };

		g_array_append_vals(binary->steps, changes, G_N_ELEMENTS(changes));
		note_loop(binary, range);
	}
	g_array_sort(binary->steps, compare_steps);
	for (unsigned i = 0; i < binary->steps->len; i++) {
		struct profile_step *step = &g_array_index(binary->steps, struct profile_step, i);

		step->count = count += step->count;
	}
}

void profile_finish(struct profile *profile)
{
	g_ptr_array_sort(profile->binaries, compare_binaries);
	for (unsigned i = 0; i < profile->binaries->len; i++)
		finish_binary(profile->binaries->pdata[i]);
}

uint64_t profile_count(const struct profile_binary *binary, uint64_t offset)
{
	const struct profile_step *steps = (const struct profile_step *)binary->steps->data;
	unsigned low = 0, high = binary->steps->len;

	while (low < high) {
		unsigned middle = low + (high - low) / 2;

		if (steps[middle].offset <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? steps[low - 1].count : 0;
}

uint64_t profile_entries(const struct profile_binary *binary, uint64_t offset)
{
	uint64_t loops =
		GPOINTER_TO_SIZE(g_hash_table_lookup(binary->loops, GSIZE_TO_POINTER(offset)));
	uint64_t count = profile_count(binary, offset);

	return count - MIN(loops, count);
}
