#include "common/store/session_schema.h"

#include <string.h>

/* The names from the outermost frame to a row of `frames`, which is joined with its function. */
#define FRAME_AS_TEXT                                                                               \
	"(WITH RECURSIVE outward(next, text) AS (SELECT frames.parent_id, functions.name UNION ALL" \
	" SELECT caller.parent_id, its.name || ';' || text FROM outward"                            \
	" JOIN frames AS caller ON caller.id = next AND coalesce(caller.parent_id < next, 1)"       \
	" JOIN functions AS its ON its.id = caller.function_id)"                                    \
	" SELECT text FROM outward WHERE next IS NULL)"

/* Columns named *_instruction count a thread's own instructions from the start of its trace. They
 * place calls and gaps in one order even where there are no times.
 */
const struct sql_format session_format = {
	.name = "decoded session",
	.id = 0x42546462, /* "BTdb" */
	.version = 2,
	.schema =
		/* time_source: counter, estimated (from switch records), ticks (of unknown length),
		 * kernel (of samples) or none. origin_ns is time 0 on the clock of ID.raw.
		 */
	"CREATE TABLE session(id INTEGER, host TEXT, boot_id TEXT, wall_time TEXT,"
	" source TEXT, schema_version INTEGER, decoder_version TEXT, engine TEXT,"
	" time_source TEXT, origin TEXT, origin_ns INTEGER, sample_hz INTEGER, scope TEXT);"
	/* `function` is that of a function rule, and began_ns is when its slow call began. */
	"CREATE TABLE triggers(rule TEXT, reason TEXT, tid INTEGER, cpu INTEGER,"
	" event_ns INTEGER, freeze_ns INTEGER, pid INTEGER, process TEXT, function TEXT,"
	" began_ns INTEGER);"
	"CREATE TABLE sources(kind TEXT, cpu INTEGER, from_ns INTEGER, until_ns INTEGER,"
	" rate INTEGER);"
	/* A note with a pid is about that process alone. */
	"CREATE TABLE notes(text TEXT, pid INTEGER);"
	"CREATE TABLE streams(id INTEGER PRIMARY KEY, buffer TEXT, trace_id INTEGER,"
	" cpu INTEGER, from_ns INTEGER, until_ns INTEGER, ranges INTEGER,"
	" instructions INTEGER, exceptions INTEGER, bytes INTEGER, time_source TEXT);"
	/* Threads that any source saw. Their calls are first_call_id and those after it. */
	"CREATE TABLE threads(id INTEGER PRIMARY KEY, tid INTEGER, pid INTEGER, comm TEXT,"
	" cgroup TEXT, instructions INTEGER, unit TEXT, container TEXT, from_ns INTEGER,"
	" until_ns INTEGER, first_call_id INTEGER, calls INTEGER, operations INTEGER);"
	"CREATE TABLE switches(cpu INTEGER, at_ns INTEGER, prev_tid INTEGER,"
	" next_tid INTEGER);"
	/* A CPU's switches are all known within its spans. */
	"CREATE TABLE switch_spans(cpu INTEGER, from_ns INTEGER, until_ns INTEGER);"
	"CREATE TABLE mappings(pid INTEGER, start_address INTEGER, end_address INTEGER,"
	" file_offset INTEGER, path TEXT, build_id TEXT, from_ns INTEGER, until_ns INTEGER);"
	"CREATE TABLE data_mappings(pid INTEGER, start_address INTEGER, end_address INTEGER,"
	" file_offset INTEGER, path TEXT, build_id TEXT, from_ns INTEGER, until_ns INTEGER);"
	/* Times for which `mappings` may be wrong. A NULL from_ns is the start of time. */
	"CREATE TABLE mapping_doubts(from_ns INTEGER, until_ns INTEGER, reason TEXT);"
	/* Images that the trace reached, under their ids in ID.raw.
	 * state: ok, missing or mismatch; `problem` then says why, and what to do.
	 */
	"CREATE TABLE images(id INTEGER PRIMARY KEY, kind TEXT, path TEXT, build_id TEXT,"
	" content TEXT, debug_file TEXT, state TEXT, problem TEXT, late INTEGER,"
	" stripped INTEGER);"
	/* `calls` counts entries that were seen, tail_calls among them. The total_ columns
	 * include callees, and count a recursive call once.
	 */
	"CREATE TABLE functions(id INTEGER PRIMARY KEY, name TEXT, image TEXT, calls INTEGER,"
	" self_instructions INTEGER, tail_calls INTEGER, self_ns INTEGER,"
	" total_instructions INTEGER, total_ns INTEGER, symbol TEXT, image_id INTEGER,"
	" file_offset INTEGER, syscall TEXT);"
	"CREATE INDEX functions_by_name ON functions(name);"
	/* A function's other names. One that is `folded` is another function with the same code. */
	"CREATE TABLE aliases(function_id INTEGER, name TEXT, symbol TEXT, folded INTEGER,"
	" PRIMARY KEY(function_id, symbol)) WITHOUT ROWID;"
	/* A gap with no thread_id belongs to its stream. One with a thread lies after
	 * at_instruction, and before the call next_call_id was entered. `source` is NULL
	 * for trace.
	 */
	"CREATE TABLE gaps(stream INTEGER, tid INTEGER, from_ns INTEGER, until_ns INTEGER,"
	" reason TEXT, address INTEGER, thread_id INTEGER, at_instruction INTEGER,"
	" next_call_id INTEGER, image_id INTEGER, source TEXT);"
	"CREATE INDEX gaps_by_thread ON gaps(thread_id, at_instruction);"

	/* What lies behind `samples` and `waits`: the stacks, merged by their callers. A frame's id
	 * is above its parent's. `cut` says why the stack's outer end is not known.
	 */
	"CREATE TABLE frames(id INTEGER PRIMARY KEY, parent_id INTEGER, function_id INTEGER,"
	" kernel INTEGER);"
	"CREATE TABLE sample_rows(thread_id INTEGER, at_ns INTEGER, cpu INTEGER, frame_id INTEGER,"
	" at_signal INTEGER, cut TEXT);"
	"CREATE INDEX samples_by_thread ON sample_rows(thread_id, at_ns);"
	"CREATE VIEW samples AS SELECT at_ns, cpu, tid, name AS function, " FRAME_AS_TEXT
	" AS stack, thread_id, function_id, at_signal, cut FROM sample_rows"
	" JOIN threads ON threads.id = thread_id JOIN frames ON frames.id = frame_id"
	" JOIN functions ON functions.id = function_id;"

	/* until_ns is NULL if it had not ended, and waker_tid if no thread ended it. */
	"CREATE TABLE wait_rows(thread_id INTEGER, from_ns INTEGER, until_ns INTEGER,"
	" frame_id INTEGER, waker_tid INTEGER, cut TEXT);"
	"CREATE INDEX waits_by_thread ON wait_rows(thread_id, from_ns);"
	"CREATE VIEW waits AS SELECT tid, thread_id, wait_rows.from_ns, wait_rows.until_ns,"
	" " FRAME_AS_TEXT " AS stack, waker_tid FROM wait_rows"
	" JOIN threads ON threads.id = thread_id JOIN frames ON frames.id = frame_id"
	" JOIN functions ON functions.id = function_id;"

	/* The threads of the trigger's process. One has run no code of its own between since_ns
	 * and at_ns. `missing` says why it has no rows, and `cut` why they end early. If the trace
	 * holds its fault, that came after fault_instruction others, at fault_offset in its image.
	 */
	"CREATE TABLE thread_stacks(thread_id INTEGER, at_ns INTEGER, since_ns INTEGER,"
	" state TEXT, cut TEXT, missing TEXT, syscall TEXT, mutex_address INTEGER,"
	" owner_tid INTEGER, signal INTEGER, fault TEXT, fault_address INTEGER,"
	" fault_instruction INTEGER, fault_offset INTEGER, call_id INTEGER);"
	"CREATE INDEX thread_stacks_by_thread ON thread_stacks(thread_id);"
	"CREATE TABLE stack_rows(thread_id INTEGER, depth INTEGER, function_id INTEGER,"
	" address INTEGER, file TEXT, line INTEGER, inlined INTEGER);"
	"CREATE INDEX stacks_by_thread ON stack_rows(thread_id, depth);"
	"CREATE VIEW stacks AS SELECT tid, thread_id, at_ns, depth, name AS function,"
	" function_id, address, file, line FROM stack_rows JOIN thread_stacks USING (thread_id)"
	" JOIN threads ON threads.id = thread_id JOIN functions ON functions.id = function_id;"

	/* What lies behind `operations`: see operation.h. */
	"CREATE TABLE spe_units(id INTEGER PRIMARY KEY, cpu INTEGER, midr INTEGER, period INTEGER,"
	" filters TEXT, operations INTEGER, collisions INTEGER, losses INTEGER);"
	"CREATE TABLE operation_chunks(unit INTEGER, from_ns INTEGER, until_ns INTEGER, data BLOB);"
	"CREATE TABLE operation_sites(id INTEGER PRIMARY KEY, function_id INTEGER, address INTEGER,"
	" image_id INTEGER, file_offset INTEGER, file TEXT, line INTEGER);"
	"CREATE TABLE data_objects(id INTEGER PRIMARY KEY, pid INTEGER, variable TEXT, path TEXT,"
	" start_address INTEGER);"

	"CREATE TABLE counters(cpu INTEGER, name TEXT, from_ns INTEGER, until_ns INTEGER,"
	" value INTEGER, enabled_ns INTEGER, running_ns INTEGER, scaled INTEGER);"

	/* What lies behind `calls`: see call_chunk.h. The from_ columns are those of the
	 * first entry, and the until_ ones those of the last exit.
	 */
	"CREATE TABLE call_chunks(first_id INTEGER PRIMARY KEY, calls INTEGER,"
	" thread_id INTEGER, from_ns INTEGER, until_ns INTEGER, from_instruction INTEGER,"
	" until_instruction INTEGER, depth_base INTEGER, data_id INTEGER, endings BLOB);"
	"CREATE TABLE call_data(id INTEGER PRIMARY KEY, summary BLOB, data BLOB);"
	/* For a function that is in few chunks, a JSON array of their rows of call_data. */
	"CREATE TABLE rare_functions(function_id INTEGER PRIMARY KEY, data_ids TEXT);"

	/* Where a thread's instructions are in the trace, to decode them again. */
	"CREATE TABLE slices(thread_id INTEGER, from_instruction INTEGER,"
	" instructions INTEGER, from_ns INTEGER, until_ns INTEGER, stream INTEGER,"
	" piece INTEGER, skipped INTEGER, PRIMARY KEY(thread_id, from_instruction))"
	" WITHOUT ROWID;"
	"CREATE TABLE failed_pieces(stream INTEGER, piece INTEGER);",

	/* In version 1 a session had one source, and `streams` said what it covered. */
	.migration =
		"INSERT INTO sources SELECT CASE source WHEN 'sampled' THEN 'samples'"
		" WHEN 'branch-list' THEN 'counts' ELSE 'trace' END, cpu, from_ns, until_ns, sample_hz"
		" FROM streams, session WHERE schema_version = 1",
};

#define GAP_TEXTS(constant, name, meaning) [constant] = { name, meaning },
static const struct {
	const char *name, *meaning;
} gap_texts[N_GAP_REASONS] = { GAP_REASONS(GAP_TEXTS) };

const char *gap_reason_name(enum gap_reason reason)
{
	return gap_texts[reason].name;
}

const char *gap_reason_meaning(const char *name)
{
	for (int reason = GAP_NONE + 1; reason < N_GAP_REASONS; reason++)
		if (strcmp(gap_texts[reason].name, name) == 0)
			return gap_texts[reason].meaning;
	return NULL;
}
