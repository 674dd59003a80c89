/* A new file must be opened before it can vanish, so the feed wakes at every record. That would be
 * dear in a storm of known programs, so waking has a budget; while it is spent the rings are read
 * on a timer instead.
 *
 * A record of a mapping has the file's inode or its build id, and neither alone tells files apart.
 * So two events write to each ring, one for each. The kernel writes their two records of a mapping
 * in a row, before the call that made it returns.
 */
#include "daemon/tracker/feed.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "daemon/runtime/allowance.h"
#include "daemon/tracker/switches.h"

#define RING_SIZE MIB
#define LARGEST_RECORD (PATH_MAX + 256)

#define WAKE_BURST 500
#define WAKES_PER_S 20
#define WAKES_PER_ALERT 100
#define LONGEST_PERIOD_US 20000
#define SHORTEST_PERIOD_US 1000

/* Bounds what is in doubt when a CPU comes back. */
#define OFFLINE_CHECK_US 250000

static const struct sideband_layout main_layout = {
	PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID, true, .no_build_ids = true
};
static const struct sideband_layout build_id_layout = {
	PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID, true, .no_build_ids = false
};

/* How the records end. */
struct trailer {
	int64_t time_ns;
	uint64_t event;
};

struct cpu_feed {
	struct record_ring *ring; /* NULL while the CPU is offline */
	uint64_t build_id_event;
	struct sideband half; /* a mapping's first record, without its strings; else all zeros */
	bool half_is_main;
	struct switch_ring switches;
	sd_event_source *source;
	int64_t opened_ns;
	int64_t complete_ns; /* no record from before this is missing */
	bool loss_reported;  /* ahead of the kernel's LOST record */
};

struct waiting_record {
	int64_t time_ns;
	size_t offset, size;
	struct sideband_file file; /* of a mapping, from both its records, without the path */
};

struct feed {
	sd_event *loop;
	const struct perf_clock *clock;
	struct feed_reader reader;
	struct cpu_feed *cpus;
	int n_cpus;
	GMutex switch_rings; /* held to replace one, and by other threads to read them */
	struct feed_counts counts;

	GByteArray *bytes;
	GArray *waiting;
	int64_t newest_ns;
	size_t fullest; /* the most that one ring held in this drain */

	struct allowance wakes;
	bool on_timer, alert;
	uint64_t period_us;
	sd_event_source *timer, *offline_timer;
};

static void report_loss(struct feed *feed, int64_t from_ns)
{
	struct sideband record = { .time_ns = perf_clock_now(feed->clock) };

	record.change = (struct change){ .kind = CHANGE_LOST,
					 .since_ns = from_ns,
					 .at_ns = record.time_ns };
	feed->reader.take(feed->reader.context, SIDEBAND_LOST, &record);
}

static void count_loss(struct feed *feed, struct cpu_feed *cpu, const uint8_t *bytes, size_t size)
{
	struct sideband record;

	sideband_parse(&main_layout, bytes, size, &record);
	cpu->half = (struct sideband){ 0 };
	feed->counts.lost_records += record.lost;
	if (!cpu->loss_reported)
		report_loss(feed, cpu->complete_ns);
	cpu->loss_reported = false;
}

/* Returns true, and sets @ret_file, at the second record of a mapping. */
static bool join_halves(struct cpu_feed *cpu, const uint8_t *bytes, size_t size, bool is_main,
			struct sideband_file *ret_file)
{
	const struct sideband first = cpu->half;
	const struct sideband_file *with_build_id;
	struct sideband second;

	cpu->half = (struct sideband){ 0 };
	if (sideband_parse(is_main ? &main_layout : &build_id_layout, bytes, size, &second) !=
	    SIDEBAND_MAP)
		return false;
	second.file.path = NULL;
	if (cpu->half_is_main == is_main || first.change.tid != second.change.tid ||
	    first.change.start != second.change.start || first.change.end != second.change.end) {
		cpu->half = second;
		cpu->half_is_main = is_main;
		return false;
	}
	with_build_id = is_main ? &first.file : &second.file;
	*ret_file = is_main ? second.file : first.file;
	ret_file->build_id_size = with_build_id->build_id_size;
	memcpy(ret_file->build_id, with_build_id->build_id, BUILD_ID_MAX);
	return true;
}

