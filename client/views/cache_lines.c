/* A line is fought over if loads found it in another core's cache. Where the CPU does not tell
 * that, it is if several threads touched it, one wrote it, and it missed L1.
 *
 * A first pass finds those lines with little memory for each, and a second describes the worst.
 */
#include "client/views/cache_lines.h"

#define LINE_BYTES 64
#define MAX_ACCESSES 8
/* Loads from a peer that tell of a fight by themselves: so many, and one sample in so many. */
#define MIN_PEER_LOADS 5
#define MIN_PEER_FRACTION 10

struct line_use {
	uint64_t address;
	int pid; /* -1 in the kernel, which all share */
	uint32_t thread_id;
	bool is_shared, is_written;
	uint64_t samples, peer_loads, misses;
	double peer_cycles, miss_cycles;
	GHashTable *whole; /* one tally, whose parts are the accesses; NULL unless it is shown */
	bool is_shown;
};

struct line_survey {
	struct session *session;
	GHashTable *lines, *access_keys;
	uint64_t samples;
	bool tells_peers;
};

static unsigned hash_line(const void *key)
{
	return (unsigned)(((const struct line_use *)key)->address / LINE_BYTES);
}

static gboolean same_line(const void *a, const void *b)
{
	const struct line_use *x = a, *y = b;

	return x->address == y->address && x->pid == y->pid;
}

static void line_free(void *line)
{
	g_clear_pointer(&((struct line_use *)line)->whole, g_hash_table_unref);
	g_free(line);
}

/* NULL if @operation has no address. */
static struct line_use *line_of(const struct line_survey *survey, const struct operation *operation)
{
	const struct session_thread *thread = session_thread(survey->session, operation->thread_id);
	const struct line_use key = { operation->operand - operation->operand % LINE_BYTES,
				      thread && !(operation->operand >> 63) ? thread->pid : -1,
				      .thread_id = operation->thread_id };
	struct line_use *line;

	if (!operation_is_access(operation) || !(operation->flags & OPERATION_HAS_OPERAND))
		return NULL;
	line = g_hash_table_lookup(survey->lines, &key);
	if (!line)
		g_hash_table_add(survey->lines, line = g_memdup2(&key, sizeof(key)));
	return line;
}

static void survey_access(void *context, const struct operation_cursor *cursor,
			  const struct operation *operation)
{
	struct line_survey *survey = context;
	struct line_use *line = line_of(survey, operation);
	const double cycles = (double)cursor->weight * operation->cycles[LATENCY_TOTAL];

	if (!line)
		return;
	survey->samples++;
	survey->tells_peers |= cpu_tells_peers(cursor->midr);
	line->samples++;
	line->is_shared |= line->thread_id != operation->thread_id;
	line->is_written |=
		operation->kind == OPERATION_STORE || operation->flags & OPERATION_ATOMIC;
	if (operation_origin(operation, cursor->midr).is_peer) {
		line->peer_loads++;
		line->peer_cycles += cycles;
	}
	if (operation->events & EVENT_L1_REFILL) {
		line->misses++;
		line->miss_cycles += cycles;
	}
}

/* By offset, thread and instruction. The key keeps the offset in its low bits. */
static void describe_access(void *context, const struct operation_cursor *cursor,
			    const struct operation *operation)
{
	struct line_survey *survey = context;
	struct line_use *line = line_of(survey, operation);
	struct operation_tally *whole, *pair, *access;

	if (!line || !line->is_shown)
		return;
	whole = tally_operation(&line->whole, 0, cursor, operation);
	pair = tally_find(&survey->access_keys,
			  (uint64_t)operation->thread_id << 32 | operation->site_id);
	pair->samples = pair->samples ?: g_hash_table_size(survey->access_keys);
	access = tally_operation(&whole->parts[0],
				 pair->samples * LINE_BYTES + operation->operand % LINE_BYTES,
				 cursor, operation);
	if (operation_origin(operation, cursor->midr).is_peer)
		access->from_peers += (double)cursor->weight;
}

static int compare_lines(const void *a, const void *b)
{
	const struct line_use *x = *(void *const *)a, *y = *(void *const *)b;

	return COMPARE(y->peer_cycles, x->peer_cycles) ?: COMPARE(y->miss_cycles, x->miss_cycles) ?: COMPARE(x->address, y->address) ?: COMPARE(x->pid, y->pid);
}

/* A thread that moves finds its own lines in the core that it left, but only once. The other side
 * of a fight may be unseen: in another process, at another address, or left out by a filter.
 */
static bool is_fought_over(const struct line_survey *survey, const struct line_use *line)
{
	if (line->is_shared && line->is_written)
		return line->peer_loads || (!survey->tells_peers && line->misses);
	return line->peer_loads >= (line->is_shared ? 1 : MIN_PEER_LOADS) &&
	       line->peer_loads * MIN_PEER_FRACTION >= line->samples;
}

static GPtrArray *choose_lines(const struct line_survey *survey, unsigned count)
{
	GPtrArray *chosen = g_ptr_array_new();
	GHashTableIter each;
	void *key;

	g_hash_table_iter_init(&each, survey->lines);
	while (g_hash_table_iter_next(&each, &key, NULL))
		if (is_fought_over(survey, key))
			g_ptr_array_add(chosen, key);
	g_ptr_array_sort(chosen, compare_lines);
	g_ptr_array_set_size(chosen, (int)MIN(chosen->len, count));
	for (unsigned i = 0; i < chosen->len; i++)
		((struct line_use *)chosen->pdata[i])->is_shown = true;
	return chosen;
}

