#include "client/support/path.h"

#include <string.h>

#include "client/support/call_tree.h"
#include "client/support/describe.h"
#include "common/session/samples.h"

/* As in "[syscall futex]", which ends a wait's stack that lacks the kernel's frames. */
#define SYSCALL_MARKER "[syscall "

GPtrArray *path_of_words(const char *words)
{
	GPtrArray *path = g_ptr_array_new_with_free_func(g_free);

	if (words)
		g_ptr_array_add(path, g_strdup(words));
	return path;
}

static bool ends_path(const GArray *outer, uint32_t function_id)
{
	return outer && functions_hold(outer, function_id);
}

static void add_syscall(GPtrArray *path, const char *name)
{
	if (name)
		g_ptr_array_add(path, g_strconcat("[syscall] ", name, NULL));
}

GPtrArray *path_of_frame(struct session *session, uint32_t frame, const GArray *outer)
{
	GPtrArray *path = path_of_words(NULL);
	const char *syscall = NULL, *in_kernel = NULL;

	for (; frame && sample_frame(session, frame)->kernel;
	     frame = sample_frame(session, frame)->parent) {
		const char *name =
			session_function(session, sample_frame(session, frame)->function_id)->name;

		in_kernel = name[0] == '[' ? name : in_kernel ?: "[kernel]";
		syscall = syscall ?: syscall_of_function(name);
	}
	add_syscall(path, syscall);
	if (in_kernel && !syscall && g_str_has_prefix(in_kernel, SYSCALL_MARKER))
		g_ptr_array_add(
			path, g_strdup_printf("[syscall] %.*s",
					      (int)strcspn(in_kernel + strlen(SYSCALL_MARKER), "]"),
					      in_kernel + strlen(SYSCALL_MARKER)));
	else if (in_kernel && !syscall)
		g_ptr_array_add(path, g_strdup(in_kernel));
	for (; frame && !ends_path(outer, sample_frame(session, frame)->function_id);
	     frame = sample_frame(session, frame)->parent)
		g_ptr_array_add(path,
				g_strdup(session_function(session,
							  sample_frame(session, frame)->function_id)
						 ->label));
	return path;
}

GPtrArray *path_of_recorded(struct session *session, const struct recorded_stack *stack,
			    const GArray *outer)
{
	GPtrArray *path = path_of_words(NULL);

	add_syscall(path, stack->syscall);
	for (unsigned i = 0; i < stack->frames->len; i++) {
		const struct recorded_frame *frame = recorded_frame_at(stack, i);

		if (ends_path(outer, frame->function_id))
			break;
		if (!frame->inlined)
			g_ptr_array_add(
				path,
				g_strdup(session_function(session, frame->function_id)->label));
	}
	return path;
}

static int64_t time_in(const struct tree_node *node, bool running)
{
	return node->gap ? 0 : running ? node->tallies[0].on_cpu_ns : node->tallies[0].ns;
}

/* NULL if no callee has more than half of @whole_ns. */
static const struct tree_node *callee_with_most(const struct tree_node *caller, int64_t whole_ns,
						bool running)
{
	const struct tree_node *node = caller->first_child;

	while (node && 2 * time_in(node, running) <= whole_ns)
		node = node->next;
	return node;
}

GPtrArray *path_in_trace(struct session *session, const struct session_thread *thread,
			 int64_t from_ns, int64_t until_ns, bool running, const GArray *outer)
{
	const struct filter window = { .since_ns = from_ns,
				       .until_ns = until_ns,
				       .source = SOURCE_TRACE };
	AUTO(call_tree) struct call_tree *tree = call_tree_new();
	const struct tree_node *node = &tree->root, *callee;
	int64_t whole_ns = running ? 0 : time_between(from_ns, until_ns);
	GPtrArray *path;

	tree->merges_eras = true;
	call_tree_add(tree, (struct walk){ session, thread, &window, .fold_kernel = true });
	for (callee = node->first_child; running && callee; callee = callee->next)
		whole_ns += time_in(callee, running);
	while ((callee = callee_with_most(node, whole_ns, running)))
		node = callee;
	if (node == &tree->root)
		return NULL;
	path = path_of_words(NULL);
	for (; node != &tree->root && !ends_path(outer, node->function_id); node = node->parent)
		g_ptr_array_add(path, call_describe(session, node->function_id, node->detail, 0));
	/* Trace from before a gap may not know its callers. */
	if (outer && node == &tree->root)
		g_ptr_array_add(path, g_strdup("..."));
	return path;
}

char *path_describe(const GPtrArray *path, unsigned max_names, unsigned outer_names)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new();

	for (unsigned i = 0; i < path->len; i++)
		if (!i || strcmp(path->pdata[i], path->pdata[i - 1]) != 0)
			g_ptr_array_add(names, path->pdata[i]);
	if (names->len > max_names) {
		g_ptr_array_remove_range(names, max_names - outer_names, names->len - max_names);
		g_ptr_array_insert(names, (int)(max_names - outer_names), (char *)"...");
	}
	g_ptr_array_add(names, NULL);
	return path->len ? g_strjoinv(" < ", (char **)names->pdata) : g_strdup("its own code");
}

void path_to_json(json_object *object, const GPtrArray *path)
{
	json_object *names;

	json_set_text(object, "function", path && path->len ? path->pdata[0] : NULL);
	names = json_set_array(object, "stack");
	for (unsigned i = 0; path && i < path->len; i++)
		json_object_array_add(names, json_text(path->pdata[i]));
}
