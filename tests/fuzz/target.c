/* Chooses the target that FUZZ_TARGET names, and holds what the targets share. */
#include "tests/fuzz/target.h"

#include <fcntl.h>
#include <sanitizer/lsan_interface.h>
#include <string.h>

#include "common/history/lookup.h"
#include "daemon/worker/decode/decode.h"

/* OpenCSD, the only C++ here, leaks a little, and the quick unwinder cannot see into it. */
const char *__lsan_default_suppressions(void)
{
	return "leak:operator new";
}

static target_fn *choose_target(void)
{
	static const struct {
		const char *name;
		target_fn *run;
	} targets[] = {
		{ "perf", fuzz_perf },	     { "snapshot", fuzz_snapshot },
		{ "bundle", fuzz_bundle },   { "branch-list", fuzz_branch_list },
		{ "spe", fuzz_spe },	     { "sideband", fuzz_sideband },
		{ "jit", fuzz_jit },	     { "call-chunk", fuzz_call_chunk },
		{ "config", fuzz_config },   { "follower", fuzz_follower },
		{ "scanner", fuzz_scanner },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
		if (g_strcmp0(g_getenv("FUZZ_TARGET"), targets[i].name) == 0)
			return targets[i].run;
	g_error("FUZZ_TARGET names no target");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	choose_target()((struct input){ data, size });
	return 0;
}

struct input input_take(struct input *input, size_t size)
{
	struct input taken = { input->bytes, MIN(size, input->size) };

	input->bytes += taken.size;
	input->size -= taken.size;
	return taken;
}

uint64_t input_number(struct input *input, size_t size)
{
	struct input taken = input_take(input, size);
	uint64_t number = 0;

	memcpy(&number, taken.bytes, taken.size);
	return number;
}

struct input input_part(struct input *input)
{
	const uint8_t *feed = memchr(input->bytes, '\f', input->size);
	struct input part = input_take(input, feed ? (size_t)(feed - input->bytes) : input->size);

	input_take(input, 1);
	return part;
}

void write_file(const char *name, struct input content)
{
	AUTO_FD int fd = creat(name, 0600);

	if (!write_all(fd, content.bytes, content.size))
		g_error("cannot write %s", name);
}

struct draft_session *draft_session_new(void)
{
	struct draft_session *draft = g_new0(struct draft_session, 1);
	GError *error = NULL;

	draft->store = store_open("store", true, &error);
	draft->stage = draft->store ? stage_new_session(draft->store, &error) : NULL;
	draft->raw = draft->stage ? raw_create(draft->stage->raw, &error) : NULL;
	g_assert_no_error(error);
	return draft;
}

void draft_session_free(struct draft_session *draft)
{
	sqlite3_close_v2(draft->raw);
	stage_free(draft->stage);
	store_free(draft->store);
	remove_tree("store", NULL);
	g_free(draft);
}

/* With no pool, no image is looked for among this machine's files. */
bool draft_session_decode(struct draft_session *draft, enum engine engine, GError **error)
{
	const struct decode_options options = { .engine = engine, .threads = 1 };

	return sql_finish(g_steal_pointer(&draft->raw), error) &&
	       decode_stage(draft->stage->path, &options, error);
}

static void question(const struct history *history, int tid, uint64_t address, int64_t from,
		     int64_t until)
{
	const struct history_thread *thread = history_find_thread(history, tid, from, until);
	struct history_code code;

	if (history_find_code(history, thread, address, from, until, &code) == HISTORY_FOUND)
		g_assert_true(code.start <= address && address < code.end);
	if (thread)
		history_execed(history, thread, from, until);
}

void question_history(sqlite3 *raw)
{
	AUTO(history) struct history *history = history_load(raw, NULL);
	g_autoptr(sqlite3_stmt) changes =
		sql_query(raw, NULL, "SELECT tid, start_address, at_ns FROM changes LIMIT 64", "");

	g_assert_nonnull(history);
	while (sql_next(changes)) {
		int tid = sql_int(changes, 0, 0);
		uint64_t address = (uint64_t)sql_int64(changes, 1, 0);
		int64_t at_ns = sql_int64(changes, 2, TIME_MIN);

		question(history, tid, address, TIME_MIN, at_ns);
		question(history, tid, address, at_ns, at_ns);
		question(history, tid, address, at_ns, TIME_MAX);
	}
}
