#include "tests/support/same_packets.h"

static void assert_same(const struct packets *ours, const struct packets *theirs)
{
	for (size_t i = 0; i < MIN(ours->count, theirs->count); i++) {
		const struct packet *a = &ours->items[i], *b = &theirs->items[i];

		g_assert_cmpuint(a->offset, ==, b->offset);
		g_assert_cmpuint(a->type, ==, b->type);
		g_assert_cmpuint(a->count, ==, b->count);
		g_assert_cmphex(a->value, ==, b->value);
		g_assert_cmpuint(a->is_target, ==, b->is_target);
	}
	g_assert_cmpuint(ours->count, ==, theirs->count);
	g_assert_cmpuint(ours->n_times, ==, theirs->n_times);
	for (size_t i = 0; i < ours->n_times; i++)
		g_assert_cmpuint(ours->times[i], ==, theirs->times[i]);
	g_assert_cmpuint(ours->first, ==, theirs->first);
	g_assert_cmpuint(ours->first_offset, ==, theirs->first_offset);
	g_assert_cmpuint(ours->end_offset, ==, theirs->end_offset);
	g_assert_cmpuint(ours->starts_unsynced, ==, theirs->starts_unsynced);
	g_assert_cmpuint(ours->needs_opencsd, ==, theirs->needs_opencsd);
}

bool assert_same_packets(const struct piece *piece, uint8_t *bytes)
{
	AUTO(parser) struct parser *scanner = parser_new(true);
	AUTO(parser) struct parser *opencsd = parser_new(false);
	const struct packets *ours = parser_parse(scanner, piece, bytes);

	if (ours->was_scanned)
		assert_same(ours, parser_parse(opencsd, piece, bytes));
	return ours->was_scanned;
}
