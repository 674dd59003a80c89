#include "daemon/worker/gdb/callers.h"

#include "common/session/moment.h"
#include "daemon/worker/decode/follow/a64.h"

/* Other keys are the ids of calls. */
#define KEY_STUB (UINT64_C(1) << 39)	 /* with the instruction that branched to it */
#define KEY_RECORDED (UINT64_C(1) << 38) /* with its depth in the recorded stack */
#define MAX_STUB_INSTRUCTIONS 64

struct callers {
	struct spot_track *track;
	struct session *session;
	const struct recorded_stack *stack;
	GHashTable *known;	/* struct keyed_frame of the caller, by key */
	GHashTable *from_stack; /* the addresses of calls that only the stack shows, by id */
};

static uint64_t end_of(const struct call *call)
{
	return call->start_instruction + call->instructions;
}

/* The last call that began at or before instruction @number, or 0. */
static int64_t last_begun(const struct callers *callers, uint64_t number)
{
	g_autoptr(sqlite3_stmt) chunk = session_query(
		callers->session,
		"SELECT first_id, calls FROM call_chunks WHERE thread_id = ? AND from_instruction <= ?"
		" ORDER BY first_id DESC LIMIT 1",
		"ll", callers->track->thread->id, number);
	int64_t low, high;
	struct call call;

	if (!session_next(callers->session, chunk))
		return 0;
	low = sql_int64(chunk, 0, 0);
	high = low + sql_int64(chunk, 1, 0);
	while (high - low > 1) {
		const int64_t middle = low + (high - low) / 2;

		if (call_get(callers->session, middle, &call) && call.start_instruction <= number)
			low = middle;
		else
			high = middle;
	}
	return low;
}

/* The call that ran instruction @number itself, or 0. */
static int64_t call_running(const struct callers *callers, uint64_t number)
{
	struct call call;

	for (int64_t id = last_begun(callers, number); call_get(callers->session, id, &call);
	     id = call_parent(id, &call))
		if (end_of(&call) > number)
			return id;
	return 0;
}

/* The call that was about to run an instruction after @number others, and never completed it. */
static int64_t call_stopped(const struct callers *callers, uint64_t number)
{
	int64_t stopped = 0;
	struct call call;

	for (int64_t id = last_begun(callers, number);
	     id >= callers->track->thread->first_call_id && call_get(callers->session, id, &call) &&
	     call.start_instruction == number;
	     id--)
		if (call.flags & CALL_EXCEPTION)
			stopped = call_parent(id, &call);
	return stopped;
}

static bool find_symbol(const struct spot *spot, struct symbol *ret_symbol)
{
	const struct replay_range *range = &spot->range;

	return range->image && range->image->symbols &&
	       symbols_find(range->image->symbols, range->offset + (spot->pc - range->start),
			    ret_symbol);
}

static bool is_in_stub(const struct spot *spot)
{
	struct symbol symbol;

	return find_symbol(spot, &symbol) && symbol.kind != SYMBOL_FUNCTION;
}

static bool is_call(const struct spot *spot)
{
	return spot->pc + A64_SIZE == spot->range.end &&
	       (spot->range.ending == ENDING_CALL || spot->range.ending == ENDING_INDIRECT_CALL);
}

/* The last instruction that call @id ran itself before instruction @number. What it passes over
 * are exceptions, handlers, and the dynamic linker at work.
 */
static bool own_before(const struct callers *callers, int64_t id, uint64_t number,
		       struct spot *ret_spot)
{
	while (number) {
		int64_t inner = call_running(callers, number - 1);
		struct call call;

		if (inner == id)
			return track_instruction(callers->track, number - 1, ret_spot);
		while (call_get(callers->session, inner, &call) && call_parent(inner, &call) > id)
			inner = call_parent(inner, &call);
		if (inner <= id || call_parent(inner, &call) != id ||
		    call.start_instruction >= number)
			return false;
		number = call.start_instruction;
	}
	return false;
}

/* The same, passing over stubs too. */
static bool branch_before(const struct callers *callers, int64_t id, uint64_t number,
			  struct spot *ret_spot)
{
	for (int i = 0; i < MAX_STUB_INSTRUCTIONS && own_before(callers, id, number, ret_spot);
	     i++) {
		if (!is_in_stub(ret_spot))
			return true;
		number = spot_instruction(ret_spot);
	}
	return false;
}

static uint64_t key_in(const struct callers *callers, int64_t id, const struct spot *spot)
{
	struct spot branch;

	return is_in_stub(spot) && branch_before(callers, id, spot_instruction(spot), &branch)
		       ? KEY_STUB | spot_instruction(&branch)
		       : (uint64_t)id;
}

