#include "daemon/images/slice.h"

#include <malloc.h>

#include "daemon/images/image_rows.h"
#include "daemon/images/jit.h"
#include "daemon/images/loan.h"
#include "daemon/tracker/switches.h"

struct slice_writing {
	struct slice_output output;
	struct image_rows *rows;
};

static void end_protection(struct tracker_slice *slice)
{
	if (slice->protection)
		held_files_unprotect(slice->held_files, slice->protection);
	slice->protection = 0;
}

void tracker_slice_free(struct tracker_slice *slice)
{
	if (!slice)
		return;
	end_protection(slice);
	loan_free(slice->loan);
	jit_code_free(slice->jit);
	g_clear_pointer(&slice->data_changes, g_array_unref);
	state_free(slice->end);
	log_view_free(slice->log);
	g_ptr_array_unref(slice->switches);
	g_free(slice);
	/* Saving takes megabytes that the daemon should not go on holding. */
	malloc_trim(0);
}

static bool apply_change(void *state, const struct change *change, struct image_handle *image,
			 GError **error UNUSED)
{
	state_apply(state, change, image);
	return true;
}

static bool add_image(void *context, const struct change *change UNUSED, struct image_handle *image,
		      GError **error UNUSED)
{
	const struct slice_writing *writing = context;

	if (image)
		image_rows_add(writing->rows, (struct tracked_image *)image);
	return true;
}

static bool write_change(void *context, const struct change *change, struct image_handle *image,
			 GError **error)
{
	const struct slice_writing *writing = context;
	struct change stored = *change;

	if (image)
		image_rows_resolve(writing->rows, (struct tracked_image *)image, &stored);
	if (!history_add(writing->output.writer, &stored, error))
		return false;
	stored.at_ns = change->since_ns;
	return !change->backdated || history_add(writing->output.writer, &stored, error);
}

static bool for_each_change(const struct log_view *log, change_fn *take, void *context,
			    GError **error)
{
	struct change start = { .at_ns = log->start_ns, .kind = CHANGE_START };

	return state_describe(log->base, take, context, error) &&
	       take(context, &start, NULL, error) && log_view_replay(log, take, context, error);
}

static bool write_cgroup(const struct slice_output *output, const struct process *process,
			 int64_t at_ns, GError **error)
{
	g_autofree char *cgroup = process->running.length ? cgroup_read(process->pid) : NULL;
	struct change change = { .at_ns = MAX(at_ns, process->began_ns),
				 .kind = CHANGE_CGROUP,
				 .pid = process->pid,
				 .text = cgroup };

	return !cgroup || g_strcmp0(cgroup, process->cgroup) == 0 ||
	       history_add(output->writer, &change, error);
}

/* No record tells of a move to another control group. */
static bool write_cgroups(const struct slice_output *output, const struct state *end,
			  int64_t end_ns, GError **error)
{
	GHashTableIter each;
	void *process;

	g_hash_table_iter_init(&each, end->processes);
	while (g_hash_table_iter_next(&each, NULL, &process))
		if (!write_cgroup(output, process, end_ns, error))
			return false;
	return true;
}

static bool write_switches(const struct tracker_slice *slice, const struct slice_output *output,
			   GError **error)
{
	for (unsigned i = 0; i < slice->switches->len; i++)
		if (!switch_copy_write(slice->switches->pdata[i], output->writer, error))
			return false;
	return true;
}

static bool note_dumper(void *pids, const struct change *change, struct image_handle *image,
			GError **error UNUSED)
{
	if (image && ((struct tracked_image *)image)->kind == KIND_JITDUMP)
		g_hash_table_add(pids, GINT_TO_POINTER(change->pid));
	return true;
}

static int compare_latest_first(const void *a, const void *b, void *ran)
{
	const struct process *left = *(struct process *const *)a;
	const struct process *right = *(struct process *const *)b;
	int64_t left_ns = (int64_t)g_hash_table_lookup(ran, GINT_TO_POINTER(left->pid));
	int64_t right_ns = (int64_t)g_hash_table_lookup(ran, GINT_TO_POINTER(right->pid));

	return (left_ns < right_ns) - (left_ns > right_ns);
}

