#include "daemon/capture/stacks/stack_copy.h"

#include <stdatomic.h>
#include <string.h>

static atomic_size_t held;

const char *look_obstacle(const struct thread_look *look)
{
	if (look->facts.flags & LOOK_KERNEL_THREAD)
		return "it runs only in the kernel";
	if (look->facts.flags & LOOK_ENDING)
		return MISSING_ENDED;
	return look_is_32_bit(look) ? MISSING_32_BIT : NULL;
}

static void clear_part(void *part)
{
	g_byte_array_unref(((struct stack_part *)part)->bytes);
}

struct stack_copy *stack_copy_new_missing(const struct thread_look *look, const char *why)
{
	struct stack_copy *copy = g_atomic_rc_box_new(struct stack_copy);

	*copy = (struct stack_copy){ *look, why,
				     .parts =
					     g_array_new(false, false, sizeof(struct stack_part)) };
	g_array_set_clear_func(copy->parts, clear_part);
	held += sizeof(*copy);
	return copy;
}

struct stack_copy *stack_copy_new(const struct thread_look *look)
{
	return stack_copy_new_missing(look, look_obstacle(look));
}

struct stack_copy *stack_copy_ref(struct stack_copy *copy)
{
	return copy ? g_atomic_rc_box_acquire(copy) : NULL;
}

static void clear_copy(void *data)
{
	struct stack_copy *copy = data;

	held -= sizeof(*copy) + copy->size;
	g_array_unref(copy->parts);
}

void stack_copy_free(struct stack_copy *copy)
{
	if (copy)
		g_atomic_rc_box_release_full(copy, clear_copy);
}

size_t stack_copies_room(void)
{
	const size_t now_held = held;

	return STACKS_MAX_MEMORY - MIN(now_held, STACKS_MAX_MEMORY);
}

static size_t size_below(uint64_t top, uint64_t address, size_t size)
{
	return top > address ? MIN(size, top - address) : size;
}

/* The part that holds @address, or ends there. */
static struct stack_part *part_at(const struct stack_copy *copy, uint64_t address)
{
	for (unsigned i = copy->parts->len; i-- > 0;) {
		struct stack_part *part = &g_array_index(copy->parts, struct stack_part, i);

		if (address - part->address <= part->bytes->len)
			return part;
	}
	return NULL;
}

static void append(struct stack_copy *copy, uint64_t address, const uint8_t *bytes, size_t size)
{
	struct look_facts *facts = &copy->look.facts;
	struct stack_part *part = part_at(copy, address);
	const size_t known = part ? part->address + part->bytes->len - address : 0;
	const size_t room = part || copy->parts->len < STACK_MAX_PARTS
				    ? MIN(stack_copies_room(), STACK_MAX_SIZE - copy->size)
				    : 0;

	size = size_below(facts->stack_top, address,
			  size_below(facts->handler_stack_top, address, size));
	if (copy->missing || size <= known)
		return;
	if (size - known > room)
		facts->flags |= LOOK_CUT;
	size = MIN(size - known, room);
	if (!size)
		return;
	if (!part) {
		g_array_append_vals(copy->parts,
				    &(struct stack_part){ address, g_byte_array_new() }, 1);
		part = &g_array_index(copy->parts, struct stack_part, copy->parts->len - 1);
	}
	g_byte_array_append(part->bytes, bytes + known, (unsigned)size);
	copy->size += size;
	held += size;
}

/* What came first stays, since it is from the moment of the look. */
void stack_copy_add(struct stack_copy *copy, uint64_t address, const void *bytes, size_t size)
{
	const uint64_t before =
		copy->parts->len
			? g_array_index(copy->parts, struct stack_part, 0).address - address
			: 0;
	const size_t skipped = before < size ? before : 0;

	append(copy, address + skipped, (const uint8_t *)bytes + skipped, size - skipped);
}

size_t stack_copy_read(const struct stack_copy *copy, uint64_t address, void *to, size_t size)
{
	const struct stack_part *part = part_at(copy, address);

	if (!part || !size)
		return 0;
	size = MIN(size, part->address + part->bytes->len - address);
	memcpy(to, part->bytes->data + (address - part->address), size);
	return size;
}

static void release(void *copy)
{
	stack_copy_free(copy);
}

GHashTable *stack_table_new(void)
{
	return g_hash_table_new_full(NULL, NULL, NULL, release);
}

struct stack_copy *stack_table_find(GHashTable *table, int tid)
{
	return g_hash_table_lookup(table, GINT_TO_POINTER(tid));
}

void stack_table_put(GHashTable *table, struct stack_copy *copy)
{
	g_hash_table_insert(table, GINT_TO_POINTER(copy->look.facts.tid), copy);
}
