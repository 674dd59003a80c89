#include "client/views/lock_owner.h"

#include "client/support/describe.h"
#include "client/views/account_text.h"

#define MAX_OWNERS 8
#define MAX_FRAMES 24
#define MAX_NAMES 7

struct lock_link {
	uint64_t mutex_address;
	int64_t waited_from_ns, waited_until_ns;
	int tid;
	const struct session_thread *owner; /* NULL if no source saw it */
};

struct lock_chain {
	struct lock_link links[MAX_OWNERS];
	unsigned length;
	bool is_deadlock;   /* the last owner is the waiter, or an earlier owner */
	bool changed_hands; /* the last owner's stack shows that it no longer was that */
};

/* The stacks are not of one instant, so threads that take turns at a mutex can name one another. */
static bool names_another_owner(const struct lock_chain *chain, const struct recorded_stack *stack)
{
	for (unsigned i = 0; i < chain->length; i++)
		if (chain->links[i].mutex_address == stack->mutex_address &&
		    chain->links[i].tid != stack->owner_tid)
			return true;
	return false;
}

static struct lock_chain follow_owners(struct session *session, const struct session_thread *waiter)
{
	struct lock_chain chain = { 0 };

	for (const struct session_thread *thread = waiter;
	     thread && chain.length < MAX_OWNERS && !chain.is_deadlock;) {
		AUTO(recorded_stack)
		struct recorded_stack *stack = recorded_stack_read(session, thread);

		if (!stack || stack->owner_tid <= 0)
			break;
		chain.changed_hands = names_another_owner(&chain, stack);
		if (chain.changed_hands)
			break;
		thread = session_thread_by_tid(session, stack->owner_tid, stack->at_ns);
		chain.is_deadlock = thread == waiter;
		for (unsigned i = 0; i < chain.length; i++)
			chain.is_deadlock |= chain.links[i].owner == thread;
		chain.links[chain.length++] =
			(struct lock_link){ stack->mutex_address, stack->since_ns, stack->at_ns,
					    stack->owner_tid, thread };
	}
	return chain;
}

static const char *state_in_words(const struct recorded_stack *stack)
{
	if (recorded_stack_is_asleep(stack))
		return "waiting";
	return g_strcmp0(stack->state, "runnable") == 0 ? "waiting for a CPU," : "busy";
}

static void append_doing(GString *text, struct session *session, const struct lock_link *link)
{
	AUTO(recorded_stack)
	struct recorded_stack *stack = recorded_stack_read(session, link->owner);
	g_autoptr(GPtrArray) path =
		stack && stack->frames->len ? path_of_recorded(session, stack, NULL) : NULL;
	g_autofree char *where = path ? path_describe(path, MAX_NAMES, 0) : NULL;

	if (where)
		g_string_append_printf(text, " That thread is %s in %s%s", state_in_words(stack),
				       where, g_str_has_suffix(where, "...") ? "" : ".");
}

char *lock_owner_summary(struct session *session, const struct session_thread *thread)
{
	const struct lock_chain chain = follow_owners(session, thread);
	GString *text;

	if (!chain.length)
		return NULL;
	text = g_string_new("It waits");
	for (unsigned i = 0; i < chain.length; i++) {
		g_autofree char *name = tid_describe(session, chain.links[i].tid, 0);

		g_string_append_printf(text, "%s for a mutex whose owner is %s",
				       i ? ", which waits" : "", name);
	}
	g_string_append(text, chain.is_deadlock ? ": a deadlock." : ".");
	if (chain.changed_hands)
		g_string_append(text, " A mutex changed hands while the stacks were taken.");
	else if (!chain.is_deadlock)
		append_doing(text, session, &chain.links[chain.length - 1]);
	return g_string_free(text, false);
}

static void show_owner(const struct stack_question *question, const struct lock_link *link,
		       json_object *row)
{
	AUTO(shown_stack) struct shown_stack *stack = shown_stack_find(question, link->owner);
	AUTO(account)
	struct account *meanwhile = account_new(question->session, link->owner,
						link->waited_from_ns, link->waited_until_ns, NULL);
	g_autofree char *name = thread_describe(link->owner);

	if (row) {
		thread_to_json(row, link->owner);
		shown_stack_to_json(json_set_array(row, "stack"), stack);
		account_to_json(json_set_array(row, "meanwhile"), meanwhile);
		return;
	}
	if (!stack->when)
		return;
	say(STYLE_BOLD, "\nStack of %s, the owner of the mutex at 0x%" PRIx64 ", %s\n", name,
	    link->mutex_address, stack->when);
	shown_stack_print(stack, MAX_FRAMES);
	if (!meanwhile->parts->len)
		return;
	say(STYLE_DIM, "While the mutex was waited for, it was:\n");
	account_print(meanwhile);
}

void show_lock_owners(const struct stack_question *question, const struct session_thread *waiter,
		      GPtrArray *shown, json_object *json)
{
	const struct lock_chain chain = follow_owners(question->session, waiter);
	json_object *rows = json ? json_set_array(json, "mutex_owners") : NULL;

	if (json)
		json_set_bool(json, "deadlock", chain.is_deadlock);
	for (unsigned i = 0; i < chain.length; i++) {
		const struct lock_link *link = &chain.links[i];
		json_object *row = rows ? json_append_object(rows) : NULL;

		if (row) {
			json_set_address(row, "mutex_address", link->mutex_address);
			json_set_id(row, "tid", link->tid);
		}
		if (!link->owner || (!row && g_ptr_array_find(shown, link->owner, NULL)))
			continue;
		g_ptr_array_add(shown, (void *)link->owner);
		show_owner(question, link, row);
	}
}
