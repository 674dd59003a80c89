#include "daemon/images/reconcile.h"

#include "daemon/tracker/moved_text.h"

static bool is_sure(const struct state *state, const struct process *process)
{
	return process->now.sure_ns > state->last_loss.until_ns;
}

GArray *reconcile_list_unsure(const struct state *state)
{
	GArray *pids = g_array_new(false, false, sizeof(int));
	GHashTableIter each;
	void *value;

	g_hash_table_iter_init(&each, state->processes);
	while (g_hash_table_iter_next(&each, NULL, &value)) {
		const struct process *process = value;

		if (process->pid > 0 && process->running.length && !is_sure(state, process))
			g_array_append_vals(pids, &process->pid, 1);
	}
	return pids;
}

static void add_found_threads(struct change_log *log, const struct finding *finding, int64_t now_ns)
{
	for (unsigned i = 0; i < finding->threads->len; i++) {
		const struct found_thread *found =
			&g_array_index(finding->threads, struct found_thread, i);
		const struct life *life = state_life(log->head, found->tid);
		struct change change = { .at_ns = now_ns,
					 .kind = CHANGE_THREAD,
					 .pid = finding->pid,
					 .tid = found->tid,
					 .text = found->comm };
		bool running = life && life->thread.exit_ns == TIME_MAX;

		/* A thread is still listed for a while after its EXIT record. */
		if (life && !running && life->thread.exit_ns > log->head->last_loss.until_ns)
			continue;
		if (!running || life->thread.pid != finding->pid ||
		    g_strcmp0(life->thread.comm, found->comm) != 0)
			change_log_add(log, &change, NULL);
	}
}

static void end_absent_threads(struct change_log *log, const struct finding *finding,
			       int64_t now_ns)
{
	const struct process *process = state_process(log->head, finding->pid);
	g_autoptr(GHashTable) found = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < finding->threads->len; i++)
		g_hash_table_add(
			found,
			GINT_TO_POINTER(
				g_array_index(finding->threads, struct found_thread, i).tid));
	for (const GList *link = process ? process->running.head : NULL, *next; link; link = next) {
		const struct life *life = link->data;
		struct change change = { .at_ns = now_ns,
					 .kind = CHANGE_EXIT,
					 .pid = finding->pid,
					 .tid = life->thread.tid };

		next = link->next;
		if (life->born_ns < finding->read_ns &&
		    !g_hash_table_contains(found, GINT_TO_POINTER(change.tid)))
			change_log_add(log, &change, NULL);
	}
}

static struct change change_of(int pid, const struct mapping *mapping, int64_t now_ns)
{
	return (struct change){ .at_ns = now_ns,
				.since_ns = mapping->since_ns,
				.kind = CHANGE_MAP,
				.pid = pid,
				.start = mapping->start,
				.end = mapping->end,
				.offset = mapping->offset };
}

/* A mapping that no record has touched since the loss was there when the loss ended. That is
 * claimed only from the last end of a thread on: until then its id may have been another process's.
 * Returns 0 if nothing is known of the past.
 */
static int64_t found_since(const struct state *state, const struct process *process,
			   const struct space *recorded, const struct maps_entry *entry)
{
	if (state->last_loss.until_ns == TIME_MIN)
		return 0;
	SPACE_FOR_EACH_IN(mapping, recorded, entry->start, entry->end)
		if (mapping->since_ns > state->last_loss.until_ns)
			return 0;
	return MAX(state->last_loss.until_ns, MAX(process->began_ns, process->thinned_ns)) + 1;
}

static void add_found_mapping(struct change_log *log, struct keeper *keeper,
			      const struct finding *finding, const struct maps_entry *entry,
			      int64_t since_ns, int64_t now_ns)
{
	bool backdated = since_ns && since_ns < finding->read_ns, is_new;
	const uint64_t reach = entry->is_moved ? MOVED_TEXT_REACH + 1 : 0;
	struct sighting sighting = {
		.pid = finding->pid,
		.tid = finding->threads
			       ? g_array_index(finding->threads, struct found_thread, 0).tid
			       : finding->pid,
		.start = entry->start - MIN(entry->start, reach),
		.end = entry->end + reach,
		.at_ns = backdated ? since_ns : finding->read_ns,
		.scanned = true
	};
	struct tracked_image *image = keeper_find(keeper, &entry->file, sighting, &is_new);
	struct mapping mapping = { entry->start, entry->end, entry->offset, &image->handle,
				   backdated ? since_ns : 0 };
	struct change change = change_of(finding->pid, &mapping, now_ns);

	change.backdated = backdated;
	change_log_add(log, &change, mapping.image);
	image_release(&image->handle);
}

