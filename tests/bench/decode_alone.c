/* Usage: decode_alone STORE ID TID
 *
 * Follows a session's trace, with no stacks and no output, first with the fast engine and then with
 * nothing but OpenCSD's full decoder. Prints "RANGES CPU-SECONDS" for each.
 */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "daemon/worker/decode/follow/clock.h"
#include "daemon/worker/decode/follow/follower.h"
#include "daemon/worker/decode/follow/ocsd.h"

#define MAX_MAPPINGS 64

struct peer {
	const struct raw_input *source;
	const struct history_thread *thread;
	struct {
		struct history_code code;
		const uint8_t *bytes;
	} mappings[MAX_MAPPINGS];
	int n_mappings;
	uint64_t ranges;
};

static void check(bool fine, GError **error)
{
	if (!fine) {
		log_error("%s", (*error)->message);
		exit(EXIT_FAILURE);
	}
}

static uint64_t follow_fast(const struct raw_input *source)
{
	AUTO(follower) struct follower *follower = follower_new(source, ENGINE_FAST);
	const struct piece *piece;
	GError *error = NULL;
	uint64_t ranges = 0;

	for (unsigned i = 0; i < source->streams->len; i++) {
		for (unsigned k = 0; (piece = stream_piece(source->streams->pdata[i], k)); k++) {
			const struct path *path = follower_follow(follower, piece, &error);

			check(path, &error);
			ranges += path->n_steps;
		}
	}
	return ranges;
}

static bool add_mapping(struct peer *peer, uint64_t address)
{
	struct history_code code;
	struct image *image;

	if (peer->n_mappings == MAX_MAPPINGS ||
	    history_find_code(peer->source->history, peer->thread, address, TIME_MIN, TIME_MAX,
			      &code))
		return false;
	image = images_find(peer->source->images, code.image);
	images_open(peer->source->images, image);
	if (code.file_offset + (address - code.start) >= image->public.size)
		return false;
	code.end = MIN(code.end, code.start + image->public.size - code.file_offset);
	peer->mappings[peer->n_mappings].code = code;
	peer->mappings[peer->n_mappings++].bytes = image->public.bytes + code.file_offset;
	return true;
}

static uint32_t read_memory(const void *context, ocsd_vaddr_t address,
			    UNUSED ocsd_mem_space_acc_t space, uint32_t wanted, uint8_t *bytes)
{
	struct peer *peer = (struct peer *)context;

	for (int i = 0; i < peer->n_mappings || add_mapping(peer, address); i++) {
		const struct history_code *code = &peer->mappings[i].code;

		if (address >= code->start && address < code->end) {
			wanted = (uint32_t)MIN(wanted, code->end - address);
			memcpy(bytes, peer->mappings[i].bytes + (address - code->start), wanted);
			return wanted;
		}
	}
	return 0;
}

static ocsd_datapath_resp_t count_range(const void *context, UNUSED ocsd_trc_index_t offset,
					UNUSED uint8_t id, const ocsd_generic_trace_elem *element)
{
	((struct peer *)context)->ranges += element->elem_type == OCSD_GEN_TRC_ELEM_INSTR_RANGE;
	return OCSD_RESP_CONT;
}

/* The session has one address space: that of @tid, or of its memory dumps. */
static uint64_t follow_with_opencsd(const struct raw_input *source, const struct stream *stream,
				    int tid)
{
	struct peer peer = { .source = source };
	dcd_tree_handle_t tree = ocsd_full_tree(&stream->unit, count_range, read_memory, &peer);
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	const struct piece *piece;
	GError *error = NULL;

	peer.thread = history_find_thread(source->history, MAX(tid, stream->unit.memory_tid),
					  TIME_MIN, TIME_MAX);
	for (unsigned k = 0; (piece = stream_piece(stream, k)); k++) {
		check(source_read_piece(source, piece, bytes, &error), &error);
		ocsd_feed(tree, bytes->data, 0, piece->size, NULL, NULL);
		if (!piece->continues) {
			ocsd_end(tree);
			ocsd_reset(tree);
		}
	}
	ocsd_tree_free(tree);
	return peer.ranges;
}

static struct raw_input *open_session(const char *store, const char *id)
{
	g_autofree char *raw = g_strdup_printf("%s/%s.raw", store, id);
	g_autofree char *db = g_strdup_printf("%s/%s.db", store, id);
	g_autofree char *images = g_strdup_printf("%s/%s.images", store, id);
	const struct decode_options options = { .previous_db = db };
	GError *error = NULL;
	struct raw_input *source = raw_input_open(raw, g_get_tmp_dir(), &error);

	check(source, &error);
	source->images = images_load(source->raw, source->history, images, &options, &error);
	check(source->images && clock_survey(source, &error), &error);
	return source;
}

static void report(uint64_t ranges, clock_t start)
{
	printf("%" PRIu64 " %f\n", ranges, (double)(clock() - start) / CLOCKS_PER_SEC);
}

int main(int argc, char **argv)
{
	AUTO(raw_input)
	struct raw_input *source = argc == 4 ? open_session(argv[1], argv[2]) : NULL;
	uint64_t ranges = 0;
	clock_t start = clock();

	if (!source)
		return EXIT_USAGE;
	report(follow_fast(source), start);
	start = clock();
	for (unsigned i = 0; i < source->streams->len; i++)
		ranges += follow_with_opencsd(source, source->streams->pdata[i],
					      (int)strtol(argv[3], NULL, 10));
	report(ranges, start);
	return EXIT_SUCCESS;
}
