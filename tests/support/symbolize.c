/* Usage: symbolize FILE [SYMFS [--debuginfod]] < OFFSETS
 *        symbolize FILE FORMAT ADDRESS SIZE < OFFSETS
 *
 * Prints, as JSON, what the worker knows of each hexadecimal offset of an ELF file or a list.
 */
#include <stdlib.h>

#include "common/base/json.h"
#include "daemon/worker/symbols/symbols.h"

static json_object *describe(struct symbols *symbols, uint64_t offset)
{
	static const char *const kinds[] = { "function", "stub", "lazy" };
	g_autoptr(GArray) frames = g_array_new(false, false, sizeof(struct source_frame));
	json_object *row = json_object_new_object(), *source = json_set_array(row, "source");
	struct symbol symbol = { 0 };
	bool found = symbols_find(symbols, offset, &symbol);
	g_autofree char *name = symbol.name ? symbol_demangle(symbol.name) : NULL;

	json_set_text(row, "name", name);
	json_set_id(row, "entry", found ? (int64_t)symbol.entry : -1);
	json_set_text(row, "kind", found ? kinds[symbol.kind] : NULL);
	json_set_text(row, "debug_file", symbols_debug_file(symbols));
	symbols_source(symbols, offset, frames);
	for (unsigned i = 0; i < frames->len; i++) {
		const struct source_frame *frame = &g_array_index(frames, struct source_frame, i);
		json_object *element = json_append_object(source);

		json_set_text(element, "function", frame->function);
		json_set_text(element, "file", frame->file);
		json_set_int(element, "line", frame->line);
	}
	return row;
}

int main(int argc, char **argv)
{
	struct debug_search search = { .image_path = "/opt/app/program", .debuginfod = argc == 4 };
	AUTO(symbols) struct symbols *symbols = NULL;
	struct json_stream rows = { .out = stdout };
	char line[32];

	if (argc < 2)
		return EXIT_USAGE;
	search.symfs = argv[2];
	if (argc == 5)
		symbols = symbols_from_list(argv[1], argv[2], strtoull(argv[3], NULL, 16),
					    strtoull(argv[4], NULL, 16));
	else
		symbols = symbols_from_elf(argv[1], &search);
	while (fgets(line, sizeof(line), stdin))
		json_stream_add(&rows, describe(symbols, strtoull(line, NULL, 16)));
	json_stream_end(&rows);
	return EXIT_SUCCESS;
}