/* Queue the records from @start on. Up to @safe_end, the ring had room for any record. */
static void queue_records(struct feed *feed, struct cpu_feed *cpu, size_t start, size_t safe_end)
{
	const uint8_t *bytes = feed->bytes->data;

	for (size_t at = start, size; (size = record_size_at(bytes, feed->bytes->len, at));
	     at += size) {
		struct waiting_record record = { .offset = at, .size = size };
		const uint32_t type = ((const struct perf_event_header *)(bytes + at))->type;
		struct trailer trailer;
		bool is_main;

		if (type == PERF_RECORD_LOST) {
			count_loss(feed, cpu, bytes + at, size);
			continue;
		}
		memcpy(&trailer, bytes + at + size - sizeof(trailer), sizeof(trailer));
		is_main = trailer.event != cpu->build_id_event;
		if (type == PERF_RECORD_MMAP2
			    ? !join_halves(cpu, bytes + at, size, is_main, &record.file)
			    : !is_main)
			continue;
		record.time_ns = trailer.time_ns;
		g_array_append_val(feed->waiting, record);
		feed->newest_ns = MAX(feed->newest_ns, record.time_ns);
		if (at + size <= safe_end)
			cpu->complete_ns = record.time_ns;
	}
}

/* The kernel tells of a loss only with that CPU's next record, which may be after a snapshot. So a
 * ring that came close to full counts as a loss at once.
 */
static void read_ring(struct feed *feed, struct cpu_feed *cpu)
{
	struct record_ring *ring = cpu->ring;
	uint64_t tail = ring->control->data_tail, head = record_ring_head(ring);
	size_t start = feed->bytes->len, size = head - tail, room = ring->size - LARGEST_RECORD;
	bool filled;

	if (!size)
		return;
	g_byte_array_set_size(feed->bytes, (unsigned)(start + size));
	record_ring_copy(ring, tail, feed->bytes->data + start, size);
	__atomic_store_n(&ring->control->data_tail, head, __ATOMIC_SEQ_CST);
	filled = record_ring_head(ring) - tail > room;
	queue_records(feed, cpu, start, start + room);
	feed->fullest = MAX(feed->fullest, size);
	if (filled) {
		report_loss(feed, cpu->complete_ns);
		cpu->loss_reported = true;
	}
}

static void read_rings(struct feed *feed)
{
	for (int i = 0; i < feed->n_cpus; i++)
		if (feed->cpus[i].ring)
			read_ring(feed, &feed->cpus[i]);
}

static int compare_times(const void *a, const void *b)
{
	const struct waiting_record *left = a, *right = b;

	return (left->time_ns > right->time_ns) - (left->time_ns < right->time_ns);
}

static void drop_records(struct feed *feed, unsigned count)
{
	size_t first = feed->bytes->len;

	g_array_remove_range(feed->waiting, 0, count);
	for (unsigned i = 0; i < feed->waiting->len; i++)
		first = MIN(first, g_array_index(feed->waiting, struct waiting_record, i).offset);
	for (unsigned i = 0; i < feed->waiting->len; i++)
		g_array_index(feed->waiting, struct waiting_record, i).offset -= first;
	g_byte_array_remove_range(feed->bytes, 0, (unsigned)first);
}

static void hand_over(struct feed *feed, int64_t until_ns)
{
	unsigned count = 0;

	g_array_sort(feed->waiting, compare_times);
	feed->reader.begin(feed->reader.context);
	for (; count < feed->waiting->len; count++) {
		const struct waiting_record *next =
			&g_array_index(feed->waiting, struct waiting_record, count);
		struct sideband record;
		enum sideband_type type;

		if (next->time_ns > until_ns)
			break;
		type = sideband_parse(&main_layout, feed->bytes->data + next->offset, next->size,
				      &record);
		if (type == SIDEBAND_MAP) {
			const char *path = record.file.path;

			record.file = next->file;
			record.file.path = path;
		}
		feed->reader.take(feed->reader.context, type, &record);
	}
	feed->counts.records += count;
	drop_records(feed, count);
}

static void set_timer(sd_event_source *timer, uint64_t delay_us)
{
	sd_event_source_set_time_relative(timer, delay_us);
	sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}

/* Whatever a record depends on was written before it. So after a second look at all rings, nothing
 * that the records of the first look depend on is missing. Newer records wait for the next drain.
 */
void feed_drain(struct feed *feed)
{
	int64_t until_ns;

	feed->fullest = 0;
	read_rings(feed);
	if (!feed->waiting->len)
		return;
	until_ns = feed->newest_ns;
	read_rings(feed);
	hand_over(feed, until_ns);
	if (feed->waiting->len && !feed->on_timer)
		set_timer(feed->timer, 0);
}

void feed_stay_alert(struct feed *feed)
{
	allowance_add(&feed->wakes, WAKES_PER_ALERT);
	feed->alert = true;
}

