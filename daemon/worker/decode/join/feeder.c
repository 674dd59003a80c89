#include "daemon/worker/decode/join/feeder.h"

#include "daemon/worker/decode/follow/follower.h"

#define AHEAD_PER_THREAD 4
#define MAX_AHEAD_BYTES (4 * MIB)

struct piece_job {
	struct task task;
	struct feeder *feeder;
	GError *error;
	struct fed_piece fed;
};

/* What one thread keeps from piece to piece. */
struct feeder_lane {
	struct follower *follower;
	struct events scratch;
};

struct feeder {
	const struct raw_input *source;
	enum engine engine;
	struct pool *pool;
	struct feeder_lane *lanes;
	GPtrArray *pieces; /* in the order of their starts */
	unsigned taken, submitted;
	GQueue jobs;
	size_t ahead_bytes;
};

int piece_compare_place(const struct piece *a, const struct piece *b)
{
	return COMPARE(a->run->id, b->run->id)		 ?:
		       COMPARE(a->stream->id, b->stream->id) ?:
							       COMPARE(a->number, b->number);
}

static int compare_starts(const void *a, const void *b)
{
	const struct piece *x = *(const struct piece *const *)a,
			   *y = *(const struct piece *const *)b;

	return COMPARE(x->order, y->order) ?: piece_compare_place(x, y);
}

struct feeder *feeder_new(const struct raw_input *source, enum engine engine, struct pool *pool)
{
	struct feeder *feeder = g_new0(struct feeder, 1);

	feeder->source = source;
	feeder->engine = engine;
	feeder->pool = pool;
	feeder->lanes = g_new0(struct feeder_lane, pool_size(pool));
	feeder->pieces = g_ptr_array_new();
	for (unsigned i = 0; i < source->streams->len; i++) {
		const struct stream *stream = source->streams->pdata[i];

		for (unsigned k = 0; k < stream->pieces->len; k++)
			g_ptr_array_add(feeder->pieces, stream_piece(stream, k));
	}
	g_ptr_array_sort(feeder->pieces, compare_starts);
	return feeder;
}

static void job_free(struct piece_job *job)
{
	g_clear_error(&job->error);
	g_free(job->fed.events.items);
	g_free(job);
}

void feeder_free(struct feeder *feeder)
{
	for (struct piece_job *job; (job = g_queue_pop_head(&feeder->jobs)); job_free(job))
		pool_wait(feeder->pool, &job->task);
	for (unsigned i = 0; i < pool_size(feeder->pool); i++) {
		g_clear_pointer(&feeder->lanes[i].follower, follower_free);
		g_free(feeder->lanes[i].scratch.items);
	}
	g_ptr_array_unref(feeder->pieces);
	g_free(feeder->lanes);
	g_free(feeder);
}

static void run_job(struct task *task, unsigned worker)
{
	struct piece_job *job = (struct piece_job *)task;
	struct feeder_lane *lane = &job->feeder->lanes[worker];
	const struct path *path;

	if (!lane->follower)
		lane->follower = follower_new(job->feeder->source, job->feeder->engine);
	path = follower_follow(lane->follower, job->fed.piece, &job->error);
	if (!path)
		return;
	events_from_path(&lane->scratch, path);
	job->fed.events = lane->scratch;
	job->fed.events.items =
		g_memdup2(lane->scratch.items, lane->scratch.count * sizeof(struct flow_event));
}

static void work_ahead(struct feeder *feeder)
{
	const unsigned most = AHEAD_PER_THREAD * (pool_size(feeder->pool) - 1) + 1;

	while (feeder->submitted < feeder->pieces->len && feeder->jobs.length < most &&
	       feeder->ahead_bytes < MAX_AHEAD_BYTES) {
		struct piece_job *job = g_new0(struct piece_job, 1);

		job->task.run = run_job;
		job->feeder = feeder;
		job->fed.piece = feeder->pieces->pdata[feeder->submitted++];
		feeder->ahead_bytes += job->fed.piece->size;
		g_queue_push_tail(&feeder->jobs, job);
		pool_submit(feeder->pool, &job->task);
	}
}

const struct piece *feeder_peek(const struct feeder *feeder)
{
	return feeder->taken < feeder->pieces->len ? feeder->pieces->pdata[feeder->taken] : NULL;
}

struct fed_piece *feeder_take(struct feeder *feeder, GError **error)
{
	struct piece_job *job;

	work_ahead(feeder);
	job = g_queue_pop_head(&feeder->jobs);
	pool_wait(feeder->pool, &job->task);
	feeder->taken++;
	feeder->ahead_bytes -= job->fed.piece->size;
	if (!job->error)
		return &job->fed;
	g_propagate_error(error, g_steal_pointer(&job->error));
	job_free(job);
	return NULL;
}

void feeder_release(struct fed_piece *fed)
{
	job_free((struct piece_job *)((char *)fed - offsetof(struct piece_job, fed)));
}

unsigned feeder_progress(const struct feeder *feeder)
{
	return (unsigned)(UINT64_C(100) * feeder->taken / MAX(feeder->pieces->len, 1));
}
