/* The tree is a treap. Priorities are random, so no choice of addresses can make it deep. */
#include "common/history/space.h"

struct space {
	struct mapping mapping;
	struct space *left, *right;
	uint32_t priority;
	int references; /* atomic */
};

void image_hold(struct image_handle *image)
{
	if (image)
		g_atomic_int_inc(&image->users);
}

void image_release(struct image_handle *image)
{
	if (image)
		g_atomic_int_add(&image->users, -1);
}

/* xorshift: GLib's generator takes a lock. */
static uint32_t next_priority(void)
{
	static _Thread_local uint32_t state;

	if (!state)
		state = g_random_int() | 1;
	state ^= state << 13;
	state ^= state >> 17;
	state ^= state << 5;
	return state;
}

static struct space *node_new(const struct mapping *mapping, uint32_t priority)
{
	struct space *node = g_new(struct space, 1);

	*node = (struct space){ .mapping = *mapping, .priority = priority, .references = 1 };
	image_hold(mapping->image);
	return node;
}

struct space *space_ref(struct space *space)
{
	if (space)
		g_atomic_int_inc(&space->references);
	return space;
}

void space_free(struct space *space)
{
	if (!space || !g_atomic_int_dec_and_test(&space->references))
		return;
	space_free(space->left);
	space_free(space->right);
	image_release(space->mapping.image);
	g_free(space);
}

/* Trade a reference to @node for a node that may be changed. */
static struct space *own(struct space *node)
{
	struct space *copy;

	if (g_atomic_int_get(&node->references) == 1)
		return node;
	copy = node_new(&node->mapping, node->priority);
	copy->left = space_ref(node->left);
	copy->right = space_ref(node->right);
	space_free(node);
	return copy;
}

static struct space *join(struct space *low, struct space *high)
{
	if (!low || !high)
		return low ?: high;
	if (low->priority > high->priority) {
		low = own(low);
		low->right = join(low->right, high);
		return low;
	}
	high = own(high);
	high->left = join(low, high->left);
	return high;
}

/* Part @tree into the mappings that start below @address and the rest. A mapping that reaches
 * across is cut short, and *@ret_cut gets a node with the rest of it.
 */
static void split_nodes(struct space *tree, uint64_t address, struct space **ret_low,
			struct space **ret_high, struct space **ret_cut)
{
	if (!tree) {
		*ret_low = *ret_high = NULL;
		return;
	}
	tree = own(tree);
	if (tree->mapping.start >= address) {
		*ret_high = tree;
		split_nodes(tree->left, address, ret_low, &tree->left, ret_cut);
		return;
	}
	if (tree->mapping.end > address) {
		struct mapping rest = tree->mapping;

		rest.offset += address - rest.start;
		rest.start = tree->mapping.end = address;
		*ret_cut = node_new(&rest, next_priority());
	}
	*ret_low = tree;
	split_nodes(tree->right, address, &tree->right, ret_high, ret_cut);
}

static void split(struct space *tree, uint64_t address, struct space **ret_low,
		  struct space **ret_high)
{
	struct space *cut = NULL;

	split_nodes(tree, address, ret_low, ret_high, &cut);
	*ret_high = join(cut, *ret_high);
}

void space_map(struct space **space, const struct mapping *mapping)
{
	struct space *low, *rest, *replaced, *high, *node;

	if (mapping->start >= mapping->end)
		return;
	node = mapping->image ? node_new(mapping, next_priority()) : NULL;
	split(*space, mapping->start, &low, &rest);
	split(rest, mapping->end, &replaced, &high);
	*space = join(join(low, node), high);
	space_free(replaced);
}

const struct mapping *space_find(const struct space *space, uint64_t address, uint64_t *start,
				 uint64_t *end)
{
	while (space) {
		const struct mapping *mapping = &space->mapping;

		if (address < mapping->start) {
			*end = MIN(*end, mapping->start);
			space = space->left;
		} else if (address >= mapping->end) {
			*start = MAX(*start, mapping->end);
			space = space->right;
		} else {
			*start = MAX(*start, mapping->start);
			*end = MIN(*end, mapping->end);
			return mapping;
		}
	}
	return NULL;
}

const struct mapping *space_next(const struct space *space, uint64_t address)
{
	const struct mapping *next = NULL;

	while (space) {
		if (space->mapping.end > address) {
			next = &space->mapping;
			space = space->left;
		} else {
			space = space->right;
		}
	}
	return next;
}
