#include "daemon/worker/replay/outline.h"

#include <string.h>

#include "common/base/pool.h"
#include "daemon/worker/decode/follow/follower.h"

#define MAX_THREADS 8
#define SLICES_FOR_EACH_THREAD 16
/* Blocks that collide here are listed again. */
#define SEEN_BLOCKS 4096

struct outline_worker {
	struct follower *follower;
	const struct piece *piece;
	const struct path *path;		  /* of that piece */
	const struct block *seen[2][SEEN_BLOCKS]; /* by privilege */
};

struct outliner {
	struct raw_input *input;
	struct pool *pool;
	struct outline_worker *workers;
};

struct outline_task {
	struct task task;
	const struct outliner *outliner;
	struct slice_outline *slice;
	GError *error;
};

static void add_block(GArray *ranges, const struct block *block, bool kernel)
{
	const struct region *region = block->region;
	const struct replay_range range = {
		.start = block->start,
		.end = block->end,
		.instructions = block->instructions,
		.kernel = kernel,
		.image = &region->image->public,
		.offset = region->code.file_offset + (block->start - region->code.start),
	};

	g_array_append_val(ranges, range);
}

static void outline_path(struct outline_worker *worker, const struct slice_outline *slice)
{
	const struct path *path = worker->path;
	const uint64_t until = slice->skipped + slice->instructions;
	uint64_t instruction = 0;
	bool kernel = false;
	size_t step = 0;

	memset(worker->seen, 0, sizeof(worker->seen));
	for (unsigned i = 0; i <= path->marks->len && instruction < until; i++) {
		const struct mark *mark =
			i < path->marks->len ? &g_array_index(path->marks, struct mark, i) : NULL;

		for (const size_t end = mark ? mark->step : path->n_steps;
		     step < end && instruction < until; step++) {
			const struct block *block = step_block(path->steps[step]);
			const struct block **seen =
				&worker->seen[kernel]
					     [(uintptr_t)block / sizeof(*block) % SEEN_BLOCKS];

			instruction += block->instructions;
			if (*seen != block && instruction > slice->skipped) {
				*seen = block;
				add_block(slice->ranges, block, kernel);
			}
		}
		if (mark && mark->kind == MARK_CONTEXT)
			kernel = mark->context.privileged;
	}
}

static void run_outline_task(struct task *base, unsigned number)
{
	struct outline_task *task = (struct outline_task *)base;
	const struct raw_input *input = task->outliner->input;
	struct outline_worker *worker = &task->outliner->workers[number];
	const struct piece *piece =
		stream_piece(source_stream(input, task->slice->stream), task->slice->piece);

	if (!piece) {
		set_error(&task->error, 0, "the session names a piece of trace that it lacks");
		return;
	}
	if (!worker->follower)
		worker->follower = follower_new(input, ENGINE_FAST);
	if (piece != worker->piece || !worker->path)
		worker->path = follower_follow(worker->follower, piece, &task->error);
	worker->piece = piece;
	if (worker->path)
		outline_path(worker, task->slice);
}

bool outliner_run(struct outliner *outliner, struct slice_outline *slices, unsigned count,
		  GError **error)
{
	g_autofree struct outline_task *tasks = g_new(struct outline_task, count);
	bool is_done = true;

	for (unsigned i = 0; i < count; i++) {
		tasks[i] = (struct outline_task){ { .run = run_outline_task },
						  outliner,
						  .slice = &slices[i] };
		pool_submit(outliner->pool, &tasks[i].task);
	}
	for (unsigned i = 0; i < count; i++) {
		pool_wait(outliner->pool, &tasks[i].task);
		if (tasks[i].error)
			g_propagate_error(is_done ? error : NULL, tasks[i].error);
		is_done &= !tasks[i].error;
	}
	return is_done;
}

unsigned outliner_batch(const struct outliner *outliner)
{
	return SLICES_FOR_EACH_THREAD * pool_size(outliner->pool);
}

struct outliner *outliner_new(struct replay *replay)
{
	const unsigned threads = MIN(g_get_num_processors(), MAX_THREADS);
	struct outliner *outliner = g_new(struct outliner, 1);

	*outliner = (struct outliner){ replay_input(replay), pool_new(NULL, threads),
				       g_new0(struct outline_worker, threads) };
	return outliner;
}

void outliner_free(struct outliner *outliner)
{
	if (!outliner)
		return;
	for (unsigned i = 0; i < pool_size(outliner->pool); i++)
		g_clear_pointer(&outliner->workers[i].follower, follower_free);
	pool_free(outliner->pool);
	g_free(outliner->workers);
	g_free(outliner);
}
