#include "daemon/capture/stacks/stack_rows.h"

#include <seccomp.h>
#include <string.h>
#include <zstd.h>

#include "common/base/sql_row.h"
#include "common/perf/sample_format.h"
#include "daemon/capture/stacks/mutex_wait.h"
#include "daemon/capture/stacks/stack_copy.h"

#define WORD sizeof(uint64_t)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_CCtx, ZSTD_freeCCtx)

struct stack_writing {
	struct sql_table *threads, *words;
	int64_t offset_ns;
	GHashTable *outer_tids; /* by owner_key() */
	ZSTD_CCtx *packer;
	uint64_t *kept;
	void *packed;
};

static void *owner_key(int pid, int inner_tid)
{
	return GSIZE_TO_POINTER((size_t)pid << 32 | (uint32_t)inner_tid);
}

/* A mutex that processes share may have its owner's number from any PID namespace. */
static int find_owner(const struct stack_writing *writing, const struct look_facts *facts,
		      struct mutex_wait wait)
{
	const void *tid =
		g_hash_table_lookup(writing->outer_tids, owner_key(facts->pid, wait.inner_owner));

	return tid && wait.inner_owner && (!wait.is_shared || facts->inner_tid == facts->tid)
		       ? GPOINTER_TO_INT(tid)
		       : -1;
}

static enum stack_state state_of(const struct look_facts *facts)
{
	if (facts->occasion == LOOK_AT_SIGNAL)
		return STACK_SIGNAL;
	if (facts->occasion == LOOK_AT_END)
		return facts->syscall < 0 ? STACK_RUNNING : STACK_WAITING;
	if (facts->occasion == LOOK_AT_REQUEST || facts->flags & LOOK_ON_CPU)
		return STACK_RUNNING;
	return facts->flags & LOOK_ASLEEP ? STACK_WAITING : STACK_RUNNABLE;
}

static bool write_part(struct stack_writing *writing, int tid, const struct stack_part *part,
		       GError **error)
{
	const size_t skipped = MIN(-part->address % WORD, part->bytes->len);
	const size_t count = (part->bytes->len - skipped) / WORD;
	size_t size;

	memcpy(writing->kept, part->bytes->data + skipped, count * WORD);
	for (size_t i = 0; i < count; i++)
		writing->kept[i] = address_or_zero(writing->kept[i]);
	size = ZSTD_compressCCtx(writing->packer, writing->packed,
				 ZSTD_COMPRESSBOUND(STACK_MAX_SIZE), writing->kept, count * WORD,
				 1);
	if (ZSTD_isError(size))
		return fail(error, "cannot compress a stack: %s", ZSTD_getErrorName(size));
	return sql_table_add(writing->words, error, column_int("tid", tid),
			     column_unsigned("address", part->address + skipped),
			     column_blob("words", writing->packed, size));
}

static bool write_thread(const struct stack_writing *writing, const struct stack_copy *copy,
			 GError **error)
{
	const struct thread_look *look = &copy->look;
	const struct look_facts *facts = &look->facts;
	const enum stack_state state = state_of(facts);
	const bool is_still = facts->occasion == LOOK_FROM_OUTSIDE && state != STACK_RUNNING;
	const bool has_fault = facts->flags & LOOK_HAS_FAULT;
	const struct mutex_wait wait = mutex_wait_of(look);
	g_autofree char *syscall =
		facts->syscall < 0
			? NULL
			: seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, facts->syscall);
	uint64_t registers[STACK_REGISTERS];

	look_list_registers(look, registers);
	for (size_t i = 0; i < STACK_REGISTERS; i++)
		registers[i] = address_or_zero(registers[i]);
	return sql_table_add(
		writing->threads, error, column_int("pid", facts->pid),
		column_int("tid", facts->tid),
		column_time("at_ns", facts->at_ns + writing->offset_ns),
		column_reference("arrived_ns", is_still ? facts->arrived_ns : 0),
		column_reference("left_ns",
				 is_still && state == STACK_WAITING ? facts->left_ns : 0),
		column_int("state", state),
		column_int_if("cpu", facts->occasion != LOOK_FROM_OUTSIDE, facts->cpu),
		column_text("machine", STACK_MACHINE), column_unsigned("pc", look_frame(look).pc),
		column_blob("registers", registers, sizeof(registers)),
		column_int("is_cut", !!(facts->flags & LOOK_CUT)), column_text("syscall", syscall),
		column_reference("mutex_address", (int64_t)wait.address),
		column_int_if("is_surely_mutex", wait.address, wait.is_certain),
		column_id("owner_tid", find_owner(writing, facts, wait)),
		column_reference("signal", facts->signal),
		column_int_if("signal_code", state == STACK_SIGNAL && facts->signal,
			      facts->signal_code),
		column_int_if("is_sent_by_self", facts->signal,
			      !!(facts->flags & LOOK_SENT_BY_SELF)),
		column_int_if("fault_address", has_fault, (int64_t)facts->fault_address),
		column_int_if("fault_access", has_fault, look_fault_access(look)));
}

static bool write_copy(struct stack_writing *writing, const struct stack_copy *copy, GError **error)
{
	const struct look_facts *facts = &copy->look.facts;

	if (copy->missing)
		return sql_add_row(writing->threads->db, writing->threads->name, error,
				   column_int("pid", facts->pid), column_int("tid", facts->tid),
				   column_time("at_ns", facts->at_ns + writing->offset_ns),
				   column_text("missing", copy->missing));
	for (unsigned i = 0; i < copy->parts->len; i++)
		if (!write_part(writing, facts->tid,
				&g_array_index(copy->parts, struct stack_part, i), error))
			return false;
	return write_thread(writing, copy, error);
}

static void note_tid(void *tid, void *copy, void *outer_tids)
{
	const struct look_facts *facts = &((const struct stack_copy *)copy)->look.facts;

	g_hash_table_insert(outer_tids, owner_key(facts->pid, facts->inner_tid), tid);
}

bool stack_rows_write(GHashTable *stacks, int64_t offset_ns, sqlite3 *raw, GError **error)
{
	AUTO_TABLE struct sql_table threads = { .db = raw, .name = "stack_threads" };
	AUTO_TABLE struct sql_table words = { .db = raw, .name = "stack_words" };
	g_autoptr(GHashTable) outer_tids = g_hash_table_new(NULL, NULL);
	g_autoptr(ZSTD_CCtx) packer = allocated(ZSTD_createCCtx());
	g_autofree uint64_t *kept = g_malloc(STACK_MAX_SIZE);
	g_autofree void *packed = g_malloc(ZSTD_COMPRESSBOUND(STACK_MAX_SIZE));
	struct stack_writing writing = { &threads, &words, offset_ns, outer_tids,
					 packer,   kept,   packed };
	GHashTableIter each;
	void *copy;

	g_hash_table_foreach(stacks, note_tid, outer_tids);
	g_hash_table_iter_init(&each, stacks);
	while (g_hash_table_iter_next(&each, NULL, &copy))
		if (!write_copy(&writing, copy, error))
			return false;
	return true;
}
