/* The instructions that threads ran, with the gaps between them. */
#include <stdlib.h>

#include "common/cli/terminal.h"
#include "common/session/filter.h"
#include "daemon/worker/replay/insn_printer.h"
#include "daemon/worker/verbs/verbs.h"

#define DEFAULT_COUNT 40
#define UNLIMITED UINT64_MAX
#define SEARCH_GROWTH 16

struct insn_listing {
	struct session *session;
	struct replay *replay;
	const struct filter *filter;
	GHashTable *functions; /* "image offset" of those that the filter names, or NULL */
	struct insn_printer *printer;
	uint64_t limit;
	bool from_start, with_kernel;

	/* Of the thread at hand. */
	uint64_t from, until; /* on its own count */
	uint64_t to_skip, left, counted;
	GArray *early_gaps; /* those met before any instruction was shown */
	bool follows_shown, skips_kernel;
	struct replay_fault fault;
	bool fault_is_due, ends_at_fault;
};

static char *function_key(int64_t image, uint64_t offset)
{
	return g_strdup_printf("%" PRId64 " %" PRIu64, image, offset);
}

static GHashTable *locate_functions(struct session *session, const GArray *ids)
{
	GHashTable *functions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (unsigned i = 0; i < ids->len; i++) {
		g_autoptr(sqlite3_stmt) row = session_query(
			session, "SELECT image_id, file_offset FROM functions WHERE id = ?", "l",
			(int64_t)g_array_index(ids, uint32_t, i));

		if (session_next(session, row))
			g_hash_table_add(functions, function_key(sql_int64(row, 0, 0),
								 (uint64_t)sql_int64(row, 1, 0)));
	}
	return functions;
}

static bool passes_filter(const struct insn_listing *listing, const struct replay_range *range)
{
	struct symbol symbol = { .entry = range->offset };
	g_autofree char *key = NULL;

	if (!filter_takes_cpu(listing->filter, range->cpu) ||
	    (listing->skips_kernel && range->kernel))
		return false;
	if (!listing->functions || !range->image)
		return !listing->functions;
	symbols_find(range->image->symbols, range->offset, &symbol);
	key = function_key(range->image->id, symbol.entry);
	return g_hash_table_contains(listing->functions, key);
}

/* How many of @range's instructions are wanted, from @ret_first on. */
static uint64_t wanted_part(const struct insn_listing *listing, const struct replay_range *range,
			    uint64_t *ret_first)
{
	uint64_t first = MAX(range->start_instruction, listing->from);
	uint64_t end = MIN(range->start_instruction + range->instructions, listing->until);

	*ret_first = first;
	return first < end && passes_filter(listing, range) ? end - first : 0;
}

static bool count_range(void *context, const struct replay_range *range)
{
	struct insn_listing *listing = context;
	uint64_t first;

	listing->counted += wanted_part(listing, range, &first);
	return true;
}

static void show_early_gaps(struct insn_listing *listing, uint64_t from)
{
	for (unsigned i = 0; i < listing->early_gaps->len; i++) {
		const struct gap *gap = &g_array_index(listing->early_gaps, struct gap, i);

		if (gap->at_instruction >= from)
			insn_print_gap(listing->printer, gap);
	}
	g_array_set_size(listing->early_gaps, 0);
}

/* If it came before the thread's instruction @next, and lies in what is shown. */
static void show_fault_before(struct insn_listing *listing, uint64_t next)
{
	const uint64_t at = listing->fault.range.start_instruction;

	if (!listing->fault_is_due || at > next)
		return;
	listing->fault_is_due = false;
	if (listing->to_skip || at < listing->from)
		return;
	show_early_gaps(listing, at);
	listing->follows_shown = true;
	insn_print_fault(listing->printer, &listing->fault);
}

/* Where the code of the fault is known, a gap at the same place came after it. */
static void show_gap(void *context, const struct gap *gap)
{
	struct insn_listing *listing = context;

	if (listing->fault.range.image) {
		show_fault_before(listing, gap->at_instruction);
		if (listing->ends_at_fault && gap->at_instruction == listing->until)
			return;
	}
	if (listing->follows_shown)
		insn_print_gap(listing->printer, gap);
	else
		g_array_append_val(listing->early_gaps, *gap);
}

static bool show_range(void *context, const struct replay_range *range)
{
	struct insn_listing *listing = context;
	uint64_t first, count = wanted_part(listing, range, &first);
	uint64_t skipped = MIN(count, listing->to_skip);

	show_fault_before(listing, range->start_instruction);
	listing->to_skip -= skipped;
	first += skipped;
	count = MIN(count - skipped, listing->left);
	if (!count)
		return true;
	show_early_gaps(listing, first);
	listing->follows_shown = true;
	listing->left -= count;
	first -= range->start_instruction;
	insn_print_range(listing->printer, range, (uint32_t)first, (uint32_t)(first + count));
	/* The last instructions are shown with the gaps that follow them. */
	return (listing->left || !listing->from_start) && !ferror(stdout);
}

/* Move `from` back from `until` in growing steps, until enough passes the filter. */
static bool find_last(struct insn_listing *listing, int64_t thread_id, GError **error)
{
	const uint64_t start = listing->from;

	for (uint64_t span = listing->limit;;
	     span = MIN(span, UINT64_MAX / SEARCH_GROWTH) * SEARCH_GROWTH) {
		listing->from = listing->until - MIN(span, listing->until - start);
		listing->counted = 0;
		if (!replay_thread(listing->replay, thread_id, listing->from, listing->until,
				   count_range, listing, error))
			return false;
		if (listing->counted >= listing->limit || listing->from == start)
			break;
	}
	listing->to_skip = listing->counted - MIN(listing->counted, listing->limit);
	return true;
}

