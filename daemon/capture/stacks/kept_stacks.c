#include "daemon/capture/stacks/kept_stacks.h"

#include <sys/epoll.h>

#include "daemon/capture/stacks/kernel_programs.h"

#define MAX_KEPT_SIZE (STACKS_MAX_MEMORY / 4)
/* A handled fault may turn out to matter half a minute later. */
#define KEEPING_NS (35 * NS_PER_S)
#define REQUEST_KEEPING_NS (2 * NS_PER_S)
#define SWEEP_INTERVAL_NS NS_PER_S

struct kept_stack {
	struct stack_copy *copy;
	int64_t until_ns;
};

static struct {
	GMutex lock;
	struct ring_buffer *ring;
	struct watch watch;
	struct timer sweep;
	GHashTable *pieces; /* by tid: arrays of GBytes, which wait for their look */
	GQueue stacks;	    /* of struct kept_stack, oldest first */
	size_t size;
} kept;

static size_t size_of(const struct stack_copy *copy)
{
	return sizeof(*copy) + copy->size;
}

static void forget(GList *link)
{
	struct kept_stack *stack = link->data;

	kept.size -= size_of(stack->copy);
	stack_copy_free(stack->copy);
	g_free(stack);
	g_queue_delete_link(&kept.stacks, link);
}

static const struct stack_piece *first_of(const GPtrArray *pieces)
{
	return g_bytes_get_data(pieces->pdata[0], NULL);
}

/* Pieces whose look found no room are replaced by the thread's next, or swept away. */
static void take_piece(const struct stack_piece *piece, size_t size)
{
	GPtrArray *pieces = g_hash_table_lookup(kept.pieces, GINT_TO_POINTER(piece->tid));

	if (!pieces || first_of(pieces)->at_ns != piece->at_ns) {
		pieces = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
		g_hash_table_insert(kept.pieces, GINT_TO_POINTER(piece->tid), pieces);
	}
	g_ptr_array_add(pieces, g_bytes_new(piece, size));
}

static void take_look(const struct thread_look *look)
{
	const GPtrArray *pieces =
		g_hash_table_lookup(kept.pieces, GINT_TO_POINTER(look->facts.tid));
	const struct kept_stack stack = {
		stack_copy_new(look),
		now_ns() +
			(look->facts.occasion == LOOK_AT_REQUEST ? REQUEST_KEEPING_NS : KEEPING_NS),
	};

	for (unsigned i = 0; pieces && i < pieces->len; i++) {
		size_t size;
		const struct stack_piece *piece = g_bytes_get_data(pieces->pdata[i], &size);

		if (piece->at_ns == look->facts.at_ns)
			stack_copy_add(stack.copy, piece->address, piece + 1,
				       size - sizeof(*piece));
	}
	g_hash_table_remove(kept.pieces, GINT_TO_POINTER(look->facts.tid));
	if (g_queue_is_empty(&kept.stacks))
		timer_set(&kept.sweep, now_ns() + SWEEP_INTERVAL_NS);
	g_queue_push_tail(&kept.stacks, g_memdup2(&stack, sizeof(stack)));
	kept.size += size_of(stack.copy);
	while (kept.size > MAX_KEPT_SIZE)
		forget(kept.stacks.head);
}

static int take_record(UNUSED void *context, void *record, size_t size)
{
	if (*(const uint32_t *)record == RECORD_PIECE)
		take_piece(record, size);
	else
		take_look(&((const struct look_record *)record)->look);
	return 0;
}

static void read_ring(UNUSED void *context, UNUSED uint32_t events)
{
	HOLD(&kept.lock);

	ring_buffer__consume(kept.ring);
}

static gboolean is_abandoned(UNUSED void *tid, void *pieces, UNUSED void *context)
{
	return now_ns() - first_of(pieces)->at_ns > KEEPING_NS;
}

static void sweep(UNUSED void *context)
{
	const int64_t now = now_ns();
	HOLD(&kept.lock);

	for (GList *link = kept.stacks.head, *next; link; link = next) {
		next = link->next;
		if (((struct kept_stack *)link->data)->until_ns <= now)
			forget(link);
	}
	g_hash_table_foreach_remove(kept.pieces, is_abandoned, NULL);
	if (!g_queue_is_empty(&kept.stacks) || g_hash_table_size(kept.pieces))
		timer_set(&kept.sweep, now + SWEEP_INTERVAL_NS);
}

static void start_watching(void *thread)
{
	watch_start(&kept.watch, thread);
	watch_start(&kept.sweep.watch, thread);
}

bool kept_stacks_start(struct thread *thread, GError **error)
{
	HOLD(&kept.lock);

	if (kept.ring)
		return true;
	if (!kept.sweep.expired && !timer_open(&kept.sweep, sweep, NULL, error))
		return false;
	kept.watch = (struct watch){ .fd = kernel_map_fd("stacks"),
				     .events = EPOLLIN,
				     .ready = read_ring };
	kept.ring = ring_buffer__new(kept.watch.fd, take_record, NULL, NULL);
	if (!kept.ring)
		return fail_errno(error, "cannot map the ring of stacks");
	kept.pieces = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
	thread_call(thread, start_watching, thread);
	return true;
}

void kept_stacks_clear(void)
{
	kept.watch.thread = kept.sweep.watch.thread = NULL;
	timer_close(&kept.sweep);
	g_clear_pointer(&kept.ring, ring_buffer__free);
	g_clear_pointer(&kept.pieces, g_hash_table_unref);
	while (kept.stacks.head)
		forget(kept.stacks.head);
}

static const struct look_facts *facts_at(const GList *link)
{
	return &((const struct kept_stack *)link->data)->copy->look.facts;
}

GPtrArray *kept_stacks_find(int id, int64_t from_ns)
{
	GPtrArray *found = g_ptr_array_new_with_free_func((GDestroyNotify)stack_copy_free);
	int pid = id;
	HOLD(&kept.lock);

	if (kept.ring)
		ring_buffer__consume(kept.ring);
	for (const GList *link = kept.stacks.head; link; link = link->next)
		if (facts_at(link)->tid == id && facts_at(link)->at_ns >= from_ns)
			pid = facts_at(link)->pid;
	for (const GList *link = kept.stacks.head; link; link = link->next)
		if (facts_at(link)->pid == pid && facts_at(link)->at_ns >= from_ns)
			g_ptr_array_add(found,
					stack_copy_ref(((struct kept_stack *)link->data)->copy));
	return found;
}
