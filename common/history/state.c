#include "common/history/state.h"

#define KEY(id) GINT_TO_POINTER(id)

static const struct version unknown_space = { .at_ns = TIME_MIN,
					      .sure_ns = TIME_MIN,
					      .end = UINT64_MAX };

static void version_clear(void *data)
{
	struct version *version = data;

	g_clear_pointer(&version->maps, space_free);
	g_clear_pointer(&version->code, space_free);
	g_clear_pointer(&version->data, space_free);
}

static void process_clear(struct process *process)
{
	version_clear(&process->now);
	g_clear_pointer(&process->past, g_array_unref);
	g_clear_pointer(&process->execs, g_array_unref);
	g_clear_pointer(&process->cgroup, g_ref_string_release);
}

size_t process_versions(const struct process *process)
{
	return process->past ? process->past->len + 1 : 1;
}

const struct version *process_version(const struct process *process, size_t index)
{
	if (index + 1 == process_versions(process))
		return &process->now;
	return &g_array_index(process->past, struct version, index);
}

struct state *state_new(bool remembers)
{
	struct state *state = g_new0(struct state, 1);

	state->remembers = remembers;
	state->lives = g_hash_table_new(NULL, NULL);
	state->processes = g_hash_table_new(NULL, NULL);
	state->kernel = (struct process){ .pid = HISTORY_KERNEL,
					  .exit_ns = TIME_MAX,
					  .now = unknown_space };
	state->last_loss = (struct loss){ TIME_MIN, TIME_MIN };
	return state;
}

struct life *state_life(const struct state *state, int tid)
{
	return g_hash_table_lookup(state->lives, KEY(tid));
}

struct process *state_process(const struct state *state, int pid)
{
	return g_hash_table_lookup(state->processes, KEY(pid));
}

static void end_life(struct state *state, struct life *life, int64_t at_ns)
{
	if (!life || life->thread.exit_ns != TIME_MAX)
		return;
	life->process->thinned_ns = life->thread.exit_ns = MIN(at_ns, TIME_MAX - 1);
	g_queue_unlink(&life->process->running, &life->link);
	g_queue_push_tail_link(&state->ended, &life->link);
	if (!life->process->running.length)
		life->process->exit_ns = life->thread.exit_ns;
}

static void end_process(struct state *state, struct process *process, int64_t at_ns)
{
	while (process && process->running.head)
		end_life(state, process->running.head->data, at_ns);
}

static void drop_life(struct state *state, struct life *life)
{
	struct process *process = life->process;

	if (state_life(state, life->thread.tid) == life)
		g_hash_table_remove(state->lives, KEY(life->thread.tid));
	g_free((char *)life->thread.comm);
	g_free(life);
	if (--process->lives)
		return;
	if (state_process(state, process->pid) == process)
		g_hash_table_remove(state->processes, KEY(process->pid));
	process_clear(process);
	g_free(process);
}

void state_forget(struct state *state, int64_t before_ns)
{
	while (state->ended.head &&
	       ((struct life *)state->ended.head->data)->thread.exit_ns < before_ns)
		drop_life(state, g_queue_pop_head_link(&state->ended)->data);
}

void state_free(struct state *state)
{
	GHashTableIter each;
	void *life;

	if (!state)
		return;
	g_hash_table_iter_init(&each, state->lives);
	while (g_hash_table_iter_next(&each, NULL, &life))
		end_life(state, life, 0);
	state_forget(state, TIME_MAX);
	process_clear(&state->kernel);
	g_hash_table_unref(state->lives);
	g_hash_table_unref(state->processes);
	g_free(state);
}

/* The caller gives it a life at once. */
static struct process *add_process(struct state *state, int pid, int64_t at_ns)
{
	struct process *process = g_new0(struct process, 1);

	end_process(state, state_process(state, pid), at_ns);
	process->pid = pid;
	process->began_ns = TIME_MIN;
	process->now = unknown_space;
	g_hash_table_insert(state->processes, KEY(pid), process);
	return process;
}

static struct life *add_life(struct state *state, struct process *process, int tid, int64_t at_ns)
{
	struct life *life = g_new(struct life, 1);

	end_life(state, state_life(state, tid), at_ns);
	*life = (struct life){ .thread = { .tid = tid, .pid = process->pid, .exit_ns = TIME_MAX },
			       .process = process,
			       .born_ns = at_ns,
			       .link.data = life };
	process->lives++;
	process->exit_ns = TIME_MAX;
	g_queue_push_tail_link(&process->running, &life->link);
	g_hash_table_insert(state->lives, KEY(tid), life);
	return life;
}

static void rename_life(struct life *life, const char *comm)
{
	char *old = (char *)life->thread.comm;

	if (!comm)
		return;
	life->thread.comm = g_strdup(comm);
	g_free(old);
}

/* The running thread that @change names. One whose birth was not seen may have run at any time. */
static struct life *need_life(struct state *state, const struct change *change)
{
	struct life *earlier = state_life(state, change->tid), *life;
	struct process *process;

