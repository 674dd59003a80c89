/* libFuzzer target for the importers. FUZZ_IMPORTER names one. An input for `snapshot` is that
 * directory's files, separated by form feeds.
 */
#include <stdlib.h>
#include <string.h>

#include "daemon/history/lookup.h"
#include "daemon/worker/import/import.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct importer *choose_importer(void)
{
	const char *name = g_getenv("FUZZ_IMPORTER") ?: "perf";

	return strcmp(name, "snapshot") == 0	  ? &snapshot_importer
	       : strcmp(name, "branch-list") == 0 ? &branch_list_importer
	       : strcmp(name, "bundle") == 0	  ? &bundle_importer
						  : &perf_importer;
}

static void write_file(const char *name, const uint8_t *data, size_t size)
{
	if (!g_file_set_contents_full(name, (const char *)data, (gssize)size,
				      G_FILE_SET_CONTENTS_NONE, 0600, NULL))
		abort();
}

static void write_snapshot(const uint8_t *data, size_t size)
{
	static const char *const names[] = { "input",	  "cpu.ini",   "ete.ini",
					     "trace.ini", "trace.bin", "code.bin" };

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		const uint8_t *feed = memchr(data, '\f', size);
		size_t length = feed ? (size_t)(feed - data) : size;

		write_file(names[i], data, length);
		length += feed != NULL;
		data += length;
		size -= length;
	}
}

/* What is saved must also be safe to load. */
static void save(const struct importer *importer, void *input)
{
	AUTO(store) struct store *store = store_open("store", true, NULL);
	AUTO(stage) struct stage *stage = store ? stage_new_session(store, NULL) : NULL;
	g_autoptr(sqlite3) raw = stage ? raw_create(stage->raw, NULL) : NULL;
	const struct import_target target = { stage, raw, NULL, { .threads = 1, .symfs = "." } };
	AUTO(history) struct history *history = NULL;

	if (!raw)
		abort();
	if (importer->write(input, &target, NULL))
		history = history_load(raw, NULL);
}

/* Works in the current directory. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct importer *importer = choose_importer();
	const struct import_source source = { "input", "./input", "." };
	g_autoptr(GError) error = NULL;
	void *input;

	if (importer == &snapshot_importer)
		write_snapshot(data, size);
	else
		write_file("input", data, size);
	input = importer->open(&source, &error);
	g_assert(!input != !error);
	if (input) {
		save(importer, input);
		importer->close(input);
		remove_tree("store", NULL);
	}
	return 0;
}
