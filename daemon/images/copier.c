/* A file can vanish or be overwritten at any moment, and while we hold it open its filesystem is
 * busy. So each step that may be slow has threads of its own, and cannot delay the one before:
 *
 *   open -> read (small files, into memory; then closed) -> store
 *        -> bulk (large files, straight into the pool; then what /proc showed to be mapped, and
 *                 what is tried again)
 */
#include "daemon/images/copier.h"

#include <errno.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/content.h"
#include "daemon/images/kcore.h"
#include "daemon/runtime/guarded_pool.h"

#define SMALL_FILE (8 * MIB)
#define MAX_BUFFERED (16 * MIB)
#define MAX_OPEN_FILES 512
#define MAX_BPF_SIZE (4 * MIB)
#define RETRY_US (10 * G_USEC_PER_SEC)

enum copy_step { STEP_OPEN, STEP_READ, STEP_STORE, STEP_BULK, N_STEPS };

struct copier {
	struct held_files *held_files;
	struct watches *watches;
	const struct perf_clock *clock;
	struct guarded_pool *guarded;
	uint64_t max_size; /* atomic */
	int stopping;	   /* atomic */
	int open_files;	   /* atomic */

	GMutex lock;
	GCond progress;
	unsigned pending;
	size_t buffered; /* read, and not yet stored */
};

struct copy_job {
	struct tracked_image *image; /* NULL to release `holding` */
	struct sighting sighting;
	enum copy_purpose purpose;
	bool is_retry;
	int fd;
	struct stat status; /* when it was opened */
	bool identified;
	void *bytes; /* the file's, in pages of their own, which go back to the system */
	size_t buffered;
	char *content, *build_id;
	uint64_t space;
	struct held_file *held_file;
	GError *error;
};

static size_t job_size(const struct copy_job *job)
{
	return (size_t)job->status.st_size;
}

static void close_file(struct copier *copier, struct copy_job *job)
{
	if (job->fd >= 0) {
		g_atomic_int_add(&copier->open_files, -1);
		guarded_pool_expect(copier->guarded, WAIT_FOREIGN, job->image);
		close_fd(&job->fd);
	}
	guarded_pool_expect(copier->guarded, WAIT_OWN, NULL);
}

static void record_first_try(struct copy_job *job)
{
	struct tracked_image *image = job->image;

	image->identified = job->identified;
	image->stamp = file_stamp_of(&job->status);
	image->build_id = job->build_id;
	if (job->error && (!job->identified || !image_watch(image)) && image->kind == KIND_FILE)
		image_expire(image, TIME_MIN);
	__atomic_store_n(&image->settled, true, __ATOMIC_RELEASE);
}

/* A file that could not be opened again keeps the reason for which it was not copied at first. */
static void record_outcome(struct copy_job *job)
{
	struct tracked_image *image = job->image;
	struct held_file *earlier = image->held_file;

	if (job->identified && !image->content)
		image->content = g_steal_pointer(&job->content);
	image->space = job->space ?: image->space;
	image->borrowed = job->held_file && job->purpose == COPY_FOR_SESSION && job->is_retry &&
			  image->kind == KIND_FILE;
	image->held_file = job->held_file;
	job->held_file = earlier;
	image->retrying = false;
	if (!job->is_retry || job->identified) {
		g_free(image->missing);
		image->missing = job->error ? g_strdup(job->error->message) : NULL;
	}
	if (job->error && !job->identified && job->purpose == COPY_FOR_LATER)
		image->retry_us = INT64_MAX;
	else if (job->error && job->error->code != EDQUOT)
		image->retry_us = g_get_monotonic_time() + RETRY_US;
}

static void settle(struct copier *copier, struct copy_job *job)
{
	struct tracked_image *image = job->image;

	close_file(copier, job);
	if (job->bytes)
		munmap(job->bytes, job_size(job));
	if (job->error && job->error->code == ESTALE)
		job->identified = false;

	g_mutex_lock(&copier->lock);
	record_outcome(job);
	if (!job->is_retry)
		record_first_try(job);
	copier->buffered -= job->buffered;
	copier->pending--;
	g_cond_broadcast(&copier->progress);
	g_mutex_unlock(&copier->lock);

	held_files_release(copier->held_files, job->held_file);
	image_release(&image->handle);
	g_clear_error(&job->error);
	g_free(job->content);
	g_free(job);
}

