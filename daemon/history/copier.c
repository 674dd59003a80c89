/* A file can vanish or be overwritten at any moment, and while we hold it open its filesystem is
 * busy. So each step that may be slow has threads of its own, and cannot delay the one before:
 *
 *   open -> read (small files, into memory; then closed) -> store
 *        -> bulk (large files, straight into the pool; then what /proc showed to be mapped)
 */
#include "daemon/history/copier.h"

#include <errno.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/history/crew.h"
#include "daemon/history/errand.h"
#include "daemon/history/kcore.h"

#define SMALL_FILE (8 * MIB)
#define MAX_BUFFERED (16 * MIB)
#define MAX_OPEN_FILES 512
#define MAX_BPF_SIZE (4 * MIB)
#define RETRY_NS (10 * NS_PER_S)

enum step { STEP_OPEN, STEP_READ, STEP_STORE, STEP_BULK, N_STEPS };

struct copier {
	struct holdings *holdings;
	struct watches *watches;
	const struct perf_clock *clock;
	struct crew *crew;
	uint64_t max_size; /* atomic */
	int stopping;	   /* atomic */
	int open_files;	   /* atomic */

	GMutex lock;
	GCond progress;
	unsigned pending;
	size_t buffered; /* read, and not yet stored */
};

struct job {
	struct image *image; /* NULL to discard `content` */
	struct sighting sighting;
	int fd;
	struct stat status; /* when it was opened */
	void *bytes;	    /* the file's, in pages of their own, which go back to the system */
	size_t buffered;
	char *content, *build_id;
	struct watch *watch;
	GError *error;
};

static size_t job_size(const struct job *job)
{
	return (size_t)job->status.st_size;
}

static void close_file(struct copier *copier, struct job *job)
{
	if (job->fd >= 0) {
		g_atomic_int_add(&copier->open_files, -1);
		crew_expect(copier->crew, WAIT_FOREIGN, job->image);
		close_fd(&job->fd);
	}
	crew_expect(copier->crew, WAIT_OWN, NULL);
}

static void settle(struct copier *copier, struct job *job)
{
	struct image *image = job->image;

	close_file(copier, job);
	if (job->error && !job->watch)
		image_expire(image, TIME_MIN);
	else if (job->error && job->error->code != EFBIG)
		image_expire(image,
			     MIN(image->expires_ns, perf_clock_now(copier->clock) + RETRY_NS));
	if (job->bytes)
		munmap(job->bytes, job_size(job));

	g_mutex_lock(&copier->lock);
	image->content = job->content;
	image->missing = job->error ? g_strdup(job->error->message) : NULL;
	image->build_id = job->build_id;
	image->watch = job->watch;
	__atomic_store_n(&image->settled, true, __ATOMIC_RELEASE);
	copier->buffered -= job->buffered;
	copier->pending--;
	g_cond_broadcast(&copier->progress);
	g_mutex_unlock(&copier->lock);

	image_release(&image->handle);
	g_clear_error(&job->error);
	g_free(job);
}

static bool is_wanted(struct copier *copier, struct job *job)
{
	if (g_atomic_int_get(&copier->stopping) || g_atomic_int_get(&job->image->handle.users) == 1)
		return fail(&job->error, "it was no longer needed");
	return true;
}

