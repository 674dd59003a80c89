#include "daemon/images/room.h"

#include <errno.h>
#include <sys/statvfs.h>

#include "common/base/units.h"

#define PASS_PATIENCE_US (3 * G_USEC_PER_SEC)
/* Where going on without the pass would lose the copy or the session. */
#define LONG_PATIENCE_US (30 * G_USEC_PER_SEC)
#define POLL_US (G_USEC_PER_SEC / 10)
/* After a refusal, how long the disk is looked at every second, and no pass is tried again. */
#define SHORTAGE_US (10 * G_USEC_PER_SEC)

/* Copies beyond their half leave one part in this many for the next sessions. */
#define HEADROOM_PARTS 16

struct room {
	const char *path;
	GMutex lock;
	GCond changed;
	struct store_config bounds;
	uint64_t disk_size, free, used, reserved;
	uint64_t added, added_before_pass; /* ever */
	bool measured, closed, pass_is_long;

	uint64_t passes_begun, passes_ended;
	int64_t pass_due_us, short_until_us, futile_until_us;
	uint64_t futile_size;
	struct room_demand demand;
};

static uint64_t less(uint64_t from, uint64_t amount)
{
	return from - MIN(from, amount);
}

uint64_t room_capacity(const struct room_figures *figures)
{
	if (!figures->has_size)
		return figures->max_size;
	return MIN(figures->max_size, less(figures->used + figures->free, figures->keep_free));
}

struct room *room_new(const char *path)
{
	struct room *room = g_new0(struct room, 1);

	room->path = path;
	g_mutex_init(&room->lock);
	g_cond_init(&room->changed);
	return room;
}

void room_free(struct room *room)
{
	if (!room)
		return;
	g_cond_clear(&room->changed);
	g_mutex_clear(&room->lock);
	g_free(room);
}

void room_close(struct room *room)
{
	HOLD(&room->lock);

	room->closed = true;
	g_cond_broadcast(&room->changed);
}

void room_set_bounds(struct room *room, const struct store_config *bounds)
{
	HOLD(&room->lock);

	room->bounds = *bounds;
	room->futile_until_us = 0;
}

static void account(struct room *room, int64_t bytes)
{
	const uint64_t amount = (uint64_t)ABS(bytes);

	room->added += bytes > 0 ? amount : 0;
	room->used = bytes > 0 ? room->used + amount : less(room->used, amount);
	room->free = bytes > 0 ? less(room->free, amount) : room->free + amount;
}

void room_account(struct room *room, int64_t bytes)
{
	HOLD(&room->lock);

	account(room, bytes);
}

void room_forget_refusals(struct room *room)
{
	HOLD(&room->lock);

	room->futile_until_us = 0;
}

void room_schedule_pass(struct room *room, int64_t delay_ns)
{
	HOLD(&room->lock);

	room->pass_due_us = MIN(room->pass_due_us, g_get_monotonic_time() + delay_ns / NS_PER_US);
	g_cond_broadcast(&room->changed);
}

static uint64_t in_bytes(struct disk_amount amount, uint64_t disk_size)
{
	return amount.percent > 0 && disk_size
		       ? MIN((uint64_t)(amount.percent / 100 * (double)disk_size), amount.bytes)
		       : amount.bytes;
}

static struct room_figures figures_of(const struct room *room)
{
	return (struct room_figures){
		room->used,
		room->free,
		in_bytes(room->bounds.max_size, room->disk_size),
		room->disk_size ? in_bytes(room->bounds.keep_free, room->disk_size) : 0,
		room->disk_size > 0,
	};
}

static uint64_t capacity_of(const struct room *room)
{
	const struct room_figures figures = figures_of(room);

	return room_capacity(&figures);
}

static uint64_t unused(const struct room *room)
{
	return room->measured ? less(capacity_of(room), room->used + room->reserved) : 0;
}

/* Without the lock, which the main loop takes too. What is added meanwhile may count twice. */
static bool look_at_disk(struct room *room)
{
	const uint64_t added = room->added;
	struct statvfs disk;
	int code;

	g_mutex_unlock(&room->lock);
	code = statvfs(room->path, &disk) < 0 ? errno : 0;
	g_mutex_lock(&room->lock);
	room->disk_size = code ? room->disk_size : disk.f_blocks * disk.f_frsize;
	room->free = code ? 0 : less(disk.f_bavail * disk.f_frsize, room->added - added);
	errno = code;
	return !code;
}

bool room_read(struct room *room, struct room_figures *ret_figures, GError **error)
{
	HOLD(&room->lock);

	if (!look_at_disk(room))
		return fail_errno(error, "cannot measure the disk of %s", room->path);
	*ret_figures = figures_of(room);
	return true;
}

static bool is_within_half(const struct room *room, uint64_t size, uint64_t beside)
{
	return size <= less(capacity_of(room) / 2, beside);
}