	if (earlier && earlier->thread.exit_ns == TIME_MAX && earlier->thread.pid == change->pid)
		return earlier;
	process =
		state_process(state, change->pid) ?: add_process(state, change->pid, change->at_ns);
	life = add_life(state, process, change->tid, change->at_ns);
	if (!earlier)
		life->born_ns = TIME_MIN;
	return life;
}

static struct process *need_process(struct state *state, const struct change *change)
{
	struct change leader = { .at_ns = change->at_ns, .pid = change->pid, .tid = change->pid };

	if (change->pid == HISTORY_KERNEL)
		return &state->kernel;
	return state_process(state, change->pid) ?: need_life(state, &leader)->process;
}

/* The version of @at_ns, whose range [@start, @end) the caller is about to change. */
static struct version *revise(const struct state *state, struct process *process, int64_t at_ns,
			      uint64_t start, uint64_t end)
{
	struct version *now = &process->now;

	if (!state->remembers || at_ns <= now->at_ns) {
		now->start = MIN(now->start, start);
		now->end = MAX(now->end, end);
		return now;
	}
	if (!process->past) {
		process->past = g_array_new(false, false, sizeof(*now));
		g_array_set_clear_func(process->past, version_clear);
	}
	space_ref(now->maps);
	space_ref(now->code);
	space_ref(now->data);
	g_array_append_val(process->past, *now);
	now->at_ns = at_ns;
	now->start = start;
	now->end = end;
	return now;
}

static void inherit(struct process *child, const struct process *parent)
{
	child->now.sure_ns = parent->now.sure_ns;
	child->now.maps = space_ref(parent->now.maps);
	child->now.code = space_ref(parent->now.code);
	child->now.data = space_ref(parent->now.data);
	child->cgroup = parent->cgroup ? g_ref_string_acquire(parent->cgroup) : NULL;
}

static void apply_fork(struct state *state, const struct change *change)
{
	const struct life *maker = state_life(state, change->parent_tid);
	const struct life *known = state_life(state, change->tid);
	const struct process *parent = state_process(state, change->parent_pid);
	struct process *process = state_process(state, change->pid);

	/* Recorders describe the threads that already run with forks too, in no fixed order. */
	if (known && known->thread.exit_ns == TIME_MAX && known->thread.pid == change->pid &&
	    (change->at_ns <= 0 || change->tid == change->parent_tid))
		return;
	if (!process || (change->tid == change->pid && change->pid != change->parent_pid)) {
		process = add_process(state, change->pid, change->at_ns);
		process->now.at_ns = process->began_ns = change->at_ns;
		process->parent_pid = change->parent_pid;
		process->forked = true;
		if (parent)
			inherit(process, parent);
	}
	rename_life(add_life(state, process, change->tid, change->at_ns),
		    maker ? maker->thread.comm : NULL);
}

/* A thread that is not the leader takes the leader's id when it execs, and has no EXIT record. Its
 * old life ends here, but goes on pointing to the process: the trace keeps the old id for a while.
 */
static void apply_exec(struct state *state, const struct change *change)
{
	struct life *life = need_life(state, change);
	struct process *process = life->process;
	struct version *now = revise(state, process, change->at_ns, 0, UINT64_MAX);

	for (GList *link = process->running.head, *next; link; link = next) {
		next = link->next;
		if (link->data != life)
			end_life(state, link->data, change->at_ns);
	}
	version_clear(now);
	now->sure_ns = process->began_ns = change->at_ns;
	rename_life(life, change->text);
	if (!state->remembers)
		return;
	if (!process->execs)
		process->execs = g_array_new(false, false, sizeof(int64_t));
	g_array_append_vals(process->execs, &change->at_ns, 1);
}

static void apply_map(struct state *state, const struct change *change, struct image_handle *image)
{
	struct mapping mapping = { change->start, change->end, change->offset, image,
				   change->since_ns ?: change->at_ns };
	struct version *now;

	if (change->pid != HISTORY_KERNEL && change->tid > 0 && !state_life(state, change->tid))
		need_life(state, change);
	now = revise(state, need_process(state, change), change->at_ns, change->start, change->end);
	space_map(change->kind == CHANGE_MAP	? &now->maps
		  : change->kind == CHANGE_CODE ? &now->code
						: &now->data,
		  &mapping);
}

static void apply_scan(struct state *state, const struct change *change)
{
	const struct process *model =
		change->kind == CHANGE_SHARE ? state_process(state, change->parent_pid) : NULL;
	struct space *maps = model ? space_ref(model->now.maps) : NULL;
	struct version *now =
		revise(state, need_process(state, change), change->at_ns, 0, UINT64_MAX);

	space_free(now->maps);
	now->maps = maps;
	now->sure_ns = change->since_ns ?: change->at_ns;
}

static void apply_cgroup(struct state *state, const struct change *change)
{
	struct process *process = state_process(state, change->pid), *parent;

	if (!process || !change->text)
		return;
	parent = process->forked ? state_process(state, process->parent_pid) : NULL;
	if (parent && g_strcmp0(parent->cgroup, change->text) != 0)
		parent->launches = true;
	g_clear_pointer(&process->cgroup, g_ref_string_release);
	process->cgroup = g_ref_string_new_intern(change->text);
}