static bool fail_overwritten(struct copy_job *job)
{
	set_error(&job->error, ESTALE, "it was overwritten before it could be copied");
	return false;
}

static bool is_wanted(struct copier *copier, struct copy_job *job)
{
	if (g_atomic_int_get(&copier->stopping) || g_atomic_int_get(&job->image->handle.users) == 1)
		return fail(&job->error, "it was no longer needed");
	return true;
}

/* A time in the future says only that the file's server has another clock. */
static bool is_since_mapping(const struct copier *copier, const struct copy_job *job,
			     struct timespec time)
{
	int64_t offset_ns = perf_clock_offset(copier->clock, CLOCK_REALTIME);

	return timespec_ns(time) > job->sighting.at_ns - offset_ns &&
	       timespec_ns(time) <= perf_clock_now(copier->clock) - offset_ns;
}

/* A new link or mode changes the second time too, so it decides only where no build id does. */
static bool changed_since_mapping(const struct copier *copier, const struct copy_job *job)
{
	return is_since_mapping(copier, job, job->status.st_mtim) ||
	       (!job->image->file.build_id_size && job->status.st_nlink &&
		is_since_mapping(copier, job, job->status.st_ctim));
}

static bool take_new_sighting(struct copier *copier, struct copy_job *job)
{
	HOLD(&copier->lock);
	const struct sighting *latest = &job->image->sighting;
	bool is_new = latest->at_ns != job->sighting.at_ns || latest->tid != job->sighting.tid;

	job->sighting = *latest;
	return is_new;
}

static bool identify(struct copier *copier, struct copy_job *job)
{
	struct tracked_image *image = job->image;
	struct sideband_file seen;

	if (job->is_retry)
		return file_has_stamp(&job->status, &image->stamp) || fail_overwritten(job);
	if (changed_since_mapping(copier, job))
		return fail_overwritten(job);
	if (!image->file.build_id_size && probe_file(job->fd, true, &seen) && seen.build_id_size)
		job->build_id = text_hex(seen.build_id, seen.build_id_size);
	__atomic_store_n(&image->watch, watches_add(copier->watches, job->fd), __ATOMIC_RELEASE);
	if (!image_watch(image) && !image->file.build_id_size)
		image_expire(image, TIME_MIN);
	return true;
}

static bool check_size(struct copier *copier, uint64_t size, GError **error)
{
	uint64_t max_size = __atomic_load_n(&copier->max_size, __ATOMIC_RELAXED);

	if (size > max_size)
		set_error(error, EFBIG,
			  "it is too large to keep: %" PRIu64
			  " bytes, and history.max_image_size is %" PRIu64,
			  size, max_size);
	return size <= max_size;
}

static bool open_file(struct copier *copier, struct copy_job *job)
{
	int64_t first_ns = job->sighting.at_ns;

	guarded_pool_expect(copier->guarded, WAIT_FOREIGN, job->image);
	do
		job->fd = mapped_file_open(&job->image->file, &job->sighting);
	while (job->fd < 0 && !job->is_retry && take_new_sighting(copier, job));
	job->sighting.at_ns = first_ns;
	if (job->fd < 0)
		return fail(&job->error, "it was gone, or had changed, before it could be opened");
	g_atomic_int_inc(&copier->open_files);
	if (fstat(job->fd, &job->status) < 0)
		return fail_errno(&job->error, "it could not be read");
	job->identified = identify(copier, job);
	job->space = job->space ?: MIN(job_size(job), (uint64_t)job->status.st_blocks * S_BLKSIZE);
	return job->identified && check_size(copier, job_size(job), &job->error) &&
	       held_files_check_quota(copier->held_files, job->space, job->purpose, &job->error);
}

