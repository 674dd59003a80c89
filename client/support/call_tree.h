/* Calls merged by the path that led to them, so that a loop is one node with a count. A tree has
 * two tallies, to set one walk beside another.
 */
#pragma once

#include "client/support/walk.h"

#define N_TALLIES 2

struct tree_totals {
	uint64_t calls, instructions, self_instructions;
	int64_t ns, self_ns, on_cpu_ns, self_on_cpu_ns, max_ns;
	uint64_t entries; /* the calls whose entry the walk saw */
};

struct tree_node {
	struct tree_node *parent, *first_child, *last_child,
		*next; /* children in order of first call */
	unsigned level;
	uint32_t function_id; /* 0 for a gap */
	const char *detail;   /* a gap's reason, or an exception's detail */
	unsigned era;	      /* of a root: how many gaps have emptied the stack before it */
	uint32_t flags;	      /* those that all its calls have */
	int64_t first_call_id, start_ns;
	struct tree_totals tallies[N_TALLIES];
	struct gap *gap; /* the first of those that it counts */
};

struct call_tree {
	struct tree_node root;
	GHashTable *nodes;
	unsigned era;
	bool merges_eras;   /* the roots are calls of one function, wherever they were made */
	bool omits_context; /* callers that the filter does not take get nodes, and no tallies */

	/* Settings for the next call_tree_add(). */
	unsigned tally, max_levels;
	int64_t min_duration_ns;
};

struct call_tree *call_tree_new(void);
void call_tree_free(struct call_tree *tree);
DEFINE_AUTO(call_tree)

/* Runs @walk, which needs no visitor. */
void call_tree_add(struct call_tree *tree, struct walk walk);

/* The node after @node, parents before their children; NULL at the end. Start at the root. */
const struct tree_node *node_next(const struct tree_node *node, bool enter_children);
/* For a call or a gap. */
char *node_describe(struct session *session, const struct tree_node *node);
void node_to_json(json_object *object, struct session *session, const struct tree_node *node);