static uint64_t offset_of(const struct operation_tally *access)
{
	return access->key % LINE_BYTES;
}

static char *describe_datum(struct session *session, const struct line_use *line,
			    const struct operation_tally *access)
{
	const struct data_object *object = data_object(session, access->object_id);

	if (!object->variable)
		return object_describe(session, access->object_id);
	return g_strdup_printf("%s+%" PRIu64, object->variable,
			       line->address + offset_of(access) - object->start);
}

static json_object *line_row(struct session *session, const struct line_use *line,
			     const struct operation_tally *whole, const GPtrArray *accesses)
{
	json_object *row = json_object_new_object(), *rows;

	json_set_address(row, "line_address", line->address);
	json_set_id(row, "pid", line->pid);
	object_to_json(row, session, ((struct operation_tally *)accesses->pdata[0])->object_id);
	json_set_count(row, "samples", whole->samples);
	json_set_count(row, "peer_samples", line->peer_loads);
	json_set_count(row, "miss_samples", line->misses);
	json_set(row, "cycles", json_real(whole->cycles[LATENCY_TOTAL]));
	rows = json_set_array(row, "accesses");
	for (unsigned i = 0; i < accesses->len; i++) {
		const struct operation_tally *access = accesses->pdata[i];
		const struct session_thread *thread = session_thread(session, access->thread_id);
		json_object *part = json_append_object(rows);

		json_set_count(part, "offset", offset_of(access));
		json_set_text(part, "kind", operation_kind_name(access->kind));
		json_set_id(part, "tid", thread ? thread->tid : -1);
		site_to_json(part, session, access->site_id);
		object_to_json(part, session, access->object_id);
		json_set_count(part, "samples", access->samples);
		json_set(part, "cycles", json_real(access->cycles[LATENCY_TOTAL]));
		json_set(part, "peer_share", json_real(access->from_peers / access->count));
	}
	return row;
}

static void print_line(struct session *session, const struct line_use *line,
		       const struct operation_tally *whole, const GPtrArray *accesses)
{
	struct table *table =
		table_with_columns(">OFFSET|KIND|>TID|>SAMPLES|>FROM PEER|>EACH|DATA|INSTRUCTION");

	say(STYLE_BOLD, "\nLine 0x%" PRIx64 ": %s cycles; of %s samples, %s %s\n", line->address,
	    format_count((uint64_t)whole->cycles[LATENCY_TOTAL]).text,
	    format_count(whole->samples).text, format_count(line->peer_loads ?: line->misses).text,
	    line->peer_loads ? "came from another core's cache" : "missed L1");
	for (unsigned i = 0; i < MIN(accesses->len, MAX_ACCESSES); i++) {
		const struct operation_tally *access = accesses->pdata[i];
		const struct session_thread *thread = session_thread(session, access->thread_id);
		g_autofree char *datum = describe_datum(session, line, access);
		g_autofree char *where = site_describe(session, access->site_id);

		table_row(table, STYLE_PLAIN);
		table_id(table, (int64_t)offset_of(access));
		table_text(table, operation_kind_name(access->kind));
		table_id(table, thread ? thread->tid : -1);
		table_text(table, format_count(access->samples).text);
		if (access->kind == OPERATION_LOAD && line->peer_loads)
			table_cell(table, "%.0f%%", percent_of(access->from_peers, access->count));
		else
			table_text(table, NULL);
		table_cell(table, "%.0f", access->cycles[LATENCY_TOTAL] / access->count);
		table_text(table, datum);
		table_text(table, where);
	}
	table_free(table);
	if (!line->is_shared)
		say(STYLE_DIM,
		    "No other thread was sampled at this address: the writer may be another process, or filtered out.\n");
	if (accesses->len > MAX_ACCESSES)
		say(STYLE_DIM, "... and %u more, which --json lists\n",
		    accesses->len - MAX_ACCESSES);
}

int show_cache_lines(struct view *view, unsigned lines)
{
	g_autoptr(GHashTable) all = g_hash_table_new_full(hash_line, same_line, line_free, NULL);
	struct line_survey survey = { view->session, .lines = all };
	g_autoptr(GPtrArray) chosen = NULL;

	operation_view_read(view, survey_access, &survey);
	chosen = choose_lines(&survey, lines);
	if (chosen->len)
		operation_view_read(view, describe_access, &survey);
	g_clear_pointer(&survey.access_keys, g_hash_table_unref);
	if (!operation_view_begin(view, survey.samples, "loads and stores"))
		return view_end(view);
	if (!chosen->len && !view->command->json)
		say(STYLE_PLAIN, "No sample shows threads fighting over a cache line.\n");
	for (unsigned i = 0; i < chosen->len; i++) {
		struct line_use *line = chosen->pdata[i];
		const struct operation_tally *whole = tally_find(&line->whole, 0);
		g_autoptr(GPtrArray) accesses = tallies_rank(whole->parts[0], TALLY_CYCLES);

		if (view->command->json)
			json_stream_add(&view->rows,
					line_row(view->session, line, whole, accesses));
		else
			print_line(view->session, line, whole, accesses);
	}
	return view_end_rows(view);
}
