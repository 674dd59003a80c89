/* The history against a naive model, which copies every page of every process at every step. */
#include "common/history/state.h"
#include "common/history/writer.h"
#include "common/store/raw.h"
#include "common/store/session_schema.h"

#define SEEDS 60
#define STEPS 150
#define QUESTIONS 1500
#define IDS 10 /* few, so that they are reused */
#define PAGES 24
#define IMAGES 4
#define PAGE UINT64_C(4096)
#define STEP_NS 10

struct page {
	int image, file_page;
	bool doubtful;
};

struct moment {
	struct {
		int life, pid; /* life is 0 if none runs */
	} threads[IDS];
	struct page pages[IDS][PAGES];
};

struct run {
	GRand *random;
	struct moment moments[STEPS]; /* each after the change of its step */
	struct change changes[STEPS];
	int lives;
	int first_step; /* the log holds the changes after this one */
	struct image_handle handles[IMAGES + 1];
	struct history_writer *writer;
};

static int below(struct run *run, int limit)
{
	return g_rand_int_range(run->random, 0, limit);
}

static int64_t time_of(int step)
{
	return (step + 1) * (int64_t)STEP_NS;
}

static bool has_threads(const struct moment *now, int pid)
{
	for (int tid = 1; tid < IDS; tid++)
		if (now->threads[tid].life && now->threads[tid].pid == pid)
			return true;
	return false;
}

static void model_fork(struct run *run, struct moment *now, struct change *change)
{
	int child = 1 + below(run, IDS - 1);

	if (now->threads[child].life || has_threads(now, child))
		return;
	change->kind = CHANGE_FORK;
	change->parent_pid = change->pid;
	change->parent_tid = change->tid;
	change->tid = child;
	if (below(run, 3)) {
		change->pid = child;
		for (int page = 0; page < PAGES; page++)
			now->pages[child][page] = now->pages[change->parent_pid][page];
	}
	now->threads[child].life = ++run->lives;
	now->threads[child].pid = change->pid;
}

static void model_exec(struct run *run, struct moment *now, struct change *change)
{
	int pid = change->pid;

	change->kind = CHANGE_EXEC;
	change->tid = pid;
	for (int tid = 1; tid < IDS; tid++)
		if (tid != pid && now->threads[tid].pid == pid)
			now->threads[tid].life = 0;
	if (!now->threads[pid].life)
		now->threads[pid].life = ++run->lives;
	for (int page = 0; page < PAGES; page++)
		now->pages[pid][page] = (struct page){ 0 };
}

static void model_map(struct run *run, struct moment *now, struct change *change)
{
	int first = below(run, PAGES), count = 1 + below(run, MIN(8, PAGES - first));
	int file_page = below(run, 2) ? first : below(run, 50);

	change->kind = CHANGE_MAP;
	change->image = 1 + below(run, IMAGES);
	change->start = (uint64_t)first * PAGE;
	change->end = (uint64_t)(first + count) * PAGE;
	change->offset = (uint64_t)file_page * PAGE;
	for (int i = 0; i < count; i++)
		now->pages[change->pid][first + i] =
			(struct page){ (int)change->image, file_page + i, false };
}

static void model_loss(struct moment *now, struct change *change)
{
	change->kind = CHANGE_LOST;
	change->since_ns = change->at_ns;
	for (int pid = 0; pid < IDS; pid++)
		for (int page = 0; page < PAGES; page++)
			now->pages[pid][page].doubtful = true;
}

static void model_step(struct run *run, int step)
{
	struct moment *now = &run->moments[step];
	struct change *change = &run->changes[step];
	int tid, choice = below(run, 100);

	*now = run->moments[step - 1];
	do
		tid = 1 + below(run, IDS - 1);
	while (!now->threads[tid].life);
	*change = (struct change){ .at_ns = time_of(step),
				   .kind = CHANGE_COMM,
				   .tid = tid,
				   .pid = now->threads[tid].pid,
				   .text = "name" };
	if (choice < 25) {
		model_fork(run, now, change);
	} else if (choice < 32) {
		model_exec(run, now, change);
	} else if (choice < 47 && change->pid != 1) {
		change->kind = CHANGE_EXIT;
		now->threads[tid].life = 0;
	} else if (choice < 48) {
		model_loss(now, change);
	} else {
		model_map(run, now, change);
	}
}

