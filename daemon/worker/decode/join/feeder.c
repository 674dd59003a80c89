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

struct feeder {
	const struct raw_input *source;
	enum engine engine;
	struct pool *pool;
	struct follower **followers; /* one for each thread */
	GPtrArray *pieces;	     /* in the order of their starts */
	unsigned taken, submitted;
	GQueue jobs;
	GQueue spares; /* jobs that are done with, for the room of their events */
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
	feeder->followers = g_new0(struct follower *, pool_size(pool));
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
	for (unsigned i = 0; i < pool_size(feeder->pool); i++)
		g_clear_pointer(&feeder->followers[i], follower_free);
	g_queue_clear_full(&feeder->spares, (GDestroyNotify)job_free);
	g_ptr_array_unref(feeder->pieces);
	g_free(feeder->followers);
	g_free(feeder);
}

static void run_job(struct task *task, unsigned worker)
{
	struct piece_job *job = (struct piece_job *)task;
	struct follower **follower = &job->feeder->followers[worker];
	const struct path *path;

	if (!*follower)
		*follower = follower_new(job->feeder->source, job->feeder->engine);
	path = follower_follow(*follower, job->fed.piece, &job->error);
	if (path)
		events_from_path(&job->fed.events, path);
}

static struct piece_job *start_job(struct feeder *feeder, const struct piece *piece)
{
	struct piece_job *job = g_queue_pop_head(&feeder->spares) ?: g_new0(struct piece_job, 1);

	job->task = (struct task){ .run = run_job };
	job->feeder = feeder;
	job->fed.piece = piece;
	pool_submit(feeder->pool, &job->task);
	return job;
}

static struct fed_piece *finish_job(struct piece_job *job, GError **error)
{
	pool_wait(job->feeder->pool, &job->task);
	if (!job->error)
		return &job->fed;
	g_propagate_error(error, g_steal_pointer(&job->error));
	job_free(job);
	return NULL;
}

static void work_ahead(struct feeder *feeder)
{
	const unsigned most = AHEAD_PER_THREAD * (pool_size(feeder->pool) - 1) + 1;

	while (feeder->submitted < feeder->pieces->len && feeder->jobs.length < most &&
	       feeder->ahead_bytes < MAX_AHEAD_BYTES) {
		const struct piece *piece = feeder->pieces->pdata[feeder->submitted++];

		feeder->ahead_bytes += piece->size;
		g_queue_push_tail(&feeder->jobs, start_job(feeder, piece));
	}
}

const struct piece *feeder_peek(const struct feeder *feeder)
{
	return feeder->taken < feeder->pieces->len ? feeder->pieces->pdata[feeder->taken] : NULL;
}

struct fed_piece *feeder_take(struct feeder *feeder, GError **error)
{
	work_ahead(feeder);
	feeder->ahead_bytes -= feeder_peek(feeder)->size;
	feeder->taken++;
	return finish_job(g_queue_pop_head(&feeder->jobs), error);
}

struct fed_piece *feeder_take_again(struct feeder *feeder, const struct piece *piece,
				    GError **error)
{
	return finish_job(start_job(feeder, piece), error);
}

void feeder_release(struct fed_piece *fed)
{
	struct piece_job *job = (struct piece_job *)((char *)fed - offsetof(struct piece_job, fed));

	if (job->feeder->spares.length < AHEAD_PER_THREAD)
		g_queue_push_head(&job->feeder->spares, job);
	else
		job_free(job);
}

unsigned feeder_progress(const struct feeder *feeder)
{
	return (unsigned)(UINT64_C(100) * feeder->taken / MAX(feeder->pieces->len, 1));
}