/* Did a program's code run before the window's end? A thread of the kernel has none. */
static bool has_user_code(const struct insn_listing *listing, const struct session_thread *thread,
			  struct moment until)
{
	struct call_query query = call_query_ids(thread->first_call_id, until.next_call_id - 1);
	AUTO_CURSOR struct call_cursor cursor = call_cursor_open(listing->session, query);
	const struct call *call;

	while ((call = call_cursor_next(&cursor)))
		if (!(call->flags & (CALL_KERNEL | CALL_EXCEPTION | CALL_NO_CODE)))
			return true;
	return false;
}

static void choose_window(struct insn_listing *listing, const struct session_thread *thread)
{
	const struct session_trigger *trigger = &listing->session->trigger;
	struct moment from, until;

	filter_window(listing->filter, listing->session, thread, &from, &until);
	if (!filter_has_window(listing->filter) && listing->limit != UNLIMITED && trigger->rule &&
	    trigger->event_ns != NO_TIME && thread->from_ns != NO_TIME &&
	    thread->from_ns < trigger->event_ns)
		until = moment_at(listing->session, thread, trigger->event_ns);
	listing->ends_at_fault = listing->fault_is_due && !filter_has_window(listing->filter) &&
				 listing->limit != UNLIMITED && !listing->with_kernel;
	if (listing->ends_at_fault)
		until.instruction = listing->fault.range.start_instruction;
	listing->until = MIN(until.instruction, thread->instructions);
	listing->from = MIN(from.instruction, listing->until);
	listing->skips_kernel = !listing->with_kernel && !listing->functions &&
				has_user_code(listing, thread, until);
}

static bool list_thread(struct insn_listing *listing, const struct session_thread *thread,
			GError **error)
{
	g_autoptr(GArray) early_gaps = g_array_new(false, false, sizeof(struct gap));

	listing->fault.range.image = NULL;
	listing->fault_is_due =
		replay_find_fault(listing->replay, listing->session, thread->id, &listing->fault) &&
		passes_filter(listing, &listing->fault.range);
	choose_window(listing, thread);
	listing->to_skip = 0;
	if (listing->limit != UNLIMITED && !listing->from_start &&
	    !find_last(listing, thread->id, error))
		return false;
	listing->early_gaps = early_gaps;
	listing->left = listing->limit;
	listing->follows_shown = false;
	insn_print_thread(listing->printer, thread);
	if (!replay_with_gaps(listing->replay, listing->session, thread, listing->from,
			      listing->until,
			      (struct history_visitor){ show_range, show_gap, listing }, error))
		return false;
	show_early_gaps(listing, 0);
	if (listing->left || !listing->from_start)
		show_fault_before(listing, listing->until);
	return true;
}

static bool list_threads(const struct command *command, struct filter *filter, uint64_t limit,
			 bool with_kernel, GError **error)
{
	AUTO(session)
	struct session *session = session_open(command->store, command->argv[1], error);
	g_autoptr(GPtrArray) threads =
		session ? choose_traced_threads(session, filter, error) : NULL;
	AUTO(replay)
	struct replay *replay = threads ? replay_open(session->store, session->id, error) : NULL;
	AUTO(insn_printer)
	struct insn_printer *printer = replay ? insn_printer_new(command->json, error) : NULL;
	g_autoptr(GHashTable) functions = NULL;
	struct insn_listing listing = { session,	replay,
					filter,		.printer = printer,
					.limit = limit, .with_kernel = with_kernel };

	if (!printer)
		return false;
	terminal_begin(command);
	functions = filter->functions ? locate_functions(session, filter->functions) : NULL;
	listing.functions = functions;
	listing.from_start = filter->since_ns != TIME_MIN && filter->until_ns == TIME_MAX;
	for (unsigned i = 0; i < threads->len; i++)
		if (!list_thread(&listing, threads->pdata[i], error))
			return false;
	insn_print_end(printer);
	return store_check_present(session->store, session->id, error);
}

int verb_insns(struct command *command)
{
	AUTO(filter) struct filter *filter = filter_new();
	gint64 count = INT64_MIN;
	gboolean kernel = false;
	const GOptionEntry entries[] = {
		{ "lines", 'n', 0, G_OPTION_ARG_INT64, &count,
		  "Show this many instructions of each thread; 0 for all (default: 40)", "N" },
		{ "kernel", 0, 0, G_OPTION_ARG_NONE, &kernel, "Show the kernel's instructions too",
		  NULL },
		{ 0 },
	};
	g_autoptr(GError) error = NULL;

	filter->usable_sources = SOURCE_BIT(SOURCE_TRACE);
	command->filters = filter_options(filter);
	command->details =
		"Shows the last instructions before the trigger, or before --until. With only --since it shows the\nfirst ones from then on, and with both all between them.";
	if (!command_parse(command, entries, 1, 1))
		return EXIT_USAGE;
	if (count == INT64_MIN)
		count = filter->since_ns != TIME_MIN && filter->until_ns != TIME_MAX
				? 0
				: DEFAULT_COUNT;
	if (count < 0)
		return command_misused(command, "--lines cannot be negative");
	return list_threads(command, filter, count ? (uint64_t)count : UNLIMITED, kernel, &error)
		       ? EXIT_SUCCESS
		       : worker_failed(command, error);
}