/* Calls of a loop replace one another, and all return to where the first would have. */
static void go_to_loop_start(const struct callers *callers, int64_t *id, struct call *call)
{
	const int64_t parent = call_parent(*id, call);
	struct call_query query = call_query_ids(parent + 1, *id - 1);
	AUTO_CURSOR struct call_cursor cursor = { 0 };
	const struct call *earlier;

	query.backward = true;
	cursor = call_cursor_open(callers->session, query);
	while (call->flags & CALL_LOOP && (earlier = call_cursor_next(&cursor))) {
		if (call_parent(cursor.id, earlier) == parent) {
			*id = cursor.id;
			*call = *earlier;
		}
	}
}

static bool address_from_entry(const struct callers *callers, int64_t parent,
			       const struct call *call, struct keyed_frame *caller)
{
	struct spot spot;

	if (!call_was_entered(call))
		return false;
	if (!(call->flags & (CALL_EXCEPTION | CALL_SIGNAL))) {
		if (!branch_before(callers, parent, call->start_instruction, &spot) ||
		    !is_call(&spot))
			return false;
		caller->pc = spot.range.end;
		return true;
	}
	if (!own_before(callers, parent, call->start_instruction, &spot))
		return false;
	caller->key = key_in(callers, parent, &spot);
	caller->pc = spot.range.taken && spot.range.ending > ENDING_BARRIER ? spot.range.target
									    : spot.range.end;
	/* After a return the last of its own instructions is the call, which leads elsewhere. */
	if (is_call(&spot) && spot_instruction(&spot) + 1 < call->start_instruction)
		caller->pc = spot.range.end;
	return caller->pc;
}

/* Nothing is known of missing code but the addresses at which the trace came to it. */
static bool address_from_exit(const struct callers *callers, int64_t parent,
			      const struct call *call, struct keyed_frame *caller)
{
	const struct spot_track *track = callers->track;
	uint64_t number = end_of(call);
	const unsigned gap = track_gap_after(track, place_of_instruction(number) - 1);
	struct call other;
	struct spot spot;

	if (call->flags & (CALL_NO_EXIT | CALL_UNWOUND | CALL_SUSPENDED) ||
	    !call_get(callers->session, parent, &other))
		return false;
	if (other.flags & CALL_NO_CODE) {
		if (gap < track->gaps->len &&
		    track_gap_at(track, gap)->gap.at_instruction == number)
			caller->pc = track_gap_at(track, gap)->gap.address;
		return caller->pc;
	}
	for (int64_t id = call_running(callers, number); id != parent;
	     id = call_running(callers, number)) {
		if (!call_get(callers->session, id, &other) ||
		    !(other.flags & (CALL_KERNEL | CALL_SIGNAL)))
			return false;
		number = end_of(&other);
	}
	if (!track_instruction(callers->track, number, &spot))
		return false;
	caller->pc = spot.pc;
	return true;
}

/* Such calls are the stack's outermost frames. */
static void match_recorded_frames(struct callers *callers)
{
	g_autoptr(GArray) ids = call_stack(callers->session, callers->stack->call_id);
	unsigned depth = callers->stack->frames->len;
	struct call call;

	for (unsigned i = ids->len; i-- > 0;) {
		const int64_t id = g_array_index(ids, int64_t, i);

		if (!call_get(callers->session, id, &call) || !(call.flags & CALL_FROM_STACK))
			return;
		while (depth-- > 0) {
			const struct recorded_frame *frame =
				recorded_frame_at(callers->stack, depth);

			if (frame->function_id == call.function_id) {
				g_hash_table_insert(callers->from_stack, GSIZE_TO_POINTER(id),
						    GSIZE_TO_POINTER(frame->address));
				break;
			}
		}
		if (depth == UINT_MAX)
			return;
	}
}

static bool caller_of_call(const struct callers *callers, int64_t id, struct keyed_frame *caller)
{
	struct call call, first, outer;
	int64_t parent;

	for (;; id = call_parent(id, &call)) {
		if (!call_get(callers->session, id, &call))
			return false;
		if (!(call.flags & CALL_TAIL))
			break;
	}
	/* The row of an exception runs no code: its vector is a row beneath it. */
	if (call_get(callers->session, call_parent(id, &call), &outer) &&
	    outer.flags & CALL_EXCEPTION) {
		id = call_parent(id, &call);
		call = outer;
	}
	parent = call_parent(id, &call);
	first = call;
	if (call.flags & CALL_LOOP)
		go_to_loop_start(callers, &id, &first);
	*caller = (struct keyed_frame){ (uint64_t)parent,
					GPOINTER_TO_SIZE(g_hash_table_lookup(
						callers->from_stack, GSIZE_TO_POINTER(parent))) };
	return parent &&
	       (caller->pc || address_from_entry(callers, parent, &first, caller) ||
		(!(call.flags & CALL_LOOP) && address_from_exit(callers, parent, &call, caller)));
}

