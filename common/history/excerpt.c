#include "common/history/excerpt.h"

#include "common/base/sql_row.h"
#include "common/history/history.h"
#include "common/history/writer.h"

#define KERNEL_STAND_IN_SIZE 4096

struct history_excerpt {
	const struct history *history;
	const struct process *process;
	int64_t from_ns, until_ns; /* in which its pid means it */
	int64_t program_ns;	   /* before this it ran its parent's program; or TIME_MIN */
	bool has_kernel;
	GHashTable *images; /* their ids */
	int64_t parent_image, kernel_image;
};

static const struct process *process_at(const struct history *history, unsigned index)
{
	return ((const struct life *)history->lives->pdata[index])->process;
}

static int64_t birth_of(const struct process *process)
{
	return process_version(process, 0)->at_ns;
}

static void choose_process(struct history_excerpt *excerpt, int pid, int64_t at_ns)
{
	const struct history *history = excerpt->history;

	for (unsigned i = 0; i < history->lives->len; i++) {
		const struct process *process = process_at(history, i), *best = excerpt->process;

		if (process->pid == pid &&
		    (!best || (birth_of(process) > birth_of(best) ? birth_of(process) <= at_ns
								  : birth_of(best) > at_ns)))
			excerpt->process = process;
	}
	for (unsigned i = 0; i < history->lives->len; i++) {
		const struct process *other = process_at(history, i);

		if (other->pid != pid || other == excerpt->process)
			continue;
		if (birth_of(other) > birth_of(excerpt->process))
			excerpt->until_ns = MIN(excerpt->until_ns, birth_of(other));
		else
			excerpt->from_ns = birth_of(excerpt->process);
	}
}

static void keep_image(struct history_excerpt *excerpt, const struct loaded_image *image)
{
	while (image && g_hash_table_add(excerpt->images, (void *)&image->id))
		image = image->written_ns < excerpt->process->exit_ns
				? g_hash_table_lookup(excerpt->history->images, &image->successor)
				: NULL;
}

static void keep_images(struct history_excerpt *excerpt, const struct process *process,
			int64_t from_ns)
{
	for (size_t i = 0; i < process_versions(process); i++) {
		const struct version *version = process_version(process, i);
		const struct space *layers[] = { version->maps, version->code, version->data };

		for (size_t k = 0; version->at_ns >= from_ns && k < G_N_ELEMENTS(layers); k++)
			SPACE_FOR_EACH_IN(mapping, layers[k], version->start, version->end)
				keep_image(excerpt, mapping_image(mapping));
	}
}

/* Its fork may lie before the history, so whatever it ran before its first exec may be a parent's.
 */
static int64_t find_own_program(const struct process *process, int64_t at_ns)
{
	const int64_t exec_ns = process->execs ? g_array_index(process->execs, int64_t, 0) : 0;

	return process->execs && exec_ns <= at_ns ? exec_ns : TIME_MIN;
}

struct history_excerpt *history_excerpt_new(const struct history *history, int pid, int64_t at_ns,
					    bool has_kernel)
{
	struct history_excerpt excerpt = { history, .from_ns = TIME_MIN, .until_ns = TIME_MAX,
					   .has_kernel = has_kernel };

	choose_process(&excerpt, pid, at_ns);
	if (!excerpt.process || history->last_image > INT64_MAX - 2)
		return NULL;
	excerpt.program_ns = find_own_program(excerpt.process, at_ns);
	excerpt.parent_image = history->last_image + 1;
	excerpt.kernel_image = history->last_image + 2;
	excerpt.images = g_hash_table_new(g_int64_hash, g_int64_equal);
	keep_images(&excerpt, excerpt.process, excerpt.program_ns);
	if (has_kernel)
		keep_images(&excerpt, &history->state->kernel, TIME_MIN);
	return g_memdup2(&excerpt, sizeof(excerpt));
}

void history_excerpt_free(struct history_excerpt *excerpt)
{
	g_hash_table_unref(excerpt->images);
	g_free(excerpt);
}

bool history_excerpt_has_thread(const struct history_excerpt *excerpt,
				const struct history_thread *thread)
{
	return thread && ((const struct life *)thread)->process == excerpt->process;
}

bool history_excerpt_has_pid(const struct history_excerpt *excerpt, int pid, int64_t at_ns)
{
	return pid == excerpt->process->pid && at_ns >= excerpt->from_ns &&
	       at_ns < excerpt->until_ns;
}

bool history_excerpt_has_image(const struct history_excerpt *excerpt, int64_t image)
{
	return g_hash_table_contains(excerpt->images, &image);
}

const char *history_excerpt_cgroup(const struct history_excerpt *excerpt)
{
	return excerpt->process->cgroup;
}

struct excerpt_output {
	const struct history_excerpt *excerpt;
	struct history_writer *writer;
	bool needs_parent_image;
};

static bool write_mapping(struct excerpt_output *output, struct change change, GError **error)
{
	if (change.image && !history_excerpt_has_image(output->excerpt, change.image)) {
		if (change.kind != CHANGE_MAP)
			return true;
		change.image = output->excerpt->parent_image;
		change.offset = change.start;
		output->needs_parent_image = true;
	}
	return history_add(output->writer, &change, error);
}

static bool write_layer(struct excerpt_output *output, struct change change,
			const struct space *layer, GError **error)
{
	SPACE_FOR_EACH(mapping, layer) {
		change.since_ns = mapping->since_ns;
		change.start = mapping->start;
		change.end = mapping->end;
		change.offset = mapping->offset;
		change.image = mapping_image(mapping)->id;
		if (!mapping_image(mapping)->is_presumed && !write_mapping(output, change, error))
			return false;
	}
	return true;
}