/* Children that came and went are left out, or each would cost as much as its parent's mappings. */
static GPtrArray *list_latest_first(const struct tracker_slice *slice, const struct state *end,
				    int subject_pid)
{
	g_autoptr(GHashTable) ran = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) dumpers = g_hash_table_new(NULL, NULL);
	GPtrArray *processes = g_ptr_array_new();
	GHashTableIter each;
	void *pid, *value;

	for (unsigned i = 0; i < slice->switches->len; i++)
		switch_copy_list_pids(slice->switches->pdata[i], ran);
	if (subject_pid > 0)
		g_hash_table_insert(ran, GINT_TO_POINTER(subject_pid), GSIZE_TO_POINTER(TIME_MAX));
	log_view_replay(slice->log, note_dumper, dumpers, NULL);
	g_hash_table_iter_init(&each, end->processes);
	while (g_hash_table_iter_next(&each, &pid, &value)) {
		const struct process *process = value;

		if (process->running.length || !process->forked ||
		    g_hash_table_contains(dumpers, pid))
			g_ptr_array_add(processes, value);
	}
	g_ptr_array_sort_with_data(processes, compare_latest_first, ran);
	return processes;
}

static struct state *final_state(const struct log_view *log)
{
	struct state *state = state_copy(log->base);

	log_view_replay(log, apply_change, state, NULL);
	return state;
}

static bool write_kernel(const struct tracker_slice *slice, const struct slice_output *output,
			 const struct state *end, const struct slice_options *options,
			 GError **error)
{
	int64_t stale_ns = MAX(end->last_loss.until_ns, slice->unloaded_ns);

	if (!options->kernel)
		return true;
	if (options->symbols_only)
		return kernel_symbols_write(slice->kernel, output, stale_ns, error);
	return kernel_text_write(slice->kernel, output, end, stale_ns, error);
}

void tracker_slice_read(struct tracker_slice *slice, const struct slice_options *options)
{
	const struct jit_clocks clocks = { slice->log->start_ns, slice->monotonic_offset_ns,
					   options->counter };
	g_autoptr(GPtrArray) processes = NULL;

	if (slice->end)
		return;
	slice->end = final_state(slice->log);
	processes = list_latest_first(slice, slice->end, options->subject_pid);
	slice->jit = jit_read(processes, slice->max_jit_size, &clocks);
	slice->data_changes =
		data_maps_read(slice->data_maps, processes, slice->log->start_ns, slice->cut_ns);
}

/* Copies that are linked are safe from eviction, so only then is room asked for. */
static bool write_images(struct tracker_slice *slice, struct slice_writing *writing,
			 const struct slice_options *options, GError **error)
{
	if (!for_each_change(slice->log, add_image, writing, error) ||
	    !image_rows_link(writing->rows, error))
		return false;
	end_protection(slice);
	if (!write_kernel(slice, &writing->output, slice->end, options, error) ||
	    !image_rows_write(writing->rows, error))
		return false;
	loan_free(slice->loan);
	slice->loan = image_rows_choose_loan(writing->rows);
	return true;
}

bool tracker_slice_write(struct tracker_slice *slice, const struct stage *stage, sqlite3 *raw,
			 const struct slice_options *options, GError **error)
{
	AUTO(history_writer) struct history_writer *writer = history_writer_new(raw);
	struct stage bounded = *stage;
	struct slice_writing writing = { .output = { &bounded, raw, writer } };
	AUTO(needs) struct needs *needs = NULL;
	AUTO(image_rows) struct image_rows *rows = NULL;

	bounded.add_content = held_files_add_unheld;
	bounded.context = slice->held_files;
	tracker_slice_read(slice, options);
	if (options->only_needed && !(needs = needs_find(slice->log, slice->switches, raw, error)))
		return false;
	writing.rows = rows =
		image_rows_new(&writing.output, slice->copier, slice->held_files, needs);
	return write_images(slice, &writing, options, error) &&
	       for_each_change(slice->log, write_change, &writing, error) &&
	       jit_write(slice->jit, needs, &writing.output, error) &&
	       data_maps_write(slice->data_changes, writer, error) &&
	       write_cgroups(&writing.output, slice->end, slice->cut_ns, error) &&
	       write_switches(slice, &writing.output, error);
}

struct loan *tracker_slice_take_loan(struct tracker_slice *slice)
{
	return g_steal_pointer(&slice->loan);
}
