#include "daemon/worker/decode/follow/walker.h"

#include <string.h>

#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/decode/follow/syscall_number.h"
#include "daemon/worker/decode/switches.h"

#define GUEST_KERNEL_LEVEL 1
#define NO_GUEST (-2)
#define EXCEPTION_CALL 2
#define EXCEPTION_BREAKPOINT 6

void walker_init(struct walker *walker, const struct raw_input *source)
{
	walker->source = source;
	walker->path.marks = g_array_new(false, false, sizeof(struct mark));
	walker->period_images = g_ptr_array_new();
	blocks_init(&walker->blocks, source->images);
}

void walker_clear(struct walker *walker)
{
	blocks_clear(&walker->blocks);
	g_ptr_array_unref(walker->period_images);
	g_array_unref(walker->path.marks);
	g_free(walker->path.steps);
	g_free(walker->path.stamps);
}

static void forget_regions(struct walker *walker)
{
	walker->stamp++;
	walker->n_checked = 0;
	walker->stable_until = TIME_MAX;
}

static void add_mark(struct walker *walker, struct mark mark)
{
	walker->no_code_step = SIZE_MAX;
	mark.step = walker->path.n_steps;
	mark.stamp = walker->path.n_stamps;
	g_array_append_val(walker->path.marks, mark);
}

static struct mark *mark_at(const struct walker *walker, size_t index)
{
	return &g_array_index(walker->path.marks, struct mark, index);
}

void walker_anchor(struct walker *walker)
{
	walker->anchor_step = walker->path.n_steps;
	walker->anchor_mark = walker->path.marks->len;
	walker->anchor_stamp = walker->path.n_stamps;
	walker->anchor_privileged = walker->privileged;
}

void walker_take_over(struct walker *walker)
{
	walker->path.n_steps = walker->path.n_stamps = 0;
	walker->path.exceptions = 0;
	walker->no_code_step = SIZE_MAX;
	g_array_set_size(walker->path.marks, 0);
	walker->context.kind = MARK_GAP; /* unlike any context, so that the next is marked */
	walker->context_is_stale = true;
	walker_anchor(walker);
}

void walker_begin(struct walker *walker, const struct piece *piece, const GArray *moments)
{
	blocks_prepare(&walker->blocks, unit_traces_waits(&piece->stream->unit));
	if (walker->path.stamp_room < moments->len) {
		walker->path.stamp_room = 2 * (size_t)moments->len;
		walker->path.stamps =
			g_renew(struct stamp, walker->path.stamps, walker->path.stamp_room);
	}
	walker->piece = piece;
	walker->moment = (const struct clock_moment *)moments->data;
	walker->privileged = walker->in_guest = walker->context_is_newer_than_time = false;
	walker->guest_tid = NO_GUEST;
	walker->space = NULL;
	walker_sync(walker);
	walker_take_over(walker);
}

static int64_t window_from(const struct walker *walker)
{
	return walker->moment[0].floor;
}

static int64_t window_until(const struct walker *walker)
{
	return MAX(walker->moment[0].floor, walker->moment[1].ceiling);
}

static bool needs_switch_records(const struct walker *walker)
{
	return walker->traced_tid < 0 && walker->piece->run->raw.tid < 0;
}

bool walker_time(struct walker *walker)
{
	walker->moment++;
	walker->context_is_newer_than_time = false;
	if (walker->moment->ns != NO_TIME)
		walker->path.stamps[walker->path.n_stamps++] =
			(struct stamp){ walker->path.n_steps, walker->moment->ns };
	if (needs_switch_records(walker))
		walker->context_is_stale = true;
	if (walker->stable_until == TIME_MAX || window_until(walker) < walker->stable_until)
		return !walker->context_is_stale;
	forget_regions(walker);
	return false;
}

