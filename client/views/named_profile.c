#include "client/views/named_profile.h"

#include <string.h>

#include "client/support/walk.h"

/* What a compiler adds to a function's name, and an offset that stands for a name, differ between
 * builds.
 */
#define CLONE_SUFFIX \
	"( \\[clone [^]]*\\]|\\.(cold|localalias)(\\.[0-9]+)?|\\.(constprop|isra|part|llvm|lto_priv|__uniq)\\.[0-9]+)+$"
#define OFFSET_SUFFIX "\\+0x[0-9a-f]+$"

struct named_walk {
	struct named_profile *profile;
	struct session *session;
	bool is_sampled, has_roots;
	GRegex *clones, *offsets;
	GHashTable *names; /* by function id */
};

void named_profile_clear(struct named_profile *profile)
{
	g_clear_pointer(&profile->functions, g_hash_table_unref);
}

static const char *stable_name(const struct named_walk *walk, uint32_t function_id)
{
	char *name = g_hash_table_lookup(walk->names, GUINT_TO_POINTER(function_id));
	g_autofree char *plain = NULL;

	if (name)
		return name;
	plain = g_regex_replace_literal(walk->clones,
					session_function(walk->session, function_id)->name, -1, 0,
					"", 0, NULL);
	name = plain ? g_regex_replace_literal(walk->offsets, plain, -1, 0, "+?", 0, NULL) : NULL;
	name = name ?: g_strdup(session_function(walk->session, function_id)->name);
	g_hash_table_insert(walk->names, GUINT_TO_POINTER(function_id), name);
	return name;
}

static struct named_totals *totals_of(const struct named_walk *walk, const struct walk_frame *frame)
{
	const char *name = stable_name(walk, frame->call.function_id);
	const char *detail =
		frame->detail ?: session_function(walk->session, frame->call.function_id)->syscall;
	g_autofree char *detailed = detail ? g_strconcat(name, " ", detail, NULL) : NULL;
	struct named_totals *totals =
		g_hash_table_lookup(walk->profile->functions, detailed ?: name);

	if (!totals) {
		totals = g_new0(struct named_totals, 1);
		g_hash_table_insert(walk->profile->functions, g_strdup(detailed ?: name), totals);
	}
	return totals;
}

static bool is_whole(const struct walk_frame *frame)
{
	return call_is_whole(&frame->call) && !frame->is_cut && !frame->began_earlier;
}

static bool counts(const struct named_walk *walk, const struct walk_frame *frame)
{
	return walk->is_sampled || walk->has_roots || is_whole(frame);
}

static void raise_longest(struct longest_call *longest, const struct call *call)
{
	longest->instructions = MAX(longest->instructions, call->instructions);
	longest->ns = MAX(longest->ns, call->duration_ns);
}

static void enter(void *context, struct walk_frame *frame, const struct walk_frame *parent)
{
	const struct named_walk *walk = context;
	const bool is_root = walk->has_roots && (!parent || parent->is_context);
	struct named_totals *totals;

	if (frame->is_context || (walk->has_roots && !is_root && !parent->data))
		return;
	if (is_root && !is_whole(frame)) {
		walk->profile->partial_roots++;
		raise_longest(&walk->profile->longest_partial_root, &frame->call);
		return;
	}
	walk->profile->roots += is_root;
	frame->data = totals = totals_of(walk, frame);
	totals->active += counts(walk, frame);
}

/* A call within another of the same name is a part of that one. */
static void leave(void *context, const struct walk_frame *frame)
{
	const struct named_walk *walk = context;
	struct named_totals *totals = frame->data;

	if (!totals)
		return;
	walk->profile->weight += frame->self_instructions;
	raise_longest(is_whole(frame) ? &totals->longest_whole : &totals->longest_part,
		      &frame->call);
	if (!counts(walk, frame))
		return;
	totals->self_instructions += frame->self_instructions;
	totals->self_ns += frame->self_ns;
	if (--totals->active)
		return;
	totals->calls++;
	totals->instructions += frame->call.instructions;
	totals->ns += frame->call.duration_ns;
}

static void count_gap(void *context, UNUSED const struct gap *gap, const struct walk_frame *parent)
{
	const struct named_walk *walk = context;

	walk->profile->gaps += !walk->has_roots || (parent && parent->data);
}

void named_profile_measure(struct named_profile *profile, const struct view *view, bool fold_kernel)
{
	static const struct walk_visitor visitor = { enter, leave, count_gap };
	g_autoptr(GRegex) clones = g_regex_new(CLONE_SUFFIX, G_REGEX_RAW, 0, NULL);
	g_autoptr(GRegex) offsets = g_regex_new(OFFSET_SUFFIX, G_REGEX_RAW, 0, NULL);
	g_autoptr(GHashTable) names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct named_walk walk = { profile,
				   view->session,
				   view_is_sampled(view),
				   view->filter->functions && !view_is_sampled(view),
				   clones,
				   offsets,
				   names };

	profile->functions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	for (unsigned i = 0; i < view->threads->len; i++)
		walk_run(&(struct walk){ view->session, view_thread(view, i), view->filter,
					 .fold_kernel = fold_kernel, .visitor = &visitor,
					 .context = &walk });
}