static bool write_change(void *context, const struct change *change, struct image_handle *image,
			 GError **error)
{
	struct run *run = context;
	struct change copy = *change;

	copy.image = image ? image - run->handles : 0;
	return history_add(run->writer, &copy, error);
}

/* As the daemon does: the oldest changes are folded into a state, which is written instead. */
static void write_folded(struct run *run)
{
	AUTO(state) struct state *base = state_new(false), *copy = NULL;
	struct change start = { .kind = CHANGE_START, .at_ns = time_of(run->first_step) };

	for (int step = 0; step <= run->first_step; step++) {
		int64_t image = run->changes[step].image;

		state_apply(base, &run->changes[step], image ? &run->handles[image] : NULL);
		state_forget(base, TIME_MAX);
	}
	copy = state_copy(base);
	g_assert_true(state_describe(copy, write_change, run, NULL));
	g_assert_true(history_add(run->writer, &start, NULL));
}

static sqlite3 *memory_db(const struct sql_format *format)
{
	sqlite3 *db;

	g_assert_cmpint(sqlite3_open(":memory:", &db), ==, SQLITE_OK);
	g_assert_true(sql_script(db, format->schema, NULL));
	return db;
}

static struct history *record(struct run *run)
{
	g_autoptr(sqlite3) raw = memory_db(&raw_format);
	AUTO(history_writer) struct history_writer *writer = history_writer_new(raw);

	run->writer = writer;
	for (int id = 1; id <= IMAGES; id++) {
		char path[] = { (char)('0' + id), 0 };
		struct history_image image = { .kind = "file", .path = path };

		g_assert_cmpint(history_add_image(writer, &image, NULL), ==, id);
	}
	write_folded(run);
	for (int step = STEPS - 1; step > run->first_step; step--)
		g_assert_true(history_add(writer, &run->changes[step], NULL));
	for (int id = 1; id <= IMAGES; id++)
		g_assert_cmpint(run->handles[id].users, ==, 0);
	return history_load(raw, NULL);
}

static enum history_answer model_answer(const struct run *run, int pid, uint64_t page, int from,
					int until, struct page *ret_page)
{
	bool ambiguous = false;

	*ret_page = (struct page){ 0 };
	for (int step = from; step <= until; step++) {
		const struct page *there = &run->moments[step].pages[pid][page];

		if (there->doubtful)
			return HISTORY_LOST;
		if (there->image && ret_page->image)
			ambiguous |= there->image != ret_page->image ||
				     there->file_page != ret_page->file_page;
		else if (there->image)
			*ret_page = *there;
	}
	if (ambiguous)
		return HISTORY_AMBIGUOUS;
	return ret_page->image ? HISTORY_FOUND : HISTORY_UNMAPPED;
}

/* The answer must hold for the whole of its range. */
static void check_code(const struct run *run, int pid, const struct history_code *code, int from,
		       int until)
{
	for (uint64_t address = code->start; address < code->end; address += PAGE) {
		struct page page;

		g_assert_cmpint(model_answer(run, pid, address / PAGE, from, until, &page), ==,
				HISTORY_FOUND);
		g_assert_cmpint(page.image, ==, code->image);
		g_assert_cmpuint((uint64_t)page.file_page * PAGE, ==,
				 code->file_offset + address - code->start);
	}
}

static bool lives_on(const struct run *run, int tid, int from, int step)
{
	return step < STEPS &&
	       run->moments[step].threads[tid].life == run->moments[from].threads[tid].life;
}

