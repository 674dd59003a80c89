#include "daemon/worker/decode/unwind/stacks.h"

#include "daemon/worker/decode/unwind/taken_stacks.h"

struct stack_output {
	struct session_writer *writer;
	struct sql_table *threads, *rows;
	GHashTable *sources; /* by struct code_place: arrays of struct source_frame */
	bool has_samples;
};

struct code_place {
	const struct image *image;
	uint64_t offset;
};

static unsigned hash_place(const void *key)
{
	return g_int64_hash(&((const struct code_place *)key)->offset);
}

static gboolean same_place(const void *a, const void *b)
{
	const struct code_place *x = a, *y = b;

	return x->image == y->image && x->offset == y->offset;
}

/* A return address stands for the call before it. Most threads of a process are in a few places. */
static const GArray *source_of(struct stack_output *output, const struct taken_frame *frame)
{
	const struct code_place place = { frame->function->image,
					  frame->offset - !(frame->is_exact || frame->is_signal) };
	GArray *source = g_hash_table_lookup(output->sources, &place);

	if (source)
		return source;
	source = g_array_new(false, false, sizeof(struct source_frame));
	if (place.image && place.image->public.symbols)
		symbols_source(place.image->public.symbols, place.offset, source);
	if (!source->len)
		g_array_append_vals(source, &(struct source_frame){ 0 }, 1);
	g_hash_table_insert(output->sources, g_memdup2(&place, sizeof(place)), source);
	return source;
}

static bool add_frame(struct stack_output *output, int64_t thread_id,
		      const struct taken_frame *frame, int *depth, GError **error)
{
	const GArray *source = source_of(output, frame);

	for (unsigned i = 0; i < source->len; i++) {
		const struct source_frame *level = &g_array_index(source, struct source_frame, i);
		const bool is_inlined = i + 1 < source->len;
		struct function *function =
			is_inlined
				? images_inlined_function(frame->function->image, level->function)
				: frame->function;

		if (!sql_table_add(
			    output->rows, error, column_int("thread_id", thread_id),
			    column_int("depth", (*depth)++),
			    column_int("function_id", writer_function_id(output->writer, function)),
			    column_unsigned("address", frame->address),
			    column_text("file", level->file), column_reference("line", level->line),
			    column_int("inlined", is_inlined)))
			return false;
	}
	return true;
}

/* Among samples, the stack at a signal is one more. */
static bool add_sample(struct session_writer *writer, int64_t thread_id,
		       const struct taken_stack *stack, GError **error)
{
	uint32_t id = 0;

	if (stack->cut &&
	    !(id = writer_frame_id(writer, 0, writer_marker_id(writer, stack->cut), false, error)))
		return false;
	for (unsigned i = stack->frames->len; i-- > 0;) {
		struct function *function =
			g_array_index(stack->frames, struct taken_frame, i).function;

		if (!(id = writer_frame_id(writer, id, writer_function_id(writer, function), false,
					   error)))
			return false;
	}
	return sql_add_row(writer->db, "sample_rows", error, column_int("thread_id", thread_id),
			   column_time("at_ns", session_time(writer->input, stack->at_ns)),
			   column_id("cpu", stack->cpu), column_int("frame_id", id),
			   column_int("at_signal", true), column_text("cut", stack->cut));
}

static bool add_thread(struct stack_output *output, const struct taken_stack *stack, GError **error)
{
	static const char *const states[N_STACK_STATES] = {
		[STACK_RUNNING] = "running",
		[STACK_RUNNABLE] = "runnable",
		[STACK_WAITING] = "waiting",
		[STACK_SIGNAL] = "signal",
	};
	struct session_writer *writer = output->writer;
	const int64_t id = writer_thread_seen(writer, stack->pid, stack->tid, stack->at_ns)->id;
	const bool is_sample = output->has_samples && stack->is_of_trigger &&
			       (stack->signal || stack->state == STACK_SIGNAL);
	int depth = 0;

	for (unsigned i = 0; i < stack->frames->len; i++)
		if (!add_frame(output, id, &g_array_index(stack->frames, struct taken_frame, i),
			       &depth, error))
			return false;
	return sql_table_add(output->threads, error, column_int("thread_id", id),
			     column_time("at_ns", session_time(writer->input, stack->at_ns)),
			     column_time("since_ns", session_time(writer->input, stack->since_ns)),
			     column_text("state", stack->missing ? NULL : states[stack->state]),
			     column_text("cut", stack->cut), column_text("missing", stack->missing),
			     column_text("syscall", stack->syscall),
			     column_reference("mutex_address", (int64_t)stack->mutex_address),
			     column_id("owner_tid", stack->owner_tid),
			     column_reference("signal", stack->signal),
			     column_text("fault", stack->fault),
			     column_int_if("fault_address", stack->has_fault_address,
					   (int64_t)stack->fault_address),
			     column_int_if("fault_instruction", stack->is_fault_traced,
					   (int64_t)stack->fault_instruction),
			     column_int_if("fault_offset", stack->is_fault_traced,
					   stack->is_fault_traced
						   ? (int64_t)g_array_index(stack->frames,
									    struct taken_frame, 0)
							     .offset
						   : 0),
			     column_reference("call_id", stack->call_id)) &&
	       (!is_sample || add_sample(writer, id, stack, error));
}

bool stacks_decode(struct session_writer *writer, GError **error)
{
	const GPtrArray *stacks = taken_stacks_all(writer->input->stacks);
	AUTO_TABLE struct sql_table threads = { .db = writer->db, .name = "thread_stacks" };
	AUTO_TABLE struct sql_table rows = { .db = writer->db, .name = "stack_rows" };
	g_autoptr(GHashTable) sources = g_hash_table_new_full(hash_place, same_place, g_free,
							      (GDestroyNotify)g_array_unref);
	g_autoptr(sqlite3_stmt) sampling =
		sql_query(writer->input->raw, error, "SELECT 1 FROM sampling", "");
	struct stack_output output = { writer, &threads, &rows, sources,
				       sampling && sql_next(sampling) };
	struct source_window window = { SOURCE_STACKS, -1, TIME_MAX, TIME_MIN, 0 };

	if (!sampling)
		return false;
	for (unsigned i = 0; i < stacks->len; i++) {
		const struct taken_stack *stack = stacks->pdata[i];

		if (!add_thread(&output, stack, error))
			return false;
		if (stack->missing)
			continue;
		window.from_ns = MIN(window.from_ns, stack->at_ns);
		window.until_ns = MAX(window.until_ns, stack->at_ns);
	}
	return window.from_ns > window.until_ns || writer_add_source(writer, window, error);
}
