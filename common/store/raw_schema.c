/* The tables of ID.raw. Numbers in enumerated columns are those of raw.h and never change. */
#include "common/store/raw.h"

const struct sql_format raw_format = {
	.name = "raw session",
	.id = 0x42547277, /* "BTrw" */
	.version = 2,
	.schema =
		"CREATE TABLE session(id INTEGER, host TEXT, boot_id TEXT, wall_time TEXT,"
		" source TEXT, origin TEXT, origin_ns INTEGER, ordinal_times INTEGER);"
		"CREATE TABLE clock(zero INTEGER, mult INTEGER, shift INTEGER);"
		"CREATE TABLE triggers(rule TEXT, reason TEXT, tid INTEGER, cpu INTEGER,"
		" event_ns INTEGER, freeze_ns INTEGER, pid INTEGER, function TEXT, began_ns INTEGER);"
		"CREATE TABLE notes(text TEXT, pid INTEGER);"

		"CREATE TABLE buffers(id INTEGER PRIMARY KEY, name TEXT, framing INTEGER);"
		"CREATE TABLE units(id INTEGER PRIMARY KEY, buffer INTEGER, trace_id INTEGER,"
		" cpu INTEGER, ete INTEGER, profile TEXT, memory_tid INTEGER, configr INTEGER,"
		" idr0 INTEGER, idr1 INTEGER, idr2 INTEGER, idr8 INTEGER, devarch INTEGER,"
		" authstatus INTEGER);"
		"CREATE TABLE runs(id INTEGER PRIMARY KEY, buffer INTEGER, unit INTEGER,"
		" tid INTEGER, from_ns INTEGER, until_ns INTEGER, loss INTEGER, size INTEGER);"
		"CREATE TABLE chunks(run INTEGER, number INTEGER, data BLOB,"
		" PRIMARY KEY(run, number));"
		"CREATE TABLE scope(cgroup TEXT, has_kernel INTEGER);"
		"CREATE TABLE pauses(cpu INTEGER, from_ns INTEGER, until_ns INTEGER, tid INTEGER);"
		/* A buffer of SPE's records. `filters` has perf's terms; its clock is as above. */
		"CREATE TABLE spe_units(buffer INTEGER PRIMARY KEY, cpu INTEGER, midr INTEGER,"
		" period INTEGER, filters TEXT, collisions INTEGER, losses INTEGER, zero INTEGER,"
		" mult INTEGER, shift INTEGER);"

		/* A branch list: `count` times, the `length` branch outcomes in `atoms`
		 * followed this address of an ELF file.
		 */
		"CREATE TABLE branch_lists(image INTEGER, address INTEGER, atoms BLOB,"
		" length INTEGER, count INTEGER);"
		"CREATE INDEX branch_lists_by_image ON branch_lists(image);"

		/* See sample_format.h. A ring holds every sample between its
		 * times; `throttles` counts the kernel's pauses of it.
		 */
		"CREATE TABLE sampling(frequency INTEGER, machine TEXT);"
		"CREATE TABLE sample_rings(cpu INTEGER, event TEXT, from_ns INTEGER, until_ns INTEGER,"
		" wrapped INTEGER, throttles INTEGER);"
		"CREATE TABLE sample_chunks(cpu INTEGER, data BLOB);"

		/* See stack_format.h. An order is for the threads of a process, or for one alone;
		 * its `missing` is the reason for any that has no row. A thread last got a CPU at
		 * arrived_ns, and had left it by left_ns.
		 */
		"CREATE TABLE stack_orders(pid INTEGER, tid INTEGER, event_ns INTEGER, is_alone INTEGER,"
		" missing TEXT);"
		"CREATE TABLE stack_threads(pid INTEGER, tid INTEGER, at_ns INTEGER, missing TEXT,"
		" arrived_ns INTEGER, left_ns INTEGER, state INTEGER, cpu INTEGER, machine TEXT,"
		" pc INTEGER, registers BLOB, is_cut INTEGER, syscall TEXT, mutex_address INTEGER,"
		" is_surely_mutex INTEGER, owner_tid INTEGER, signal INTEGER, signal_code INTEGER,"
		" is_sent_by_self INTEGER, fault_address INTEGER, fault_access INTEGER);"
		"CREATE TABLE stack_words(tid INTEGER, address INTEGER, words BLOB);"
		/* See wait_format.h. Waits are kept in tiers by their length, and a tier holds
		 * every wait that reaches into its times.
		 */
		"CREATE TABLE wait_tiers(shortest_ns INTEGER, from_ns INTEGER, until_ns INTEGER);"
		"CREATE TABLE wait_chunks(data BLOB);"

		/* What was counted in an interval, unscaled. `count` is NULL if it did not run. */
		"CREATE TABLE counters(cpu INTEGER, name TEXT, from_ns INTEGER, until_ns INTEGER,"
		" count INTEGER, enabled_ns INTEGER, running_ns INTEGER);"

		/* The history's log: see common/history/change.h. A NULL time is the earliest. */
		"CREATE TABLE changes(at_ns INTEGER, since_ns INTEGER, kind INTEGER, pid INTEGER,"
		" tid INTEGER, parent_pid INTEGER, parent_tid INTEGER, start_address INTEGER,"
		" end_address INTEGER, file_offset INTEGER, image INTEGER, text TEXT);"

		/* Every switch of a CPU within one of its spans is a row of `switches`. */
		"CREATE TABLE switches(cpu INTEGER, at_ns INTEGER, prev_tid INTEGER,"
		" next_tid INTEGER);"
		"CREATE TABLE switch_spans(cpu INTEGER, from_ns INTEGER, until_ns INTEGER);"

		/* kind: file, kernel, module, bpf, vdso, jit, dump, or data, which has no bytes.
		 * content: the bytes' name in the store; if NULL, `missing` may say why.
		 * late: the bytes were read after the trace ended, and may have changed.
		 * symbols: the name in the store of a list in symbols_format (kallsyms or perfmap)
		 * for bytes that are no ELF file; `address` is where their first byte was.
		 */
		"CREATE TABLE images(id INTEGER PRIMARY KEY, kind TEXT, path TEXT, build_id TEXT,"
		" content TEXT, missing TEXT, late INTEGER, symbols TEXT, symbols_format TEXT,"
		" address INTEGER);",
};