static bool caller_of_stub(const struct callers *callers, uint64_t number,
			   struct keyed_frame *caller)
{
	const int64_t id = call_running(callers, number);
	struct spot branch;

	if (!track_instruction(callers->track, number, &branch))
		return false;
	*caller = (struct keyed_frame){ (uint64_t)id, branch.range.end };
	return is_call(&branch) || caller_of_call(callers, id, caller);
}

/* gdb finds inlined functions by itself. */
static bool recorded_from(const struct callers *callers, uint64_t depth, struct keyed_frame *frame)
{
	for (; callers->stack && depth < callers->stack->frames->len; depth++) {
		const struct recorded_frame *row =
			recorded_frame_at(callers->stack, (unsigned)depth);

		*frame = (struct keyed_frame){ KEY_RECORDED | depth, row->address };
		if (!row->inlined)
			return true;
	}
	return false;
}

bool callers_next(struct callers *callers, uint64_t key, struct keyed_frame *ret_caller)
{
	const struct keyed_frame *known =
		g_hash_table_lookup(callers->known, GSIZE_TO_POINTER(key));

	if (known) {
		*ret_caller = *known;
		return true;
	}
	if (key & KEY_RECORDED)
		return recorded_from(callers, (key ^ KEY_RECORDED) + 1, ret_caller);
	if (!callers->track ||
	    !(key & KEY_STUB ? caller_of_stub(callers, key ^ KEY_STUB, ret_caller)
			     : caller_of_call(callers, (int64_t)key, ret_caller)))
		return false;
	g_hash_table_insert(callers->known, GSIZE_TO_POINTER(key),
			    g_memdup2(ret_caller, sizeof(*ret_caller)));
	return true;
}

uint64_t callers_innermost(struct callers *callers, const struct spot *spot)
{
	struct keyed_frame frame = { 0 };
	struct spot last;
	uint64_t number;
	int64_t id;

	if (!spot)
		return recorded_from(callers, 0, &frame) ? frame.key : 0;
	number = spot_instruction(spot);
	id = spot_completed(spot) ? call_running(callers, number) : call_stopped(callers, number);
	if (id || spot_completed(spot) || !track_instruction(callers->track, number - 1, &last))
		return key_in(callers, id, spot);
	/* The trace ends here, so a call that has just been made has no row. */
	return last.range.taken && is_call(&last)
		       ? KEY_STUB | (number - 1)
		       : key_in(callers, call_running(callers, number - 1), spot);
}

bool callers_code(struct callers *callers, uint64_t key, struct spot *ret_spot)
{
	struct call call;

	if (!callers->track || key & (KEY_STUB | KEY_RECORDED) ||
	    !call_get(callers->session, (int64_t)key, &call))
		return false;
	if (call_running(callers, call.start_instruction) == (int64_t)key)
		return track_instruction(callers->track, call.start_instruction, ret_spot);
	return own_before(callers, (int64_t)key, end_of(&call), ret_spot);
}

bool callers_entry(struct callers *callers, uint64_t key, uint64_t *ret_address, int64_t *ret_place)
{
	struct symbol symbol;
	struct call call;
	struct spot spot;

	if (!callers_code(callers, key, &spot) || !find_symbol(&spot, &symbol) ||
	    !call_get(callers->session, (int64_t)key, &call))
		return false;
	*ret_address = spot.range.start - spot.range.offset + symbol.entry;
	*ret_place = call_was_entered(&call) ? place_of_instruction(call.start_instruction) : -1;
	return true;
}

struct callers *callers_new(struct spot_track *track, const struct recorded_stack *stack)
{
	struct callers *callers = g_new(struct callers, 1);

	*callers = (struct callers){ track, track ? track->session : NULL, stack,
				     g_hash_table_new_full(NULL, NULL, NULL, g_free),
				     g_hash_table_new(NULL, NULL) };
	if (track && stack && stack->call_id)
		match_recorded_frames(callers);
	return callers;
}

void callers_free(struct callers *callers)
{
	if (!callers)
		return;
	g_hash_table_unref(callers->known);
	g_hash_table_unref(callers->from_stack);
	g_free(callers);
}
