/* "THREAD;OUTER;INNER WEIGHT". Readers add up lines that repeat, so the stacks are merged only as
 * far as a fixed amount of memory allows.
 */
#include "client/export/export.h"
#include "client/support/walk.h"

#define MAX_FRAMES 512
#define MAX_PATHS 262144

/* A stack. Those that have been printed are forgotten, unless the thread is still in them. */
struct folded_stack {
	const struct folded_stack *parent;
	const char *name; /* interned */
	unsigned level;
	uint64_t weight;
	bool is_open;
};

struct folder {
	struct export_job *job;
	struct folded_stack root;
	GHashTable *paths;
	GHashTable *names;  /* as in the session -> as printed */
	GPtrArray *pending; /* the paths that have weight, in the order in which they got it */
	uint64_t gaps;
	bool cut_short;
};

static unsigned hash_path(const void *key)
{
	const struct folded_stack *path = key;

	return g_direct_hash(path->parent) * 31 + g_direct_hash(path->name);
}

static gboolean same_path(const void *a, const void *b)
{
	const struct folded_stack *x = a, *y = b;

	return x->parent == y->parent && x->name == y->name;
}

static const char *printed_name(struct folder *folder, const char *name)
{
	char *printed = g_hash_table_lookup(folder->names, name);

	if (!printed) {
		g_autofree char *safe = text_escape(name);
		g_autoptr(GString) text = g_string_new(safe);

		g_string_replace(text, ";", "\\x3b", 0);
		printed = g_strdup(text->str);
		g_hash_table_insert(folder->names, (char *)name, printed);
	}
	return printed;
}

static void print_path(struct folder *folder, const struct folded_stack *path)
{
	FILE *out = folder->job->output->stream;

	if (path->parent) {
		print_path(folder, path->parent);
		fputc(';', out);
	}
	fputs(printed_name(folder, path->name), out);
}

static gboolean is_closed(void *path, UNUSED void *value, UNUSED void *context)
{
	return !((struct folded_stack *)path)->is_open;
}

static void flush(struct folder *folder)
{
	for (unsigned i = 0; i < folder->pending->len; i++) {
		struct folded_stack *path = folder->pending->pdata[i];

		print_path(folder, path);
		fprintf(folder->job->output->stream, " %" PRIu64 "\n", path->weight);
		folder->job->items++;
		path->weight = 0;
	}
	g_ptr_array_set_size(folder->pending, 0);
	g_hash_table_foreach_remove(folder->paths, is_closed, NULL);
}

static struct folded_stack *find_path(struct folder *folder, const struct walk_frame *caller,
				      const char *name)
{
	struct folded_stack *parent = caller ? caller->data : &folder->root, *path;
	struct folded_stack key = { parent, name, parent->level + 1, 0, false };

	if (parent->level > MAX_FRAMES)
		return parent;
	if (parent->level == MAX_FRAMES) {
		key.name = "[deeper]";
		folder->cut_short = true;
	}
	if (g_hash_table_size(folder->paths) >= MAX_PATHS)
		flush(folder);
	if (!(path = g_hash_table_lookup(folder->paths, &key)))
		g_hash_table_add(folder->paths, path = g_memdup2(&key, sizeof(key)));
	return path;
}

static void add_weight(struct folder *folder, struct folded_stack *path, uint64_t weight)
{
	if (weight && !path->weight)
		g_ptr_array_add(folder->pending, path);
	path->weight += weight;
}

static void enter(void *context, struct walk_frame *frame, const struct walk_frame *parent)
{
	struct folder *folder = context;
	struct folded_stack *path =
		find_path(folder, parent,
			  session_function(folder->job->session, frame->call.function_id)->label);

	frame->data = path;
	path->is_open = true;
}

static void leave(void *context, const struct walk_frame *frame)
{
	struct folder *folder = context;
	struct folded_stack *path = frame->data;

	path->is_open = frame->level >= path->level;
	if (!frame->is_context)
		add_weight(folder, path,
			   folder->job->by_time ? (uint64_t)frame->self_ns
						: frame->self_instructions);
}

static void count_gap(void *folder, UNUSED const struct gap *gap,
		      UNUSED const struct walk_frame *parent)
{
	((struct folder *)folder)->gaps++;
}

bool export_folded(struct export_job *job, GError **error)
{
	static const struct walk_visitor visitor = { enter, leave, count_gap };
	g_autoptr(GHashTable) paths = g_hash_table_new_full(hash_path, same_path, g_free, NULL);
	g_autoptr(GHashTable) names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GPtrArray) pending = g_ptr_array_new();
	struct folder folder = { .job = job, .paths = paths, .names = names, .pending = pending };

	if (job->by_time && !job->session->has_times)
		return fail(error, "the trace has no times to weigh by");
	for (unsigned i = 0; i < job->threads->len; i++) {
		const struct session_thread *thread = job->threads->pdata[i];

		folder.root.name = thread->comm ?: "[unknown]";
		walk_run(&(struct walk){ job->session, thread, job->filter, .visitor = &visitor,
					 .context = &folder });
		flush(&folder);
	}
	if (folder.cut_short)
		log_warning("what lies below %d frames is counted as [deeper]", MAX_FRAMES);
	if (job->filter->source == SOURCE_SAMPLES)
		log_warning("%s, so the weights are %s",
			    job->session->best_source == SOURCE_SAMPLES ? "the session is sampled"
									: "this is from samples",
			    job->by_time ? "estimates" : "numbers of samples");
	else if (job->session->sample_hz && !job->filter->asked_source)
		log_warning(
			"this is from trace alone; `--source samples` gives the samples, which reach further back");
	warn_gap_count(folder.gaps);
	return true;
}
