#include "common/store/call_chunk.h"

#include "tests/unit/assertions.h"

#define FUNCTIONS 50

static uint64_t random_size(GRand *rand)
{
	return ((uint64_t)g_rand_int(rand) << 31 ^ g_rand_int(rand)) >>
	       g_rand_int_range(rand, 14, 63);
}

/* The calls of a random walk up and down a stack. */
static struct call *random_calls(GRand *rand, size_t count)
{
	struct call *calls = g_new0(struct call, count);
	g_autofree size_t *open = g_new0(size_t, count);
	int32_t depth = 0;

	for (size_t i = 0; i < count; i++) {
		while (depth && g_rand_boolean(rand))
			depth--;
		calls[i].start_ns = i ? calls[i - 1].start_ns + (int64_t)random_size(rand) : -5000;
		calls[i].start_instruction =
			i ? calls[i - 1].start_instruction + random_size(rand) : 0;
		calls[i].duration_ns = (int64_t)random_size(rand);
		calls[i].on_cpu_ns = calls[i].duration_ns / g_rand_int_range(rand, 1, 3);
		calls[i].instructions = random_size(rand);
		calls[i].function_id = (uint32_t)g_rand_int_range(rand, 0, FUNCTIONS) << 20;
		calls[i].cpu = g_rand_int_range(rand, -1, 2);
		calls[i].flags = g_rand_int(rand) & 0x401;
		calls[i].depth = depth;
		calls[i].parent_distance = depth ? i - open[depth - 1] : 0;
		open[depth++] = i;
	}
	return calls;
}

static struct blob blob_of(GBytes *bytes)
{
	return (struct blob){ g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes) };
}

static void check_summary(const struct call *calls, size_t count, const GArray *summaries)
{
	size_t total = 0;

	for (unsigned i = 0; i < summaries->len; i++) {
		const struct call_summary *summary =
			&g_array_index(summaries, struct call_summary, i);
		struct call_summary wanted = { .function_id = summary->function_id };

		for (const struct call *call = calls; call < calls + count; call++) {
			if (call->function_id != summary->function_id)
				continue;
			wanted.calls++;
			wanted.max_duration_ns = MAX(wanted.max_duration_ns, call->duration_ns);
			wanted.max_instructions = MAX(wanted.max_instructions, call->instructions);
		}
		assert_same_bytes(summary, &wanted, sizeof(*summary));
		total += summary->calls;
	}
	g_assert_cmpuint(total, ==, count);
}

/* Any stretch of a thread's calls comes back as it was, with values past 2^32 and a late ending. */
static void test_round_trip(void)
{
	g_autoptr(GRand) rand = g_rand_new_with_seed(1);

	for (int round = 0; round < 40; round++) {
		size_t skipped = (size_t)g_rand_int_range(rand, 0, 100);
		size_t count = round ? (size_t)g_rand_int_range(rand, 1, 900) : CALL_CHUNK_ROWS;
		g_autofree struct call *all = random_calls(rand, skipped + count);
		g_autofree struct call *back = g_new0(struct call, count);
		g_autoptr(GByteArray) endings = g_byte_array_new();
		g_autoptr(GBytes) data = NULL, summary = NULL;
		g_autoptr(GArray) summaries = NULL;
		struct call *calls = all + skipped;
		struct call_ending late = { 0, calls->function_id, 4, INT64_MAX, 7, UINT64_MAX };
		struct blob late_blob;

		call_chunk_pack(calls, count, &data, &summary);
		call_ending_append(endings, &late);
		late_blob = (struct blob){ endings->data, endings->len };
		calls->flags = late.flags;
		calls->duration_ns = late.duration_ns;
		calls->on_cpu_ns = late.on_cpu_ns;
		calls->instructions = late.instructions;

		g_assert_true(call_chunk_unpack(blob_of(data), late_blob, 0, back, count, NULL));
		assert_same_bytes(back, calls, count * sizeof(*back));
		summaries = call_chunk_summary(blob_of(summary), late_blob, NULL);
		check_summary(calls, count, summaries);
	}
}

/* Two calls, the first with a callee, under a parent 3 rows before the chunk; then one that stays.
 */
static void test_graft(void)
{
	static const struct call calls[] = {
		{ .depth = 5, .parent_distance = 3 },
		{ .depth = 6, .parent_distance = 1 },
		{ .depth = 5, .parent_distance = 5 },
		{ .depth = 4, .parent_distance = 7 },
	};
	struct call_graft graft = { .count = 3, .rise = 2, .old_parent = 3, .new_parent = 1000 };
	struct call back[G_N_ELEMENTS(calls)];
	g_autoptr(GByteArray) endings = g_byte_array_new();
	g_autoptr(GBytes) data = NULL, summary = NULL;
	g_autoptr(GArray) summaries = NULL;

	call_chunk_pack(calls, G_N_ELEMENTS(calls), &data, &summary);
	call_graft_append(endings, &graft);
	g_assert_true(call_chunk_unpack(blob_of(data), (struct blob){ endings->data, endings->len },
					0, back, G_N_ELEMENTS(back), NULL));
	for (size_t i = 0; i < G_N_ELEMENTS(back); i++) {
		g_assert_cmpint(back[i].depth, ==, ((int[]){ 3, 4, 3, 4 })[i]);
		g_assert_cmpuint(back[i].parent_distance, ==,
				 ((unsigned[]){ 1000, 1, 1002, 7 })[i]);
	}
	summaries = call_chunk_summary(blob_of(summary),
				       (struct blob){ endings->data, endings->len }, NULL);
	check_summary(calls, G_N_ELEMENTS(calls), summaries);

	graft.row = 2;
	call_graft_append(endings, &graft);
	g_assert_false(call_chunk_unpack(blob_of(data),
					 (struct blob){ endings->data, endings->len }, 0, back,
					 G_N_ELEMENTS(back), NULL));
}

static void test_damage_is_refused(void)
{
	enum { COUNT = 200 };
	g_autoptr(GRand) rand = g_rand_new_with_seed(2);
	g_autofree struct call *calls = random_calls(rand, COUNT);
	g_autoptr(GBytes) data = NULL, summary = NULL;
	const struct blob none = { 0 };
	struct call back[COUNT + 1];

	call_chunk_pack(calls, COUNT, &data, &summary);
	g_assert_false(call_chunk_unpack(blob_of(data), none, 0, back, COUNT + 1, NULL));
	g_assert_false(call_chunk_unpack(blob_of(data), none, 0, back, COUNT - 1, NULL));
	for (size_t at = 0; at < g_bytes_get_size(data); at++) {
		struct blob blob = blob_of(data);
		g_autofree uint8_t *copy = g_memdup2(blob.data, blob.size);

		copy[at] ^= 0x21;
		blob.data = copy;
		if (call_chunk_unpack(blob, none, 0, back, COUNT, NULL))
			assert_same_bytes(back, calls, COUNT * sizeof(*back));
	}
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/call-chunk/round-trip", test_round_trip);
	g_test_add_func("/call-chunk/graft", test_graft);
	g_test_add_func("/call-chunk/damage-is-refused", test_damage_is_refused);
	return g_test_run();
}
