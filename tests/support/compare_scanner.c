/* Usage: compare_scanner ID.raw
 *
 * Aborts unless the scanner and OpenCSD read the same packets. Prints how many bytes the scanner
 * read, and how many there are.
 */
#include <stdlib.h>

#include "tests/support/same_packets.h"

int main(int argc, char **argv)
{
	GError *error = NULL;
	AUTO(raw_input)
	struct raw_input *source =
		argc == 2 ? raw_input_open(argv[1], g_get_tmp_dir(), &error) : NULL;
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	uint64_t scanned = 0, all = 0;
	const struct piece *piece;

	g_assert_no_error(error);
	if (!source)
		return EXIT_USAGE;
	for (unsigned i = 0; i < source->streams->len; i++)
		for (unsigned k = 0; (piece = stream_piece(source->streams->pdata[i], k)); k++) {
			g_assert_true(source_read_piece(source, piece, bytes, NULL));
			scanned += assert_same_packets(piece, bytes->data) ? piece->size : 0;
			all += piece->size;
		}
	printf("%" PRIu64 " %" PRIu64 "\n", scanned, all);
	return EXIT_SUCCESS;
}
