/* What runtimes write about their code. The first byte chooses a jitdump and its clock, or a list
 * of symbols.
 */
#include <fcntl.h>

#include "common/history/jitdump.h"
#include "daemon/worker/symbols/symbols.h"
#include "tests/fuzz/target.h"

#define CODE_SIZE 4096

enum option { PERF_MAP = 1, KALLSYMS = 2, KNOWN_OFFSET = 4, KNOWN_MAPPING = 8, COUNTER = 16 };

static void read_list(const char *path, const char *format, uint64_t address)
{
	AUTO(symbols) struct symbols *symbols = symbols_from_list(path, format, address, CODE_SIZE);
	struct symbol symbol;

	for (uint64_t offset = 0; offset < CODE_SIZE; offset += 64)
		if (symbols_find(symbols, offset, &symbol))
			g_assert_true(symbol.name && symbol.entry < CODE_SIZE);
	g_assert_false(symbols_find(symbols, CODE_SIZE, &symbol));
}

static void read_stored_names(const struct draft_session *draft)
{
	g_autoptr(sqlite3_stmt) lists =
		sql_query(draft->raw, NULL, "SELECT symbols FROM images WHERE symbols NOTNULL", "");

	while (sql_next(lists)) {
		g_autofree char *path =
			g_build_filename(draft->stage->images, sql_text(lists, 0, ""), NULL);

		read_list(path, "perfmap", 0);
	}
}

static void read_dump(uint64_t options)
{
	static const struct raw_clock counter = { 77, 1 << 25, 21 };
	AUTO(draft_session) struct draft_session *draft = draft_session_new();
	AUTO(history_writer) struct history_writer *writer = history_writer_new(draft->raw);
	AUTO_FD int fd = open("input", O_RDONLY | O_CLOEXEC);
	const struct jitdump_source source = {
		.fd = fd,
		.path = "/jit-1.dump",
		.pid = 1,
		.mapped_ns = options & KNOWN_MAPPING ? 1000 : NO_TIME,
		.monotonic_offset_ns = options & KNOWN_OFFSET ? -500 : NO_TIME,
		.counter = options & COUNTER ? &counter : NULL,
	};
	struct jitdump_budget budget = JITDUMP_BUDGET;
	AUTO(jitdump) struct jitdump *dump = jitdump_read(&source, &budget, NULL);

	if (!dump)
		return;
	g_assert_true(jitdump_write(dump, writer, draft->stage, NULL));
	question_history(draft->raw);
	read_stored_names(draft);
}

void fuzz_jit(struct input input)
{
	uint64_t options = input_number(&input, 1);

	write_file("input", input);
	if (options & (PERF_MAP | KALLSYMS))
		read_list("input", options & PERF_MAP ? "perfmap" : "kallsyms", 0x1000);
	else
		read_dump(options);
}