int64_t walker_calm_until(const struct walker *walker)
{
	if (needs_switch_records(walker) || walker->context_is_stale ||
	    walker->context_is_newer_than_time ||
	    walker->piece->stream->time_source == TIME_ESTIMATED)
		return TIME_MIN;
	return walker->stable_until;
}

static void set_in_guest(struct walker *walker, bool in_guest)
{
	if (walker->in_guest != in_guest)
		forget_regions(walker);
	walker->in_guest = in_guest;
}

/* The way out of a guest is through the host's kernel, which may not be traced. */
static void doubt_guest(struct walker *walker)
{
	walker->guest_tid = NO_GUEST;
	set_in_guest(walker, walker->in_guest && walker->privileged);
}

void walker_context(struct walker *walker, const struct packet *context)
{
	const struct stream *stream = walker->piece->stream;
	int tid = packet_tid(context, stream, walker->source->bare_metal);
	int level = context->count & CONTEXT_LEVEL;

	if (tid >= 0)
		walker->traced_tid = tid;
	/* A guest's user space looks like the host's, so it is the guest's only if it was reached
	 * straight from the guest's kernel.
	 */
	if (!walker->source->bare_metal && unit_has_tid_in_vmid(&stream->unit)) {
		set_in_guest(walker, level == GUEST_KERNEL_LEVEL ||
					     (!level && walker->guest_tid == walker->traced_tid));
		walker->guest_tid = walker->in_guest ? walker->traced_tid : NO_GUEST;
	}
	walker->privileged = level > 0 && !walker->source->bare_metal;
	walker->context_is_stale = walker->context_is_newer_than_time = true;
}

/* Trace that was started again may have lost its thread ids: a container's task was running. */
void walker_sync(struct walker *walker)
{
	walker->traced_tid = -1;
	g_ptr_array_set_size(walker->period_images, 0);
	walker->period_has_mismatch = false;
	forget_regions(walker);
}

void walker_trace_on(struct walker *walker)
{
	doubt_guest(walker);
	add_mark(walker, (struct mark){ .kind = MARK_TRACE_ON });
}

/* A thread cannot change in user space, so a switch in the window lies on the side of its context
 * packet. Without timestamps only a window with one thread in it tells.
 */
static int tid_from_switches(const struct walker *walker)
{
	const struct switches *switches = walker->source->switches;
	const struct stream *stream = walker->piece->stream;
	int64_t from = window_from(walker), until = window_until(walker);
	size_t count;
	const struct turn *turns = switches_turns(switches, stream->unit.cpu, from, until, &count);

	if (stream->time_source != TIME_COUNTER)
		return count == 1 && turns->from_ns <= from && turns->until_ns >= until ? turns->tid
											: -1;
	return switches_thread_at(switches, stream->unit.cpu,
				  walker->context_is_newer_than_time && !walker->privileged ? until
											    : from);
}

static int current_tid(const struct walker *walker)
{
	if (needs_switch_records(walker))
		return tid_from_switches(walker);
	/* A per-thread recording has its thread's id in the recorder's namespace. */
	return walker->piece->run->raw.tid >= 0 ? walker->piece->run->raw.tid : walker->traced_tid;
}

/* Put off until code is needed, since the timestamp that dates a context comes after it. */
static void settle_context(struct walker *walker)
{
	const struct history *history = walker->source->history;
	const struct history_thread *space;
	struct mark mark = { .kind = MARK_CONTEXT };
	int memory_tid = walker->piece->stream->unit.memory_tid;

	walker->context_is_stale = false;
	mark.context.tid = current_tid(walker);
	mark.context.privileged = walker->privileged;
	mark.context.unordered = walker->moment->unordered;
	if (mark.context.tid > 0 && !walker->source->bare_metal)
		mark.context.thread = history_find_thread(
			history, mark.context.tid, window_from(walker), window_until(walker));
	space = memory_tid < 0 ? mark.context.thread
			       : history_find_thread(history, memory_tid, TIME_MIN, TIME_MAX);
	if (space != walker->space)
		forget_regions(walker);
	walker->space = space;
	if (walker->context.kind != MARK_CONTEXT ||
	    walker->context.context.tid != mark.context.tid ||
	    walker->context.context.thread != mark.context.thread ||
	    walker->context.context.privileged != mark.context.privileged ||
	    walker->context.context.unordered != mark.context.unordered)
		add_mark(walker, mark);
	walker->context = mark;
}

