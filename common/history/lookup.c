/* A question is put to each version of the address space that its window touches, and has an
 * answer only if they agree. It costs O(log n) in versions and mappings, and then a step for each
 * change within the window.
 */
#include "common/history/history.h"

/* The first index below @count for which @condition, of `i`, holds; it must hold from there on. */
#define FIRST_WHERE(count, condition)                \
	({                                           \
		size_t low = 0, high = (count);      \
		while (low < high) {                 \
			size_t i = (low + high) / 2; \
			if (condition)               \
				high = i;            \
			else                         \
				low = i + 1;         \
		}                                    \
		low;                                 \
	})

struct code_search {
	const struct history *history;
	uint64_t address;
	int64_t from, until;

	uint64_t start, end;		    /* where all that was seen so far holds */
	const struct mapping *found, *last; /* in the whole window, and at its end */
	bool found_written;		    /* `found` is in memory that its process wrote */
	bool ambiguous, lost;
	int64_t next_change;
};

static const struct life *life_at(const struct history *history, size_t index)
{
	return history->lives->pdata[index];
}

static bool is_later(const struct life *life, int tid, int64_t time)
{
	return life->thread.tid != tid ? life->thread.tid > tid : life->born_ns > time;
}

const struct history_thread *history_find_thread(const struct history *history, int tid,
						 int64_t from, int64_t until)
{
	size_t after = FIRST_WHERE(history->lives->len, is_later(life_at(history, i), tid, until));
	const struct life *life = after ? life_at(history, after - 1) : NULL;
	const struct life *earlier = after > 1 ? life_at(history, after - 2) : NULL;

	if (!life || life->thread.tid != tid)
		return NULL;
	if (earlier && earlier->thread.tid == tid && life->born_ns > from &&
	    earlier->thread.exit_ns >= from)
		return NULL;
	return &life->thread;
}

GPtrArray *history_threads_of(const struct history *history, int pid, int64_t at_ns)
{
	GPtrArray *threads = g_ptr_array_new();

	for (size_t i = 0; i < history->lives->len; i++) {
		const struct life *life = life_at(history, i);

		if (life->thread.pid == pid && life->born_ns <= at_ns &&
		    at_ns < life->thread.exit_ns)
			g_ptr_array_add(threads, (void *)&life->thread);
	}
	return threads;
}

static const struct loss *loss_at(const struct history *history, size_t index)
{
	return &g_array_index(history->losses, struct loss, index);
}

/* From when on what was true at @known_ns may have changed unseen. */
static int64_t doubt_begins(const struct history *history, int64_t known_ns)
{
	size_t first = FIRST_WHERE(history->losses->len, loss_at(history, i)->until_ns >= known_ns);

	return first < history->losses->len ? loss_at(history, first)->from_ns : TIME_MAX;
}

static bool is_doubtful(struct code_search *search, int64_t known_ns)
{
	int64_t doubt = doubt_begins(search->history, known_ns);

	if (doubt != TIME_MAX && doubt <= search->until)
		return true;
	search->next_change = MIN(search->next_change, doubt);
	return false;
}

static const struct mapping *find_in(struct code_search *search, const struct space *space)
{
	return space_find(space, search->address, &search->start, &search->end);
}

static bool same_bytes(const struct mapping *a, const struct mapping *b)
{
	return a->image == b->image && a->offset - a->start == b->offset - b->start;
}

/* In memory that was @written, the bytes that are known best stand for the whole window: code is
 * announced before it runs, so what was there until then did not run.
 */
static void consider(struct code_search *search, const struct mapping *mapping, bool written)
{
	const struct mapping *found = search->found;

	search->last = mapping;
	if (!mapping || (found && same_bytes(found, mapping)))
		return;
	if (found &&
	    (!written || !search->found_written || found->image->role == mapping->image->role)) {
		search->ambiguous = true;
	} else if (!found || mapping->image->role < found->image->role) {
		search->found = mapping;
		search->found_written = written;
	}
}

static void visit_user(struct code_search *search, const struct version *version)
{
	const struct mapping *mapping = find_in(search, version->maps);
	bool written = mapping && mapping->image->role == IMAGE_ANONYMOUS;

	search->lost |= is_doubtful(search, mapping ? mapping->since_ns : version->sure_ns);
	consider(search, written ? find_in(search, version->code) ?: mapping : mapping, written);
}

/* What was mapped before the trace began is the kernel's own text, which no lost record changes. */
static void visit_kernel(struct code_search *search, const struct version *version)
{
	const struct mapping *mapping = find_in(search, version->maps);

	if (!mapping || (mapping->since_ns > 0 && is_doubtful(search, mapping->since_ns))) {
		const struct mapping *fallback = find_in(search, version->code);

		search->lost |= mapping && !fallback;
		mapping = fallback;
	}
	consider(search, mapping, true);
}

static void visit_data(struct code_search *search, const struct version *version)
{
	const struct mapping *mapping = find_in(search, version->data);

	search->lost |= mapping && is_doubtful(search, mapping->since_ns);
	/* A mapping that grows or merges is reported anew, with another offset. */
	search->ambiguous |= mapping && search->found && mapping->image != search->found->image;
	search->found = mapping ?: search->found;
}

