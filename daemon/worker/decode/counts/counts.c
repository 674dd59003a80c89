#include "daemon/worker/decode/counts/counts.h"

#include "daemon/worker/decode/counts/expand.h"
#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/formats/branch_list.h"

struct totals {
	struct session_writer *writer;
	uint64_t ranges, instructions;
};

static struct function *find_function(struct images *images, const struct profile_binary *binary,
				      uint64_t offset, struct totals *totals)
{
	struct image *image = images_find(images, binary->image->id);
	struct function *function = images_function(images, image, offset)->body;

	if (!function->id) {
		writer_function_id(totals->writer, function);
		if (function != &image->unnamed && function->role != ROLE_STUB &&
		    function->role != ROLE_LAZY_STUB)
			function->calls = profile_entries(binary, function->offset);
	}
	return function;
}

static void add_binary(struct images *images, const struct profile_binary *binary,
		       struct totals *totals)
{
	for (unsigned i = 0; i < binary->ranges->len; i++) {
		const struct profile_range *range = binary->ranges->pdata[i];
		uint64_t instructions = (range->end - range->start) / A64_SIZE * range->count;

		find_function(images, binary, range->start, totals)->self_instructions +=
			instructions;
		totals->ranges += range->count;
		totals->instructions += instructions;
	}
}

/* A list lacks the range that ends in a system call. Where that is a function's first, the calls
 * to it still tell how often it was entered.
 */
static void add_direct_calls(struct images *images, const struct profile_binary *binary,
			     struct totals *totals)
{
	for (unsigned i = 0; i < binary->ranges->len; i++) {
		const struct profile_range *range = binary->ranges->pdata[i];
		struct symbol from, to;

		if (range->taken &&
		    (range->ending == ENDING_CALL || range->ending == ENDING_JUMP) &&
		    !profile_count(binary, range->target) &&
		    symbols_find(binary->image->symbols, range->target, &to) &&
		    to.entry == range->target && to.kind == SYMBOL_FUNCTION &&
		    (range->ending == ENDING_CALL ||
		     !symbols_find(binary->image->symbols, range->start, &from) ||
		     from.entry != to.entry))
			find_function(images, binary, range->target, totals)->calls += range->taken;
	}
}

bool counts_decode(struct session_writer *writer, GError **error)
{
	AUTO(profile) struct profile *profile = profile_new();
	struct images *images = writer->input->images;
	struct totals totals = { .writer = writer };

	if (!expand_branch_lists(writer->input->raw, images, profile, error))
		return false;
	profile_finish(profile);
	for (unsigned i = 0; i < profile->binaries->len; i++) {
		add_binary(images, profile->binaries->pdata[i], &totals);
		add_direct_calls(images, profile->binaries->pdata[i], &totals);
	}
	writer->counted_functions = writer->functions->len;
	writer->engine = "fast";
	writer->time_source = "none";
	return writer_add_source(
		       writer,
		       (struct source_window){ SOURCE_COUNTS, -1, NO_TIME, .until_ns = NO_TIME },
		       error) &&
	       sql_add_row(writer->db, "streams", error, column_text("buffer", BRANCH_LIST_SOURCE),
			   column_unsigned("ranges", totals.ranges),
			   column_unsigned("instructions", totals.instructions),
			   column_text("time_source", "none"));
}