static enum gap_reason reason_for(const struct walker *walker, enum history_answer answer)
{
	switch (answer) {
	case HISTORY_AMBIGUOUS:
		return GAP_AMBIGUOUS;
	case HISTORY_LOST:
		return GAP_LOST_SIDEBAND;
	case HISTORY_TOO_OLD:
		return GAP_BEFORE_HISTORY;
	default:
		return walker->space || walker->privileged || walker->source->bare_metal
			       ? GAP_UNMAPPED
			       : GAP_UNKNOWN_THREAD;
	}
}

/* The image that is mapped at @address, with or without its bytes. */
static struct image *find_image(struct walker *walker, uint64_t address, struct history_code *code,
				enum gap_reason *ret_reason)
{
	enum history_answer answer;
	struct image *image;

	if (walker->in_guest) {
		*ret_reason = GAP_GUEST;
		return NULL;
	}
	answer = history_find_code(walker->source->history, walker->space, address,
				   window_from(walker), window_until(walker), code);
	image = answer == HISTORY_FOUND ? images_find(walker->source->images, code->image) : NULL;
	if (!image) {
		*ret_reason = reason_for(walker, answer);
		return NULL;
	}
	images_open(walker->source->images, image);
	*ret_reason = image->state == IMAGE_MISMATCH ? GAP_MISMATCH : GAP_MISSING_IMAGE;
	if (G_UNLIKELY(image->state == IMAGE_MISSING) && image_is_probe_page(image))
		*ret_reason = GAP_PROBE;
	if (G_UNLIKELY(image->state == IMAGE_MISSING) && image_is_withheld(image))
		*ret_reason = GAP_WITHHELD;
	return image;
}

static struct region *check_region(struct walker *walker, uint64_t address,
				   enum gap_reason *ret_reason)
{
	struct history_code code;
	struct image *image = find_image(walker, address, &code, ret_reason);
	struct region *region;

	if (!image || image->state != IMAGE_OK || code.file_offset >= image->public.size)
		return NULL;
	code.end = code.start + MIN(code.end - code.start, image->public.size - code.file_offset);
	if (address >= code.end)
		return NULL;
	region = blocks_region(&walker->blocks, image, &code);
	region->stamp = walker->stamp;
	walker->checked[walker->n_checked++ % CHECKED_REGIONS] = region;
	walker->stable_until = MIN(walker->stable_until, code.stable_until);
	if (image->unproven && !g_ptr_array_find(walker->period_images, image, NULL)) {
		g_ptr_array_add(walker->period_images, image);
		g_atomic_int_inc(&image->periods);
	}
	return region;
}

struct region *walker_region(struct walker *walker, uint64_t address, enum gap_reason *ret_reason)
{
	if (walker->context_is_stale)
		settle_context(walker);
	for (unsigned i = 0; i < MIN(walker->n_checked, CHECKED_REGIONS); i++)
		if (address >= walker->checked[i]->code.start &&
		    address < walker->checked[i]->code.end)
			return walker->checked[i];
	return check_region(walker, address, ret_reason);
}

static struct block *block_in_region(struct walker *walker, uint64_t address)
{
	enum gap_reason reason;
	struct region *region = walker_region(walker, address, &reason);
	struct block *block = region ? blocks_get(&walker->blocks, region, address) : NULL;

	return block && block->instructions ? block : NULL;
}

/* A block that runs into the next region depends on both, so it is made anew each time. */
struct block *walker_find_block(struct walker *walker, uint64_t address)
{
	struct block *block = block_in_region(walker, address), *rest;

