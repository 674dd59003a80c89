/* The importers. What they accept is decoded too. */
#include "daemon/worker/import/import.h"

#include "daemon/worker/formats/spe.h"
#include "tests/fuzz/target.h"

static void import(const struct importer *importer)
{
	const struct import_source source = { "input", "./input", "." };
	AUTO(draft_session) struct draft_session *draft = NULL;
	struct import_target target = { .options = { .threads = 1, .symfs = "." } };
	g_autoptr(GError) error = NULL;
	void *input = importer->open(&source, &error);
	bool done;

	g_assert_true(!input != !error);
	if (!input)
		return;
	draft = draft_session_new();
	target.stage = draft->stage;
	target.raw = draft->raw;
	done = importer->write(input, &target, &error) &&
	       draft_session_decode(draft, ENGINE_FAST, &error);
	g_assert_true(done == !error);
	importer->close(input);
}

void fuzz_perf(struct input input)
{
	write_file("input", input);
	import(&perf_importer);
}

/* The input is the directory's files, separated by form feeds. */
void fuzz_snapshot(struct input input)
{
	static const char *const names[] = { "input",	  "cpu.ini",   "ete.ini",
					     "trace.ini", "trace.bin", "code.bin" };

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		write_file(names[i], input_part(&input));
	import(&snapshot_importer);
}

void fuzz_bundle(struct input input)
{
	write_file("input", input);
	import(&bundle_importer);
}

void fuzz_branch_list(struct input input)
{
	write_file("input", input);
	import(&branch_list_importer);
}

/* Its packets are described too, and a record is looked for as in a ring that has wrapped. */
void fuzz_spe(struct input input)
{
	g_autofree uint8_t *bytes = g_malloc0(input.size + sizeof(uint64_t));
	g_autoptr(GString) text = g_string_new(NULL);

	memcpy(bytes, input.bytes, input.size);
	for (size_t at = 0; at < input.size;) {
		const struct spe_packet packet = spe_packet_at(bytes + at, input.size - at, at);

		g_assert_true(packet.size && packet.size <= input.size - at);
		spe_packet_describe(&packet, text);
		at += packet.size;
	}
	g_assert_cmpuint(spe_find_record(bytes, input.size), <=, input.size);
	write_file("input", input);
	import(&spe_importer);
}