/* After the copy. Timestamps are coarse, so the build id is checked again too. */
static bool check_unchanged(struct copy_job *job)
{
	const struct sideband_file *file = &job->image->file;
	const struct file_stamp stamp = file_stamp_of(&job->status);
	struct stat now;

	if (fstat(job->fd, &now) < 0)
		return fail_errno(&job->error, "it could not be read");
	if (timespec_ns(now.st_ctim) != timespec_ns(job->status.st_ctim))
		image_expire(job->image, TIME_MIN);
	if (!file_has_stamp(&now, &stamp) ||
	    (file->build_id_size && !mapped_file_matches(job->fd, file)))
		return fail_overwritten(job);
	return true;
}

/* Bytes count only once they are read, or a read that is stuck would hold up all the others. */
static bool make_buffer(struct copier *copier, struct copy_job *job)
{
	void *bytes = mmap(NULL, job_size(job), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	if (bytes == MAP_FAILED)
		return fail_errno(&job->error, "it could not be read");
	job->bytes = bytes;
	guarded_pool_expect(copier->guarded, WAIT_OWN, NULL);
	g_mutex_lock(&copier->lock);
	while (copier->buffered + job_size(job) > MAX_BUFFERED)
		g_cond_wait(&copier->progress, &copier->lock);
	g_mutex_unlock(&copier->lock);
	return true;
}

static bool read_file(struct copier *copier, struct copy_job *job)
{
	if (!make_buffer(copier, job))
		return false;
	guarded_pool_expect(copier->guarded, WAIT_FOREIGN, job->image);
	for (size_t done = 0; done < job_size(job);) {
		ssize_t n = pread(job->fd, (char *)job->bytes + done, job_size(job) - done,
				  (off_t)done);

		if (n < 0)
			return fail_errno(&job->error, "it could not be read");
		if (n == 0)
			return fail_overwritten(job);
		done += (size_t)n;
	}
	if (!check_unchanged(job))
		return false;
	close_file(copier, job);
	g_mutex_lock(&copier->lock);
	copier->buffered += job->buffered = job_size(job);
	g_mutex_unlock(&copier->lock);
	return true;
}

static void read_bpf(struct copier *copier, struct copy_job *job)
{
	AUTO(kcore) struct kcore *kcore = kcore_open(&job->error);
	size_t size = MIN(job->sighting.end - job->sighting.start, MAX_BPF_SIZE);

	if (kcore)
		job->image->code = kcore_read(kcore, job->sighting.start, size, &job->error);
	job->image->read_ns = perf_clock_now(copier->clock);
}

static void open_step(void *data, void *context)
{
	struct copier *copier = context;
	struct copy_job *job = data;

	if (job->image->kind == KIND_BPF) {
		read_bpf(copier, job);
		settle(copier, job);
	} else if (g_atomic_int_get(&copier->open_files) >= MAX_OPEN_FILES) {
		guarded_pool_push(copier->guarded, STEP_BULK, job);
	} else if (is_wanted(copier, job) && open_file(copier, job)) {
		guarded_pool_push(copier->guarded,
				  job_size(job) <= SMALL_FILE ? STEP_READ : STEP_BULK, job);
	} else {
		settle(copier, job);
	}
}

static void read_step(void *data, void *context)
{
	struct copier *copier = context;
	struct copy_job *job = data;

	if (is_wanted(copier, job) && read_file(copier, job))
		guarded_pool_push(copier->guarded, STEP_STORE, job);
	else
		settle(copier, job);
}

static void store_bytes(struct copier *copier, struct copy_job *job, const void *bytes, size_t size)
{
	g_autofree char *name = content_name(bytes, size);
	const struct original original = { name, size, content_space(bytes, size), bytes, -1 };

	if (job->content && strcmp(job->content, name) != 0) {
		fail_overwritten(job);
		return;
	}
	job->space = original.space;
	job->held_file = held_files_add(copier->held_files, &original, job->purpose, &job->error);
	job->content = job->content ?: g_steal_pointer(&name);
}

/* Every 64-bit process has the same vdso as we do. No quota applies to it. */
static void store_vdso(struct copier *copier, struct copy_job *job)
{
	job->identified = true;
	job->purpose = COPY_FOR_SESSION;
	store_bytes(copier, job, (const void *)getauxval(AT_SYSINFO_EHDR),
		    job->sighting.end - job->sighting.start);
}

static void store_step(void *data, void *context)
{
	struct copier *copier = context;
	struct copy_job *job = data;

	if (!job->image) {
		held_files_release(copier->held_files, job->held_file);
		g_free(job);
		return;
	}
	if (job->image->kind == KIND_VDSO)
		store_vdso(copier, job);
	else if (is_wanted(copier, job))
		store_bytes(copier, job, job->bytes, job_size(job));
	settle(copier, job);
}

/* It is read once for its name, since the pool may have it, and to know the room that it needs. */
static void copy_large_file(struct copier *copier, struct copy_job *job)
{
	guarded_pool_expect(copier->guarded, WAIT_MIXED, job->image);
	if (!job->content) {
		g_autofree char *name =
			content_examine(job->fd, job_size(job), &job->space, &job->error);

		if (!name || !check_unchanged(job))
			return;
		job->content = g_steal_pointer(&name);
		guarded_pool_expect(copier->guarded, WAIT_MIXED, job->image);
	}
	job->held_file = held_files_add(
		copier->held_files,
		&(struct original){ job->content, job_size(job), job->space, .fd = job->fd },
		job->purpose, &job->error);
}

static void copy_file(struct copier *copier, struct copy_job *job)
{
	if (job_size(job) > SMALL_FILE)
		copy_large_file(copier, job);
	else if (read_file(copier, job))
		store_bytes(copier, job, job->bytes, job_size(job));
}

static void bulk_step(void *data, void *context)
{
	struct copier *copier = context;
	struct copy_job *job = data;

	if (is_wanted(copier, job) && (job->fd >= 0 || open_file(copier, job)))
		copy_file(copier, job);
	settle(copier, job);
}

/* Open files first, since they keep a filesystem busy; then the most urgent, and the smallest. */
static int compare_jobs(const void *a, const void *b, void *context UNUSED)
{
	const struct copy_job *left = a, *right = b;
	uint64_t left_size = job_size(left) ?: left->sighting.end - left->sighting.start;
	uint64_t right_size = job_size(right) ?: right->sighting.end - right->sighting.start;

	if ((left->fd < 0) != (right->fd < 0))
		return left->fd < 0 ? 1 : -1;
	return COMPARE(right->purpose, left->purpose) ?: COMPARE(left_size, right_size);
}

struct copier *copier_new(struct held_files *held_files, struct watches *watches,
			  const struct perf_clock *clock)
{
	static const struct guarded_pool_task steps[N_STEPS] = {
		[STEP_OPEN] = { open_step, 2, NULL },
		[STEP_READ] = { read_step, 2, NULL },
		[STEP_STORE] = { store_step, 1, NULL },
		[STEP_BULK] = { bulk_step, 1, compare_jobs },
	};
	struct copier *copier = g_new0(struct copier, 1);

	copier->held_files = held_files;
	copier->watches = watches;
	copier->clock = clock;
	g_mutex_init(&copier->lock);
	g_cond_init(&copier->progress);
	copier->guarded = guarded_pool_new(steps, N_STEPS, copier, watches_fd(watches));
	return copier;
}

bool copier_stop(struct copier *copier)
{
	if (g_atomic_int_exchange(&copier->stopping, true))
		return !copier->guarded;
	room_close(held_files_room(copier->held_files));
	if (guarded_pool_finish(copier->guarded))
		copier->guarded = NULL;
	return !copier->guarded;
}

void copier_free(struct copier *copier)
{
	if (!copier)
		return;
	if (!copier_stop(copier))
		g_error("a copy is stuck");
	g_cond_clear(&copier->progress);
	g_mutex_clear(&copier->lock);
	g_free(copier);
}

void copier_set_max_size(struct copier *copier, uint64_t max_size)
{
	__atomic_store_n(&copier->max_size, max_size, __ATOMIC_RELAXED);
}

/* Under the lock. */
static void start_job(struct copier *copier, struct copy_job job, enum copy_step step)
{
	job.fd = -1;
	image_hold(&job.image->handle);
	copier->pending++;
	guarded_pool_push(copier->guarded, job.image->kind == KIND_VDSO ? STEP_STORE : step,
			  g_memdup2(&job, sizeof(job)));
}

void copier_add(struct copier *copier, struct tracked_image *image)
{
	HOLD(&copier->lock);

	start_job(copier, (struct copy_job){ image, image->sighting, .purpose = COPY_FOR_HISTORY },
		  image->scanned ? STEP_BULK : STEP_OPEN);
}

static bool may_fit(struct copier *copier, const struct tracked_image *image,
		    enum copy_purpose purpose)
{
	return image->kind == KIND_VDSO
		       ? room_may_have(held_files_room(copier->held_files), image->space, 0)
		       : held_files_may_take(copier->held_files, image->space, purpose);
}

/* Only a process that has the file mapped can bring back one that was not found by its path. */
static bool is_due(const struct tracked_image *image, enum copy_purpose purpose)
{
	return purpose == COPY_FOR_SESSION || g_get_monotonic_time() >= image->retry_us ||
	       (purpose == COPY_FOR_HISTORY && image->retry_us == INT64_MAX);
}

bool copier_retry(struct copier *copier, struct tracked_image *image,
		  const struct sighting *sighting, enum copy_purpose purpose)
{
	HOLD(&copier->lock);

	if (sighting && image->held_file)
		held_file_touch(image->held_file);
	if (!image->settled || !image->identified || held_file_is_present(image->held_file) ||
	    image_time_written(image) || !check_size(copier, image->stamp.size, NULL))
		return false;
	if (image->retrying || g_atomic_int_get(&copier->stopping) || !is_due(image, purpose) ||
	    !may_fit(copier, image, purpose))
		return true;
	image->retrying = true;
	image->retry_us = 0;
	start_job(copier,
		  (struct copy_job){ image, sighting ? *sighting : image->sighting, purpose,
				     .is_retry = true, .content = g_strdup(image->content),
				     .space = image->space },
		  purpose == COPY_FOR_LATER ? STEP_BULK : STEP_OPEN);
	return true;
}

void copier_return(struct copier *copier, struct tracked_image *image)
{
	HOLD(&copier->lock);

	if (!image->borrowed)
		return;
	image->borrowed = false;
	copier_discard(copier, g_steal_pointer(&image->held_file));
}

void copier_add_sighting(struct copier *copier, struct tracked_image *image,
			 const struct sighting *sighting)
{
	HOLD(&copier->lock);

	if (!image->settled)
		image->sighting = *sighting;
}

void copier_discard(struct copier *copier, struct held_file *held_file)
{
	struct copy_job *job = g_new0(struct copy_job, 1);

	job->held_file = held_file;
	guarded_pool_push(copier->guarded, STEP_STORE, job);
}

unsigned copier_pending(struct copier *copier)
{
	HOLD(&copier->lock);

	return copier->pending;
}

bool copier_wait(struct copier *copier, const struct tracked_image *image, int64_t deadline_us)
{
	HOLD(&copier->lock);

	while ((!image->settled || image->retrying) && g_get_monotonic_time() < deadline_us &&
	       !guarded_pool_is_stuck_on(copier->guarded, image))
		g_cond_wait_until(&copier->progress, &copier->lock,
				  g_get_monotonic_time() + PULSE_INTERVAL_US);
	return image->settled;
}

const char *copier_content(struct copier *copier, const struct tracked_image *image)
{
	HOLD(&copier->lock);

	return image->content;
}

bool copier_has_copy(struct copier *copier, const struct tracked_image *image)
{
	HOLD(&copier->lock);

	return held_file_is_present(image->held_file);
}

char *copier_why_missing(struct copier *copier, const struct tracked_image *image)
{
	HOLD(&copier->lock);

	return g_strdup(image->missing ?: "its copy was removed from the store");
}