	while (block && block->rules == RULE_CUT && (rest = block_in_region(walker, block->end))) {
		struct block *joined = blocks_new(&walker->blocks, block->region, address);

		joined->end = rest->end;
		joined->instructions = block->instructions + rest->instructions;
		joined->rules = rest->rules;
		joined->ending = rest->ending;
		joined->target = rest->target;
		block = joined;
	}
	return block;
}

void walker_partial_step(struct walker *walker, const struct block *block, uint64_t end)
{
	if (end != block->end) {
		struct block *part = blocks_new(&walker->blocks, block->region, block->start);

		part->end = end;
		part->instructions = (uint32_t)((end - block->start) / A64_SIZE);
		block = part;
	}
	path_reserve(&walker->path, 1);
	walker->path.steps[walker->path.n_steps++] = step_of(block, true);
}

static struct place place_without_code(struct walker *walker, uint64_t address,
				       enum gap_reason *ret_reason)
{
	struct history_code code;
	struct image *image = find_image(walker, address, &code, ret_reason);
	uint64_t offset = image ? code.file_offset + (address - code.start) : address;

	return (struct place){ address, images_function(walker->source->images, image, offset),
			       PLACE_NO_CODE };
}

static struct place place_at(struct walker *walker, const struct block *block, uint64_t address)
{
	enum gap_reason reason;

	return block ? (struct place){ address, block->function, block->place }
		     : place_without_code(walker, address, &reason);
}

/* A system call is reported at the address after it, which may be the next function's. */
static void stay_with_caller(struct walker *walker, struct place *place)
{
	const uint64_t address = place->address - A64_SIZE;
	struct place call;

	if (place->function->body == place->function && !(place->flags & PLACE_ENTRY))
		return;
	call = place_at(walker, block_in_region(walker, address), address);
	if (call.function->body != place->function->body) {
		place->function = call.function;
		place->flags = call.flags & (PLACE_LATE | PLACE_NO_CODE);
	}
}

void walker_exception(struct walker *walker, unsigned type, uint64_t address)
{
	const struct block *block = block_in_region(walker, address);
	struct mark mark = { .kind = MARK_EXCEPTION, .type = type };
	int number;

	mark.place = place_at(walker, block, address);
	if (type == EXCEPTION_CALL && walker->piece->stream->unit.profile != 'M')
		stay_with_caller(walker, &mark.place);
	if (type == EXCEPTION_BREAKPOINT && block && block->a64 && block->instructions == 1 &&
	    block->ending != ENDING_NONE)
		mark.probed = block;
	if (type == EXCEPTION_BREAKPOINT && !walker->privileged && !walker->source->bare_metal)
		mark.may_be_probe = block ? block->rules || block->instructions > 1
					  : image_is_probe_page(mark.place.function->image);
	if (type == EXCEPTION_CALL && !walker->privileged && !walker->source->bare_metal &&
	    (number = path_syscall_number(&walker->path)) >= 0)
		mark.type = EXCEPTION_OF_SYSCALL(number);
	add_mark(walker, mark);
}

void walker_no_code(struct walker *walker, uint64_t address)
{
	struct mark mark = { .kind = MARK_NO_CODE };

	if (walker->context_is_stale)
		settle_context(walker);
	if (walker->no_code_step == walker->path.n_steps)
		return;
	mark.place = place_without_code(walker, address, &mark.reason);
	add_mark(walker, mark);
	walker->no_code_step = walker->path.n_steps;
}

void walker_gap(struct walker *walker, enum gap_reason reason, enum gap_scope scope)
{
	add_mark(walker, (struct mark){ .kind = MARK_GAP, .reason = reason, .scope = scope });
	walker_anchor(walker);
}

static bool claims_a_path(const struct mark *mark)
{
	return mark->kind == MARK_EXCEPTION || mark->kind == MARK_NO_CODE;
}