static void use_timer(struct feed *feed, bool on_timer)
{
	feed->on_timer = on_timer;
	for (int i = 0; i < feed->n_cpus; i++)
		if (feed->cpus[i].source)
			sd_event_source_set_enabled(feed->cpus[i].source,
						    on_timer ? SD_EVENT_OFF : SD_EVENT_ON);
}

/* Short enough that the ring, filling as it just did, keeps most of its room. */
static void wait_on_timer(struct feed *feed)
{
	uint64_t period_us = feed->period_us * (RING_SIZE / 8) / MAX(feed->fullest, 1);

	feed->period_us = CLAMP(period_us, SHORTEST_PERIOD_US, LONGEST_PERIOD_US);
	set_timer(feed->timer, feed->period_us);
}

static int on_records(sd_event_source *source UNUSED, int fd UNUSED, uint32_t events UNUSED,
		      void *data)
{
	struct feed *feed = data;

	feed_drain(feed);
	if (!allowance_take(&feed->wakes, perf_clock_now(feed->clock))) {
		use_timer(feed, true);
		feed->period_us = SHORTEST_PERIOD_US;
		set_timer(feed->timer, feed->period_us);
	}
	return 0;
}

static int on_timer(sd_event_source *source UNUSED, uint64_t now_us UNUSED, void *data)
{
	struct feed *feed = data;

	feed->alert = false;
	feed_drain(feed);
	if (!feed->on_timer)
		return 0;
	if (!feed->alert && (feed->fullest || feed->period_us < LONGEST_PERIOD_US)) {
		wait_on_timer(feed);
		return 0;
	}
	/* Adding a perf event to epoll swallows the wake-up that it has pending. */
	use_timer(feed, false);
	feed_drain(feed);
	return 0;
}

static void close_cpu(struct feed *feed, struct cpu_feed *cpu)
{
	feed->counts.cpus -= cpu->ring != NULL;
	cpu->source = sd_event_source_disable_unref(cpu->source);
	g_clear_pointer(&cpu->ring, record_ring_free);
}

static bool open_switches(struct feed *feed, int number, GError **error)
{
	g_autoptr(GMutexLocker) locker UNUSED = g_mutex_locker_new(&feed->switch_rings);

	return switch_ring_open(&feed->cpus[number].switches, number, feed->clock, error);
}

static bool open_cpu(struct feed *feed, int number, GError **error)
{
	const struct perf_event_attr build_ids = { .sample_type = build_id_layout.sample_type,
						   .mmap = true,
						   .mmap2 = true,
						   .build_id = true };
	struct perf_event_attr attr = { .sample_type = main_layout.sample_type,
					.mmap = true,
					.mmap2 = true,
					.comm = true,
					.comm_exec = true,
					.task = true,
					.ksymbol = true,
					.watermark = true,
					.wakeup_watermark = 1 };
	AUTO(record_ring)
	struct record_ring *ring = record_ring_open(attr, number, RING_SIZE, error);
	struct cpu_feed *cpu = &feed->cpus[number];
	int result;

	if (!ring || !record_ring_share(ring, build_ids, number, &cpu->build_id_event, error) ||
	    !open_switches(feed, number, error))
		return false;
	result = sd_event_add_io(feed->loop, &cpu->source, ring->fd, EPOLLIN, on_records, feed);
	if (result < 0)
		return fail(error, "cannot wait for records: %s", g_strerror(-result));
	if (feed->on_timer)
		sd_event_source_set_enabled(cpu->source, SD_EVENT_OFF);
	set_timer(feed->timer, 0);
	cpu->ring = g_steal_pointer(&ring);
	cpu->half = (struct sideband){ 0 };
	cpu->opened_ns = perf_clock_now(feed->clock) - record_ring_age(cpu->ring);
	feed->counts.cpus++;
	return true;
}

static void notice_departure(struct feed *feed, struct cpu_feed *cpu)
{
	int64_t age_ns = record_ring_age(cpu->ring);

	if (record_ring_age(cpu->ring) != age_ns)
		return;
	/* Two readings can agree on a coarse clock, so the event must also have fallen behind. */
	if (cpu->opened_ns + age_ns > perf_clock_now(feed->clock) - NS_PER_MS)
		return;
	feed_drain(feed);
	cpu->complete_ns = cpu->switches.until_ns = cpu->opened_ns + age_ns;
	close_cpu(feed, cpu);
}

