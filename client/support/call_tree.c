#include "client/support/call_tree.h"

#include <limits.h>

#include "client/support/describe.h"

static unsigned hash_node(const void *key)
{
	const struct tree_node *node = key;

	return g_direct_hash(node->parent) * 31 + node->function_id * 2654435761U +
	       g_direct_hash(node->detail) + node->era;
}

static gboolean same_node(const void *a, const void *b)
{
	const struct tree_node *x = a, *y = b;

	return x->parent == y->parent && x->function_id == y->function_id &&
	       x->detail == y->detail && x->era == y->era;
}

static void node_free(void *node)
{
	g_free(((struct tree_node *)node)->gap);
	g_free(node);
}

struct call_tree *call_tree_new(void)
{
	struct call_tree *tree = g_new0(struct call_tree, 1);

	tree->nodes = g_hash_table_new_full(hash_node, same_node, node_free, NULL);
	tree->max_levels = UINT_MAX;
	return tree;
}

void call_tree_free(struct call_tree *tree)
{
	if (!tree)
		return;
	g_hash_table_unref(tree->nodes);
	g_free(tree);
}

/* NULL if the caller is left out, or is at the last level. */
static struct tree_node *find_child(struct call_tree *tree, const struct walk_frame *caller,
				    uint32_t function_id, const char *detail)
{
	struct tree_node *parent = caller ? caller->data : &tree->root, *node;
	struct tree_node key;

	if (!parent || (caller && parent->level + 1 >= tree->max_levels))
		return NULL;
	key.parent = parent;
	key.function_id = function_id;
	key.detail = detail;
	key.era = caller ? 0 : tree->era;
	if ((node = g_hash_table_lookup(tree->nodes, &key)))
		return node;
	node = g_new(struct tree_node, 1);
	*node = (struct tree_node){ .parent = parent,
				    .level = caller ? parent->level + 1 : 0,
				    .function_id = function_id,
				    .detail = detail,
				    .era = key.era,
				    .flags = UINT32_MAX };
	*(parent->last_child ? &parent->last_child->next : &parent->first_child) = node;
	parent->last_child = node;
	g_hash_table_add(tree->nodes, node);
	return node;
}

static void enter(void *context, struct walk_frame *frame, const struct walk_frame *parent)
{
	struct call_tree *tree = context;
	struct tree_node *node;

	if (frame->call.duration_ns < tree->min_duration_ns)
		return;
	frame->data = node = find_child(tree, parent, frame->call.function_id, frame->detail);
	if (node && !node->first_call_id) {
		node->first_call_id = frame->id;
		node->start_ns = frame->call.start_ns;
	}
}

static void leave(void *context, const struct walk_frame *frame)
{
	const struct call_tree *tree = context;
	struct tree_node *node = frame->data;
	struct tree_totals *tally;

	if (!node || (frame->is_context && tree->omits_context))
		return;
	node->flags &= frame->call.flags;
	tally = &node->tallies[tree->tally];
	tally->calls++;
	tally->entries += call_was_entered(&frame->call) && !frame->began_earlier;
	tally->instructions += frame->call.instructions;
	tally->self_instructions += frame->self_instructions;
	tally->ns += frame->call.duration_ns;
	tally->self_ns += frame->self_ns;
	tally->on_cpu_ns += frame->call.on_cpu_ns;
	tally->self_on_cpu_ns += frame->self_on_cpu_ns;
	tally->max_ns = MAX(tally->max_ns, frame->call.duration_ns);
}

static void add_gap(void *context, const struct gap *gap, const struct walk_frame *parent)
{
	struct call_tree *tree = context;
	const struct tree_node *last = tree->root.last_child;
	struct tree_node *node;

	/* What follows a gap at the top is not known to be the calls that came before it. */
	if (!parent && last && last->function_id && !tree->merges_eras)
		tree->era++;
	node = find_child(tree, parent, 0, gap->reason);
	if (!node)
		return;
	if (!node->gap) {
		node->gap = g_memdup2(gap, sizeof(*gap));
		node->start_ns = gap->from_ns;
	}
	node->gap->has_address &= node->gap->address == gap->address;
	node->gap->image = node->gap->image == gap->image ? gap->image : NULL;
	node->tallies[tree->tally].calls++;
	if (gap->from_ns != NO_TIME && gap->until_ns != NO_TIME)
		node->tallies[tree->tally].ns += gap->until_ns - gap->from_ns;
}

void call_tree_add(struct call_tree *tree, struct walk walk)
{
	static const struct walk_visitor visitor = { enter, leave, add_gap };

	walk.visitor = &visitor;
	walk.context = tree;
	tree->merges_eras = walk.filter && walk.filter->functions;
	walk_run(&walk);
}

const struct tree_node *node_next(const struct tree_node *node, bool enter_children)
{
	if (enter_children && node->first_child)
		return node->first_child;
	while (node && !node->next)
		node = node->parent;
	return node ? node->next : NULL;
}

char *node_describe(struct session *session, const struct tree_node *node)
{
	return node->gap ? gap_describe(node->gap)
			 : call_describe(session, node->function_id, node->detail, node->flags);
}

void node_to_json(json_object *object, struct session *session, const struct tree_node *node)
{
	if (node->gap) {
		gap_to_json(object, node->gap);
	} else {
		json_set_text(object, "type", "call");
		function_to_json(object, session, node->function_id, node->detail);
		flags_to_json(object, node->flags);
		json_set_int(object, "first_call_id", node->first_call_id);
	}
	json_set_int(object, "level", node->level);
}