static void ask(struct run *run, const struct history *history, unsigned *answers)
{
	int from = run->first_step + below(run, STEPS - run->first_step), until = from;
	int tid = 1 + below(run, IDS - 1), pid = run->moments[from].threads[tid].pid;
	uint64_t address = (uint64_t)below(run, PAGES * PAGE);
	const struct history_thread *thread;
	enum history_answer answer;
	struct history_code code;
	struct page page;

	if (!run->moments[from].threads[tid].life)
		return;
	for (int more = below(run, 2) * below(run, 40); more && lives_on(run, tid, from, until + 1);
	     more--)
		until++;
	thread = history_find_thread(history, tid, time_of(from) + 1, time_of(until) + 2);
	g_assert_nonnull(thread);
	g_assert_cmpint(thread->pid, ==, pid);
	answer = history_find_code(history, thread, address, time_of(from) + 1, time_of(until) + 2,
				   &code);
	g_assert_cmpint(answer, ==, model_answer(run, pid, address / PAGE, from, until, &page));
	answers[answer]++;
	if (answer != HISTORY_FOUND)
		return;
	g_assert_true(code.start <= address && address < code.end);
	check_code(run, pid, &code, from, until);
	for (int step = until;
	     lives_on(run, tid, from, step) && time_of(step) + 2 < code.stable_until; step++)
		check_code(run, pid, &code, step, step);
}

static void check_mappings_at(const struct run *run, sqlite3 *db, int step)
{
	g_autoptr(sqlite3_stmt) rows =
		sql_query(db, NULL,
			  "SELECT pid, start_address, end_address, file_offset, path FROM mappings"
			  " WHERE ifnull(from_ns, 0) <= ?1 AND (until_ns IS NULL OR until_ns > ?1)",
			  "l", time_of(step));
	struct page listed[IDS][PAGES] = { 0 };

	while (sql_next(rows)) {
		int first = sql_int(rows, 1, 0) / (int)PAGE;

		for (int i = first; i < sql_int(rows, 2, 0) / (int)PAGE; i++) {
			struct page *page = &listed[sql_int(rows, 0, 0)][i];

			g_assert_cmpint(page->image, ==, 0);
			page->image = sql_int(rows, 4, 0);
			page->file_page = sql_int(rows, 3, 0) / (int)PAGE + i - first;
		}
	}
	for (int pid = 1; pid < IDS; pid++) {
		for (int i = 0; i < PAGES; i++) {
			struct page page = has_threads(&run->moments[step], pid)
						   ? run->moments[step].pages[pid][i]
						   : (struct page){ 0 };

			g_assert_cmpint(listed[pid][i].image, ==, page.image);
			g_assert_cmpint(listed[pid][i].file_page, ==, page.file_page);
		}
	}
}

static void check_seed(unsigned seed, unsigned *answers)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	g_autoptr(sqlite3) db = memory_db(&session_format);
	g_autofree struct run *run = g_new0(struct run, 1);
	AUTO(history) struct history *history = NULL;
	struct history_code code;

	run->random = random;
	run->moments[0].threads[1].life = run->moments[0].threads[1].pid = run->lives = 1;
	run->changes[0] =
		(struct change){ .at_ns = time_of(0), .kind = CHANGE_EXEC, .pid = 1, .tid = 1 };
	for (int step = 1; step < STEPS; step++)
		model_step(run, step);
	run->first_step = seed % 2 ? below(run, STEPS / 2) : 0;
	history = record(run);
	for (int i = 0; i < QUESTIONS; i++)
		ask(run, history, answers);
	g_assert_cmpint(history_find_code(history, history_find_thread(history, 1, 1, 2), 0, 1,
					  time_of(run->first_step) - 1, &code),
			==, HISTORY_TOO_OLD);
	g_assert_true(history_write_mappings(history, db, 0, NULL));
	for (int step = run->first_step; step < STEPS; step += 7)
		check_mappings_at(run, db, step);
}

static void test_agrees_with_model(void)
{
	unsigned answers[HISTORY_TOO_OLD + 1] = { 0 };

	for (unsigned seed = 0; seed < SEEDS; seed++)
		check_seed(seed, answers);
	for (int answer = HISTORY_FOUND; answer <= HISTORY_LOST; answer++)
		g_assert_cmpuint(answers[answer], >, 500);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/history/agrees-with-model", test_agrees_with_model);
	return g_test_run();
}