static int64_t timespec_ns(struct timespec time)
{
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

/* A time in the future says only that the file's server has another clock. */
static bool is_since_mapping(const struct copier *copier, const struct job *job,
			     struct timespec time)
{
	int64_t time_ns = timespec_ns(time) + perf_clock_offset(copier->clock, CLOCK_REALTIME);

	return time_ns > job->sighting.at_ns && time_ns <= perf_clock_now(copier->clock);
}

static bool changed_since_mapping(const struct copier *copier, const struct job *job)
{
	if (job->image->file.build_id_size)
		return false;
	return is_since_mapping(copier, job, job->status.st_mtim) ||
	       (job->status.st_nlink && is_since_mapping(copier, job, job->status.st_ctim));
}

static bool take_new_sighting(struct copier *copier, struct job *job)
{
	HOLD(&copier->lock);
	const struct sighting *latest = &job->image->sighting;
	bool is_new = latest->at_ns != job->sighting.at_ns || latest->tid != job->sighting.tid;

	job->sighting = *latest;
	return is_new;
}

static bool open_file(struct copier *copier, struct job *job)
{
	uint64_t max_size = __atomic_load_n(&copier->max_size, __ATOMIC_RELAXED);
	struct sideband_file seen;
	int64_t first_ns = job->sighting.at_ns;

	crew_expect(copier->crew, WAIT_FOREIGN, job->image);
	do
		job->fd = mapped_file_open(&job->image->file, &job->sighting);
	while (job->fd < 0 && take_new_sighting(copier, job));
	job->sighting.at_ns = first_ns;
	if (job->fd < 0)
		return fail(&job->error, "it was gone, or had changed, before it could be opened");
	g_atomic_int_inc(&copier->open_files);
	if (fstat(job->fd, &job->status) < 0)
		return fail_errno(&job->error, "it could not be read");
	if (changed_since_mapping(copier, job))
		return fail(&job->error, "it was overwritten before it could be copied");
	if (!job->image->file.build_id_size && probe_file(job->fd, true, &seen) &&
	    seen.build_id_size)
		job->build_id = text_hex(seen.build_id, seen.build_id_size);
	job->watch = watches_add(copier->watches, job->fd);
	if (!job->watch && !job->image->file.build_id_size)
		image_expire(job->image, TIME_MIN);
	if (job_size(job) > max_size)
		set_error(&job->error, EFBIG,
			  "it is too large to keep: %zu bytes, and history.max_image_size is "
			  "%" PRIu64,
			  job_size(job), max_size);
	return !job->error;
}

/* After the copy. Timestamps are coarse, so the build id is checked again too. */
static bool check_unchanged(struct job *job)
{
	const struct sideband_file *file = &job->image->file;
	struct stat now;

	if (fstat(job->fd, &now) < 0)
		return fail_errno(&job->error, "it could not be read");
	if (timespec_ns(now.st_ctim) != timespec_ns(job->status.st_ctim))
		image_expire(job->image, TIME_MIN);
	if (now.st_size != job->status.st_size ||
	    timespec_ns(now.st_mtim) != timespec_ns(job->status.st_mtim) ||
	    (file->build_id_size && !mapped_file_matches(job->fd, file)))
		return fail(&job->error, "it was overwritten before it could be copied");
	return true;
}

/* Bytes count only once they are read, or a read that is stuck would hold up all the others. */
static bool make_buffer(struct copier *copier, struct job *job)
{
	void *bytes = mmap(NULL, job_size(job), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	if (bytes == MAP_FAILED)
		return fail_errno(&job->error, "it could not be read");
	job->bytes = bytes;
	crew_expect(copier->crew, WAIT_OWN, NULL);
	g_mutex_lock(&copier->lock);
	while (copier->buffered + job_size(job) > MAX_BUFFERED)
		g_cond_wait(&copier->progress, &copier->lock);
	g_mutex_unlock(&copier->lock);
	return true;
}

static bool read_file(struct copier *copier, struct job *job)
{
	if (!make_buffer(copier, job))
		return false;
	crew_expect(copier->crew, WAIT_FOREIGN, job->image);
	for (size_t done = 0; done < job_size(job);) {
		ssize_t n = pread(job->fd, (char *)job->bytes + done, job_size(job) - done,
				  (off_t)done);

		if (n < 0)
			return fail_errno(&job->error, "it could not be read");
		if (n == 0)
			return fail(&job->error, "it was overwritten before it could be copied");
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

static void read_bpf(struct copier *copier, struct job *job)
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
	struct job *job = data;

	if (job->image->kind == KIND_BPF) {
		read_bpf(copier, job);
		settle(copier, job);
	} else if (g_atomic_int_get(&copier->open_files) >= MAX_OPEN_FILES) {
		crew_push(copier->crew, STEP_BULK, job);
	} else if (is_wanted(copier, job) && open_file(copier, job)) {
		crew_push(copier->crew, job_size(job) <= SMALL_FILE ? STEP_READ : STEP_BULK, job);
	} else {
		settle(copier, job);
	}
}

static void read_step(void *data, void *context)
{
	struct copier *copier = context;
	struct job *job = data;

	if (is_wanted(copier, job) && read_file(copier, job))
		crew_push(copier->crew, STEP_STORE, job);
	else
		settle(copier, job);
}

/* Every 64-bit process has the same vdso as we do. */
static void store_vdso(struct copier *copier, struct job *job)
{
	const void *own = (const void *)getauxval(AT_SYSINFO_EHDR);

	job->content = holdings_add_essential(copier->holdings, own,
					      job->sighting.end - job->sighting.start, &job->error);
}

static void store_step(void *data, void *context)
{
	struct copier *copier = context;
	struct job *job = data;

	if (!job->image) {
		holdings_release(copier->holdings, job->content);
		g_free(job->content);
		g_free(job);
		return;
	}
	if (job->image->kind == KIND_VDSO)
		store_vdso(copier, job);
	else if (is_wanted(copier, job))
		job->content =
			holdings_add(copier->holdings, job->bytes, job_size(job), &job->error);
	settle(copier, job);
}

static void copy_file(struct copier *copier, struct job *job)
{
	if (job_size(job) <= SMALL_FILE) {
		if (read_file(copier, job))
			job->content = holdings_add(copier->holdings, job->bytes, job_size(job),
						    &job->error);
		return;
	}
	crew_expect(copier->crew, WAIT_MIXED, job->image);
	job->content = holdings_add_fd(copier->holdings, job->fd, job_size(job), &job->error);
	if (job->content && !check_unchanged(job)) {
		holdings_release(copier->holdings, job->content);
		g_clear_pointer(&job->content, g_free);
	}
}

static void bulk_step(void *data, void *context)
{
	struct copier *copier = context;
	struct job *job = data;

	if (is_wanted(copier, job) && (job->fd >= 0 || open_file(copier, job)))
		copy_file(copier, job);
	settle(copier, job);
}

/* Open files first, since they keep a filesystem busy; then the smallest. */
static int compare_jobs(const void *a, const void *b, void *context UNUSED)
{
	const struct job *left = a, *right = b;
	uint64_t left_size = job_size(left) ?: left->sighting.end - left->sighting.start;
	uint64_t right_size = job_size(right) ?: right->sighting.end - right->sighting.start;

	if ((left->fd < 0) != (right->fd < 0))
		return left->fd < 0 ? 1 : -1;
	return (left_size > right_size) - (left_size < right_size);
}

struct copier *copier_new(struct holdings *holdings, struct watches *watches,
			  const struct perf_clock *clock)
{
	static const struct crew_task steps[N_STEPS] = {
		[STEP_OPEN] = { open_step, 2, NULL },
		[STEP_READ] = { read_step, 2, NULL },
		[STEP_STORE] = { store_step, 1, NULL },
		[STEP_BULK] = { bulk_step, 1, compare_jobs },
	};
	struct copier *copier = g_new0(struct copier, 1);

	copier->holdings = holdings;
	copier->watches = watches;
	copier->clock = clock;
	g_mutex_init(&copier->lock);
	g_cond_init(&copier->progress);
	copier->crew = crew_new(steps, N_STEPS, copier, watches_fd(watches));
	return copier;
}

bool copier_stop(struct copier *copier)
{
	if (g_atomic_int_exchange(&copier->stopping, true))
		return !copier->crew;
	if (crew_finish(copier->crew))
		copier->crew = NULL;
	return !copier->crew;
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

void copier_add(struct copier *copier, struct image *image)
{
	struct job *job = g_new0(struct job, 1);
	enum step step = image->sighting.scanned ? STEP_BULK : STEP_OPEN;

	job->image = image;
	job->sighting = image->sighting;
	job->fd = -1;
	image_hold(&image->handle);
	g_mutex_lock(&copier->lock);
	copier->pending++;
	g_mutex_unlock(&copier->lock);
	crew_push(copier->crew, image->kind == KIND_VDSO ? STEP_STORE : step, job);
}

void copier_add_sighting(struct copier *copier, struct image *image,
			 const struct sighting *sighting)
{
	HOLD(&copier->lock);

	if (!image->settled)
		image->sighting = *sighting;
}

void copier_discard(struct copier *copier, char *name)
{
	struct job *job = g_new0(struct job, 1);

	job->content = name;
	crew_push(copier->crew, STEP_STORE, job);
}

unsigned copier_pending(struct copier *copier)
{
	HOLD(&copier->lock);

	return copier->pending;
}

bool copier_wait(struct copier *copier, const struct image *image, int64_t deadline_us)
{
	HOLD(&copier->lock);

	while (!image->settled && g_get_monotonic_time() < deadline_us &&
	       !crew_is_stuck_on(copier->crew, image))
		g_cond_wait_until(&copier->progress, &copier->lock,
				  g_get_monotonic_time() + PULSE_INTERVAL_US);
	return image->settled;
}