static bool fits(const struct room *room, uint64_t size, uint64_t beside)
{
	return room->measured &&
	       size <= less(unused(room), is_within_half(room, size, beside)
						  ? 0
						  : capacity_of(room) / HEADROOM_PARTS);
}

static bool pass_may_help(const struct room *room, uint64_t size, uint64_t beside)
{
	return is_within_half(room, size, beside) &&
	       (size < room->futile_size || g_get_monotonic_time() >= room->futile_until_us);
}

static void note_shortage(struct room *room)
{
	const int64_t now_us = g_get_monotonic_time();

	if (room->short_until_us <= now_us)
		g_cond_broadcast(&room->changed);
	room->short_until_us = now_us + SHORTAGE_US;
}

bool room_may_have(struct room *room, uint64_t size, uint64_t beside)
{
	HOLD(&room->lock);

	if (fits(room, size, beside) || pass_may_help(room, size, beside))
		return true;
	note_shortage(room);
	return false;
}

/* Returns whether it has ended. */
static bool await_pass(struct room *room)
{
	const int64_t deadline_us = g_get_monotonic_time() + PASS_PATIENCE_US;
	const uint64_t pass = room->passes_begun + 1;

	room->pass_due_us = 0;
	g_cond_broadcast(&room->changed);
	while (room->passes_ended < pass && !room->closed && !room->pass_is_long &&
	       g_cond_wait_until(&room->changed, &room->lock, deadline_us))
		;
	look_at_disk(room);
	return room->passes_ended >= pass;
}

static void await_measurement(struct room *room)
{
	const int64_t deadline_us = g_get_monotonic_time() + LONG_PATIENCE_US;

	while (!room->measured && !room->passes_ended && !room->closed &&
	       g_cond_wait_until(&room->changed, &room->lock, deadline_us))
		;
}

bool room_take(struct room *room, uint64_t size, uint64_t beside, GError **error)
{
	HOLD(&room->lock);

	await_measurement(room);
	if (!look_at_disk(room) || !room->measured)
		return fail(error, "the store %s could not be measured", room->path);
	if (!fits(room, size, beside) && pass_may_help(room, size, beside)) {
		room->demand.copies += size;
		if (await_pass(room) && !fits(room, size, beside)) {
			room->futile_size = size;
			room->futile_until_us = g_get_monotonic_time() + SHORTAGE_US;
		}
	}
	if (fits(room, size, beside)) {
		room->reserved += size;
		return true;
	}
	note_shortage(room);
	set_error(error, EDQUOT, "its %s did not fit within store.%s", format_size(size).text,
		  capacity_of(room) < figures_of(room).max_size ? "keep_free" : "max_size");
	return false;
}

void room_settle(struct room *room, uint64_t size, bool written)
{
	HOLD(&room->lock);

	room->reserved -= size;
	account(room, written ? (int64_t)size : 0);
}

void room_prepare(struct room *room, uint64_t size)
{
	const int64_t deadline_us = g_get_monotonic_time() + LONG_PATIENCE_US;
	HOLD(&room->lock);

	if (look_at_disk(room) && room->measured && size <= unused(room))
		return;
	room->demand.session = MAX(room->demand.session, size);
	if (await_pass(room))
		return;
	while (look_at_disk(room) && room->disk_size && room->free < size && !room->closed &&
	       room->passes_ended < room->passes_begun && g_get_monotonic_time() < deadline_us)
		g_cond_wait_until(&room->changed, &room->lock, g_get_monotonic_time() + POLL_US);
}

void room_restore(struct room *room, uint64_t bytes)
{
	HOLD(&room->lock);

	room->demand.grown += bytes;
	await_pass(room);
}

bool room_begin_pass(struct room *room, struct room_demand *ret_demand)
{
	HOLD(&room->lock);

	for (int64_t now_us;
	     !room->closed && (now_us = g_get_monotonic_time()) < room->pass_due_us;) {
		const bool is_short = now_us < room->short_until_us;

		if (!g_cond_wait_until(&room->changed, &room->lock,
				       is_short ? MIN(room->pass_due_us, now_us + G_USEC_PER_SEC)
						: room->pass_due_us))
			look_at_disk(room);
	}
	room->passes_begun++;
	room->pass_due_us = INT64_MAX;
	room->added_before_pass = room->added;
	*ret_demand = room->demand;
	room->demand = (struct room_demand){ 0 };
	return !room->closed;
}

void room_measured(struct room *room, uint64_t bytes)
{
	HOLD(&room->lock);

	room->used = bytes + (room->added - room->added_before_pass);
	room->measured = true;
	g_cond_broadcast(&room->changed);
}

bool room_prolong_pass(struct room *room)
{
	HOLD(&room->lock);

	room->pass_is_long = true;
	g_cond_broadcast(&room->changed);
	return !room->closed;
}

void room_end_pass(struct room *room)
{
	HOLD(&room->lock);

	room->passes_ended++;
	room->pass_is_long = false;
	g_cond_broadcast(&room->changed);
}