/* Returns the version at the window's end. */
static const struct version *
search_process(struct code_search *search, const struct process *process,
	       void (*visit)(struct code_search *, const struct version *))
{
	size_t count = process_versions(process);
	size_t next = FIRST_WHERE(count, i && process_version(process, i)->at_ns > search->from);

	visit(search, process_version(process, next - 1));
	for (; next < count; next++) {
		const struct version *version = process_version(process, next);

		if (version->at_ns > search->until) {
			search->next_change = MIN(search->next_change, version->at_ns);
			break;
		}
		if (search->address < version->start)
			search->end = MIN(search->end, version->start);
		else if (search->address >= version->end)
			search->start = MAX(search->start, version->end);
		else
			visit(search, version);
	}
	return process_version(process, next - 1);
}

/* Before the log starts, only what has been there since the window opened is known. */
static bool reaches_before_log(const struct code_search *search, const struct life *life)
{
	if (search->from >= search->history->start_ns)
		return false;
	return !search->found || search->found->since_ns > search->from ||
	       (life && life->born_ns > search->from);
}

static enum history_answer conclude(const struct code_search *search, const struct life *life)
{
	if (search->lost)
		return HISTORY_LOST;
	if (reaches_before_log(search, life))
		return HISTORY_TOO_OLD;
	if (search->ambiguous)
		return HISTORY_AMBIGUOUS;
	return search->found ? HISTORY_FOUND : HISTORY_UNMAPPED;
}

static bool lasts(const struct code_search *search, enum history_answer answer)
{
	return answer == HISTORY_UNMAPPED ||
	       (answer == HISTORY_FOUND && search->last && same_bytes(search->last, search->found));
}

/* Writing to a file changes the code of all who have it mapped. */
static void name_image(const struct code_search *search, const struct life *life,
		       struct history_code *code)
{
	const struct loaded_image *image = mapping_image(search->found);

	code->image = image->id;
	if (image->written_ns == TIME_MAX || (life && life->process->exit_ns <= image->written_ns))
		return;
	if (search->until >= image->written_ns)
		code->image = image->successor;
	else
		code->stable_until = MIN(code->stable_until, image->written_ns);
}

enum history_answer history_find_code(const struct history *history,
				      const struct history_thread *thread, uint64_t address,
				      int64_t from, int64_t until, struct history_code *ret_code)
{
	const struct life *life = (const struct life *)thread;
	struct code_search search = {
		history, address, from, MAX(from, until), .end = UINT64_MAX, .next_change = TIME_MAX
	};
	enum history_answer answer;

	if (search.until < history->start_ns) {
		*ret_code = (struct history_code){ .stable_until = history->start_ns };
		return HISTORY_TOO_OLD;
	}
	if (life)
		search_process(&search, life->process, visit_user);
	if (!search.found) {
		/* A thread that the history lacks may be one whose birth was lost. */
		bool lost = life ? search.lost : is_doubtful(&search, TIME_MIN);

		search.lost = false;
		search_process(&search, &history->state->kernel, visit_kernel);
		search.lost |= lost && !search.found;
		life = NULL;
	}
	answer = conclude(&search, life);
	*ret_code =
		(struct history_code){ .stable_until = lasts(&search, answer) ? search.next_change
									      : search.until };
	if (answer == HISTORY_FOUND) {
		ret_code->start = search.start;
		ret_code->end = search.end;
		ret_code->file_offset = search.found->offset + (search.start - search.found->start);
		name_image(&search, life, ret_code);
	}
	return answer;
}

/* Nothing tells that code was unmapped, but data may have been mapped in its place since. */
static struct history_code code_at(const struct version *version, uint64_t address)
{
	uint64_t start = 0, end = UINT64_MAX;
	const struct mapping *code = space_find(version->maps, address, &start, &end);
	const struct mapping *data =
		code ? space_find(version->data, code->start, &start, &end) : NULL;

	if (!code || (data && data->since_ns > code->since_ns))
		return (struct history_code){ 0 };
	return (struct history_code){ code->start, code->end, code->offset,
				      .image = mapping_image(code)->id };
}

void history_find_data(const struct history *history, const struct history_thread *thread,
		       uint64_t address, int64_t from, int64_t until, struct history_data *ret_data)
{
	struct code_search search = {
		history, address, from, MAX(from, until), .end = UINT64_MAX, .next_change = TIME_MAX
	};
	uint64_t start = 0, end = UINT64_MAX;
	const struct version *version;

	*ret_data = (struct history_data){ .end = UINT64_MAX, .stable_until = TIME_MAX };
	if (!thread)
		return;
	version = search_process(&search, ((const struct life *)thread)->process, visit_data);
	ret_data->code[0] = code_at(
		version, space_find(version->maps, address, &start, &end) ? address : start - 1);
	ret_data->code[1] = code_at(version, end);
	ret_data->start = MAX(start, search.start);
	ret_data->end = MIN(end, search.end);
	ret_data->stable_until = search.next_change;
	if (search.found && !search.ambiguous && !search.lost) {
		ret_data->path = mapping_image(search.found)->path;
		ret_data->mapping_start = search.found->start;
	}
}

bool history_execed(const struct history *history UNUSED, const struct history_thread *thread,
		    int64_t from, int64_t until)
{
	const GArray *execs = thread ? ((const struct life *)thread)->process->execs : NULL;
	size_t first;

	if (!execs)
		return false;
	first = FIRST_WHERE(execs->len, g_array_index(execs, int64_t, i) >= from);
	return first < execs->len && g_array_index(execs, int64_t, first) <= until;
}