/* Replace all since the anchor with @gap. Times and contexts stay. */
static void retract(struct walker *walker, struct mark gap)
{
	GArray *marks = walker->path.marks;
	size_t place = walker->anchor_mark, kept;

	while (place < marks->len && mark_at(walker, place)->step == walker->anchor_step &&
	       !claims_a_path(mark_at(walker, place)))
		place++;
	kept = place;
	for (size_t i = place; i < marks->len; i++) {
		mark_at(walker, i)->step = walker->anchor_step;
		if (!claims_a_path(mark_at(walker, i)))
			*mark_at(walker, kept++) = *mark_at(walker, i);
	}
	g_array_set_size(marks, (unsigned)kept);
	gap.kind = MARK_GAP;
	gap.stamp = place ? MAX(mark_at(walker, place - 1)->stamp, walker->anchor_stamp)
			  : walker->anchor_stamp;
	for (size_t i = walker->anchor_stamp; i < walker->path.n_stamps; i++) {
		if (i == gap.stamp && walker->path.stamps[i].step == walker->anchor_step &&
		    (place == marks->len || i < mark_at(walker, place)->stamp))
			gap.stamp++;
		walker->path.stamps[i].step = walker->anchor_step;
	}
	gap.step = walker->path.n_steps = walker->anchor_step;
	g_array_insert_val(marks, (unsigned)place, gap);
	walker->no_code_step = SIZE_MAX;
	walker_anchor(walker);
}

/* The block that ran last is to blame, unless none has run since the anchor. */
void walker_mismatch(struct walker *walker, uint64_t address)
{
	const struct path *path = &walker->path;
	const struct block *block = path->n_steps > walker->anchor_step
					    ? step_block(path->steps[path->n_steps - 1])
					    : block_in_region(walker, address);
	struct mark gap = {
		.reason = GAP_MISMATCH,
		.scope = walker->anchor_privileged ? SCOPE_KERNEL : SCOPE_THREAD,
		.place = { address, block ? block->function : NULL, 0 },
	};

	if (block && !walker->period_has_mismatch)
		g_atomic_int_inc(&block->region->image->mismatched_periods);
	walker->period_has_mismatch = true;
	retract(walker, gap);
}

static bool follows_last_step_directly(const struct walker *walker)
{
	const struct path *path = &walker->path;

	return path->n_steps > walker->anchor_step &&
	       (!path->marks->len || mark_at(walker, path->marks->len - 1)->step != path->n_steps);
}

/* Can @from have led into the middle of a function? An unwinder may have no name, and returns to a
 * landing pad.
 */
static bool may_lead_into(const struct block *from, const struct block *block)
{
	if (from->ending == ENDING_RETURN)
		return !from->body->returns_to_callers ||
		       symbols_lands(block->region->image->public.symbols, block->body->offset,
				     block->start, 0);
	return from->ending != ENDING_INDIRECT_CALL &&
	       !(from->ending == ENDING_INDIRECT_JUMP && from->body->role == ROLE_STUB);
}

bool walker_reject_stray(struct walker *walker, const struct block *block)
{
	const struct block *last;

	if (!block->a64 || walker->privileged || block->body->role == ROLE_GO_END ||
	    !follows_last_step_directly(walker))
		return false;
	last = step_block(walker->path.steps[walker->path.n_steps - 1]);
	if (may_lead_into(last, block))
		return false;
	retract(walker, (struct mark){ .reason = GAP_IMPLAUSIBLE, .scope = SCOPE_THREAD });
	return true;
}

/* Damage may have turned the packets before it into others that only look sound. */
void walker_loss(struct walker *walker, enum gap_reason reason)
{
	if (reason == GAP_DAMAGED)
		retract(walker, (struct mark){ .reason = reason, .scope = SCOPE_STREAM });
	else
		walker_gap(walker, reason, SCOPE_STREAM);
	doubt_guest(walker);
	walker->traced_tid = -1;
}