static void replace_mappings(struct change_log *log, struct keeper *keeper,
			     const struct finding *finding, const struct process *process,
			     int64_t now_ns)
{
	AUTO(space) struct space *recorded = space_ref(process->now.maps);
	struct change scan = { .at_ns = now_ns, .kind = CHANGE_SCAN, .pid = finding->pid };

	change_log_add(log, &scan, NULL);
	for (unsigned i = 0; i < finding->maps->len; i++) {
		const struct maps_entry *entry =
			&g_array_index(finding->maps, struct maps_entry, i);

		add_found_mapping(log, keeper, finding, entry,
				  found_since(log->head, process, recorded, entry), now_ns);
	}
	SPACE_FOR_EACH(mapping, recorded) {
		struct change change = change_of(finding->pid, mapping, now_ns);

		if (mapping->since_ns > log->head->last_loss.until_ns)
			change_log_add(log, &change, mapping->image);
	}
}

static void reconcile_process(struct change_log *log, struct keeper *keeper,
			      const struct finding *finding, int64_t now_ns)
{
	const struct process *process = state_process(log->head, finding->pid);

	if (finding->read_ns <= log->head->last_loss.until_ns ||
	    (process && (is_sure(log->head, process) || process->began_ns >= finding->read_ns)))
		return;
	add_found_threads(log, finding, now_ns);
	end_absent_threads(log, finding, now_ns);
	process = state_process(log->head, finding->pid);
	if (process && process->running.length && finding->maps)
		replace_mappings(log, keeper, finding, process, now_ns);
}

/* The latest mapping at the place of @entry; NULL if that has changed since @read_ns, or is known.
 */
static const struct mapping *copy_at(const struct process *process, const struct maps_entry *entry,
				     int64_t read_ns)
{
	const struct mapping *latest = NULL;

	SPACE_FOR_EACH_IN(mapping, process->now.maps, entry->start, entry->end)
		if (!latest || mapping->since_ns > latest->since_ns)
			latest = mapping;
	return latest && latest->since_ns < read_ns &&
			       image_of(latest)->file.inode != entry->file.inode
		       ? latest
		       : NULL;
}

/* A server forks its workers sooner than the copy can be compared. */
static void add_moved_text(struct change_log *log, struct keeper *keeper,
			   const struct finding *finding, const struct maps_entry *entry,
			   int64_t now_ns)
{
	const struct process *process = state_process(log->head, finding->pid);
	const struct mapping *copy = process ? copy_at(process, entry, finding->read_ns) : NULL;
	const int64_t since_ns = copy ? copy->since_ns : 0;
	struct mapping original;
	GHashTableIter each;
	void *value;

	if (!copy)
		return;
	add_found_mapping(log, keeper, finding, entry, since_ns, now_ns);
	original = *space_next(process->now.maps, entry->start);
	g_hash_table_iter_init(&each, log->head->processes);
	while (g_hash_table_iter_next(&each, NULL, &value)) {
		const struct process *heir = value;
		const struct change change = change_of(heir->pid, &original, now_ns);

		copy = heir->forked && heir->running.length ? copy_at(heir, entry, finding->read_ns)
							    : NULL;
		if (copy && copy->since_ns == since_ns)
			change_log_add(log, &change, original.image);
	}
}

void reconcile(struct change_log *log, struct keeper *keeper, const struct finding *finding,
	       int64_t now_ns)
{
	struct change cgroup = {
		.at_ns = now_ns, .kind = CHANGE_CGROUP, .pid = finding->pid, .text = finding->cgroup
	};
	const struct process *process;

	if (finding->kind == FOUND_PROCESS)
		reconcile_process(log, keeper, finding, now_ns);
	for (unsigned i = 0;
	     finding->kind == FOUND_MOVED && finding->maps && i < finding->maps->len; i++)
		add_moved_text(log, keeper, finding,
			       &g_array_index(finding->maps, struct maps_entry, i), now_ns);
	process = state_process(log->head, finding->pid);
	if (process && cgroup.text && g_strcmp0(process->cgroup, cgroup.text) != 0)
		change_log_add(log, &cgroup, NULL);
}