static void apply_name(struct state *state, const struct change *change)
{
	struct life *life = need_life(state, change);

	rename_life(life, change->text);
	if (change->since_ns)
		life->born_ns = change->since_ns;
}

void state_apply(struct state *state, const struct change *change, struct image_handle *image)
{
	switch (change->kind) {
	case CHANGE_THREAD:
	case CHANGE_COMM:
		apply_name(state, change);
		break;
	case CHANGE_FORK:
		apply_fork(state, change);
		break;
	case CHANGE_EXEC:
		apply_exec(state, change);
		break;
	case CHANGE_EXIT:
		end_life(state, state_life(state, change->tid), change->at_ns);
		break;
	case CHANGE_MAP:
	case CHANGE_CODE:
	case CHANGE_DATA:
		apply_map(state, change, image);
		break;
	case CHANGE_SCAN:
	case CHANGE_SHARE:
		apply_scan(state, change);
		break;
	case CHANGE_CGROUP:
		apply_cgroup(state, change);
		break;
	case CHANGE_LOST:
		if (change->at_ns > state->last_loss.until_ns)
			state->last_loss = (struct loss){ change->since_ns, change->at_ns };
		break;
	default:
		break;
	}
}

static void copy_process(struct state *state, const struct process *original)
{
	struct process *process = add_process(state, original->pid, TIME_MIN);

	inherit(process, original);
	process->began_ns = original->began_ns;
	for (const GList *link = original->running.head; link; link = link->next) {
		const struct life *life = link->data;

		rename_life(add_life(state, process, life->thread.tid, life->born_ns),
			    life->thread.comm);
	}
}

struct state *state_copy(const struct state *state)
{
	struct state *copy = state_new(false);
	GHashTableIter each;
	void *process;

	copy->last_loss = state->last_loss;
	inherit(&copy->kernel, &state->kernel);
	g_hash_table_iter_init(&each, state->processes);
	while (g_hash_table_iter_next(&each, NULL, &process))
		if (((struct process *)process)->running.length)
			copy_process(copy, process);
	return copy;
}

struct description {
	change_fn *take;
	void *context;
	GHashTable *owners; /* from each space to the first process that had it */
};

static bool describe(const struct description *out, struct change change,
		     struct image_handle *image, GError **error)
{
	change.at_ns = TIME_MIN;
	return out->take(out->context, &change, image, error);
}

static bool describe_space(const struct description *out, const struct process *process,
			   GError **error)
{
	const struct process *owner = g_hash_table_lookup(out->owners, process->now.maps);
	struct change change = { .kind = owner ? CHANGE_SHARE : CHANGE_SCAN,
				 .since_ns = process->now.sure_ns,
				 .pid = process->pid,
				 .parent_pid = owner ? owner->pid : 0 };

	if (!describe(out, change, NULL, error))
		return false;
	if (owner)
		return true;
	if (process->now.maps)
		g_hash_table_insert(out->owners, process->now.maps, (void *)process);
	SPACE_FOR_EACH(mapping, process->now.maps) {
		change = (struct change){ .kind = CHANGE_MAP,
					  .since_ns = mapping->since_ns,
					  .pid = process->pid,
					  .start = mapping->start,
					  .end = mapping->end,
					  .offset = mapping->offset };
		if (!describe(out, change, mapping->image, error))
			return false;
	}
	return true;
}

static bool describe_process(const struct description *out, const struct process *process,
			     GError **error)
{
	struct change cgroup = { .kind = CHANGE_CGROUP,
				 .pid = process->pid,
				 .text = process->cgroup };

	for (const GList *link = process->running.head; link; link = link->next) {
		const struct life *life = link->data;
		struct change thread = { .kind = CHANGE_THREAD,
					 .since_ns = life->born_ns,
					 .pid = process->pid,
					 .tid = life->thread.tid,
					 .text = life->thread.comm };

		if (!describe(out, thread, NULL, error))
			return false;
	}
	return (!cgroup.text || describe(out, cgroup, NULL, error)) &&
	       describe_space(out, process, error);
}

bool state_describe(const struct state *state, change_fn *take, void *context, GError **error)
{
	g_autoptr(GHashTable) owners = g_hash_table_new(NULL, NULL);
	struct description out = { take, context, owners };
	struct change loss = { .kind = CHANGE_LOST,
			       .since_ns = state->last_loss.from_ns,
			       .at_ns = state->last_loss.until_ns };
	GHashTableIter each;
	void *process;

	g_hash_table_iter_init(&each, state->processes);
	while (g_hash_table_iter_next(&each, NULL, &process))
		if (((struct process *)process)->running.length &&
		    !describe_process(&out, process, error))
			return false;
	return describe_space(&out, &state->kernel, error) &&
	       (loss.at_ns == TIME_MIN || take(context, &loss, NULL, error));
}