static void notice_arrival(struct feed *feed, int number)
{
	struct cpu_feed *cpu = &feed->cpus[number];
	int64_t now_ns = perf_clock_now(feed->clock);
	g_autoptr(GError) error = NULL;

	if (open_cpu(feed, number, &error) || error->code != ENODEV)
		report_loss(feed, cpu->complete_ns);
	cpu->complete_ns = now_ns;
}

/* Opening an event is the test, but a dear one where most possible CPUs are never there. */
static void notice_arrivals(struct feed *feed)
{
	int64_t now_ns = perf_clock_now(feed->clock);
	bool all_known = sysconf(_SC_NPROCESSORS_ONLN) == feed->counts.cpus;

	for (int i = 0; i < feed->n_cpus; i++) {
		if (!feed->cpus[i].ring && all_known)
			feed->cpus[i].complete_ns = now_ns;
		else if (!feed->cpus[i].ring)
			notice_arrival(feed, i);
	}
	if ((int)feed->counts.cpus < feed->n_cpus)
		set_timer(feed->offline_timer, OFFLINE_CHECK_US);
}

void feed_check_cpus(struct feed *feed)
{
	for (int i = 0; i < feed->n_cpus; i++)
		if (feed->cpus[i].ring)
			notice_departure(feed, &feed->cpus[i]);
	if ((int)feed->counts.cpus < feed->n_cpus)
		notice_arrivals(feed);
}

static int on_offline_timer(sd_event_source *source UNUSED, uint64_t now_us UNUSED, void *feed)
{
	notice_arrivals(feed);
	return 0;
}

static bool open_cpus(struct feed *feed, GError **error)
{
	if (sd_event_add_time_relative(feed->loop, &feed->timer, CLOCK_MONOTONIC, 0, 1, on_timer,
				       feed) < 0 ||
	    sd_event_add_time_relative(feed->loop, &feed->offline_timer, CLOCK_MONOTONIC, 0,
				       OFFLINE_CHECK_US / 4, on_offline_timer, feed) < 0)
		return fail(error, "cannot make a timer");
	for (int i = 0; i < feed->n_cpus; i++) {
		g_autoptr(GError) cause = NULL;

		feed->cpus[i].complete_ns = perf_clock_now(feed->clock);
		if (!open_cpu(feed, i, &cause) && cause->code != ENODEV) {
			g_propagate_error(error, g_steal_pointer(&cause));
			return false;
		}
	}
	return true;
}

struct feed *feed_start(sd_event *loop, const struct perf_clock *clock,
			const struct feed_reader *reader, GError **error)
{
	struct feed *feed = g_new0(struct feed, 1);

	feed->loop = loop;
	feed->clock = clock;
	feed->reader = *reader;
	feed->n_cpus = (int)sysconf(_SC_NPROCESSORS_CONF);
	feed->cpus = g_new0(struct cpu_feed, (size_t)feed->n_cpus);
	feed->bytes = g_byte_array_new();
	feed->waiting = g_array_new(false, false, sizeof(struct waiting_record));
	feed->wakes = allowance_new(WAKE_BURST, WAKES_PER_S);
	if (!open_cpus(feed, error))
		g_clear_pointer(&feed, feed_free);
	return feed;
}

void feed_free(struct feed *feed)
{
	if (!feed)
		return;
	for (int i = 0; i < feed->n_cpus; i++) {
		close_cpu(feed, &feed->cpus[i]);
		record_ring_free(feed->cpus[i].switches.ring);
	}
	sd_event_source_disable_unref(feed->timer);
	sd_event_source_disable_unref(feed->offline_timer);
	g_byte_array_unref(feed->bytes);
	g_array_unref(feed->waiting);
	g_free(feed->cpus);
	g_free(feed);
}

struct feed_counts feed_counts(const struct feed *feed)
{
	return feed->counts;
}

GPtrArray *feed_copy_switches(const struct feed *feed)
{
	GPtrArray *copies = g_ptr_array_new_with_free_func(g_free);

	for (int i = 0; i < feed->n_cpus; i++)
		if (feed->cpus[i].switches.ring)
			g_ptr_array_add(copies,
					switch_ring_copy(&feed->cpus[i].switches, feed->clock));
	return copies;
}

void feed_find_cpus(struct feed *feed, int pid, cpu_set_t *cpus)
{
	if (!g_mutex_trylock(&feed->switch_rings))
		return;
	for (int i = 0; i < feed->n_cpus; i++)
		if (feed->cpus[i].switches.ring &&
		    switch_ring_last_pid(&feed->cpus[i].switches) == pid)
			CPU_SET((size_t)i, cpus);
	g_mutex_unlock(&feed->switch_rings);
}