/* In the place of a change that takes the mappings of another process. */
static bool write_space(struct excerpt_output *output, const struct change *cause, GError **error)
{
	const struct process *process = output->excerpt->process;
	size_t index = process_versions(process) - 1;
	struct change change = { cause->at_ns, .kind = CHANGE_SCAN, .pid = process->pid };
	const struct version *version;

	while (index && process_version(process, index)->at_ns > cause->at_ns)
		index--;
	version = process_version(process, index);
	change.since_ns = version->sure_ns;
	if (!history_add(output->writer, &change, error))
		return false;
	change.kind = CHANGE_MAP;
	if (!write_layer(output, change, version->maps, error))
		return false;
	change.kind = CHANGE_CODE;
	if (!write_layer(output, change, version->code, error))
		return false;
	change.kind = CHANGE_DATA;
	return write_layer(output, change, version->data, error);
}

/* Only the last name of a thread is ever shown, and its first is its parent's. */
static bool write_birth(struct excerpt_output *output, struct change fork, GError **error)
{
	const struct history_thread *thread =
		history_find_thread(output->excerpt->history, fork.tid, fork.at_ns, fork.at_ns);
	const struct change name = { fork.at_ns, .kind = CHANGE_COMM, .pid = fork.pid,
				     .tid = fork.tid, .text = thread ? thread->comm : NULL };

	fork.parent_pid = fork.parent_tid = ANOTHER_TID;
	return history_add(output->writer, &fork, error) &&
	       history_add(output->writer, &name, error) && write_space(output, &fork, error);
}

/* A kind that is not named here stays out. */
static bool write_change(struct excerpt_output *output, struct change change, GError **error)
{
	const struct history_excerpt *excerpt = output->excerpt;
	const bool is_own = history_excerpt_has_pid(excerpt, change.pid, change.at_ns);

	if (change.at_ns < excerpt->program_ns)
		change.text = NULL;
	switch (change.kind) {
	case CHANGE_START:
	case CHANGE_LOST:
		change = (struct change){ change.at_ns, change.since_ns, .kind = change.kind };
		return history_add(output->writer, &change, error);
	case CHANGE_WRITE:
		change = (struct change){ change.at_ns, .kind = CHANGE_WRITE,
					  .offset = change.offset, .image = change.image };
		return !history_excerpt_has_image(excerpt, change.image) ||
		       history_add(output->writer, &change, error);
	case CHANGE_MAP:
	case CHANGE_CODE:
	case CHANGE_DATA:
	case CHANGE_SCAN:
		return !(is_own || (change.pid == HISTORY_KERNEL && excerpt->has_kernel)) ||
		       write_mapping(output, change, error);
	case CHANGE_SHARE:
		return !is_own || write_space(output, &change, error);
	case CHANGE_FORK:
		if (is_own && change.parent_pid != change.pid)
			return write_birth(output, change, error);
		return !is_own || history_add(output->writer, &change, error);
	case CHANGE_THREAD:
	case CHANGE_COMM:
	case CHANGE_EXEC:
	case CHANGE_EXIT:
		if (change.parent_pid > 0 && change.parent_pid != change.pid)
			change.parent_pid = change.parent_tid = ANOTHER_TID;
		return !is_own || history_add(output->writer, &change, error);
	default:
		return true;
	}
}

/* It too is known only by its last value, which may have come from the parent. */
static bool write_cgroup(const struct excerpt_output *output, GError **error)
{
	const struct process *process = output->excerpt->process;
	const struct change change = { process->now.at_ns, .kind = CHANGE_CGROUP,
				       .pid = process->pid, .text = process->cgroup };

	return !change.text || history_add(output->writer, &change, error);
}

static bool add_stand_in(sqlite3 *to, int64_t id, const char *kind, const char *path,
			 const char *why, GError **error)
{
	return sql_add_row(to, "images", error, column_int("id", id), column_text("kind", kind),
			   column_text("path", path), column_text("missing", why));
}

static bool write_stand_ins(const struct excerpt_output *output, sqlite3 *to, GError **error)
{
	const struct history_excerpt *excerpt = output->excerpt;
	const struct change kernel = { TIME_MIN,
				       .kind = CHANGE_CODE,
				       .pid = HISTORY_KERNEL,
				       .start = EXCERPT_KERNEL_ADDRESS,
				       .end = EXCERPT_KERNEL_ADDRESS + KERNEL_STAND_IN_SIZE,
				       .image = excerpt->kernel_image };

	if (output->needs_parent_image &&
	    !add_stand_in(
		    to, excerpt->parent_image, "file", EXCERPT_PARENT_PATH,
		    "the bundle leaves out the program that ran until the exec, as it may be the parent's",
		    error))
		return false;
	return excerpt->has_kernel ||
	       (add_stand_in(to, kernel.image, "kernel", "[kernel]",
			     "the bundle was made without --kernel", error) &&
		history_add(output->writer, &kernel, error));
}

bool history_excerpt_write(const struct history_excerpt *excerpt, sqlite3 *raw, sqlite3 *to,
			   GError **error)
{
	AUTO(history_writer) struct history_writer *writer = history_writer_new(to);
	g_autoptr(sqlite3_stmt) rows = changes_query(raw, error);
	struct excerpt_output output = { excerpt, writer, false };

	while (rows && sql_next(rows))
		if (!write_change(&output, change_of_row(rows), error))
			return false;
	return rows && sql_done(rows, error) && write_cgroup(&output, error) &&
	       write_stand_ins(&output, to, error);
}
