/* Follows packets over cached blocks, and objects to whatever sound trace cannot hold: an atom that
 * a branch cannot have, an atom where an address is due, and an address or an exception that is not
 * on the path.
 */
#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/decode/follow/engines.h"
#include "daemon/worker/decode/follow/ocsd.h"

#define MAX_LOOKAHEAD 16

enum fast_state {
	ON_PATH,	/* `address` is where execution goes on */
	AFTER_INDIRECT, /* its target is due */
	AFTER_BREAK,	/* an exception or a Trace On: an address is due, or another exception */
	OFF_CODE,	/* atoms cannot be followed, until the next address */
	UNSYNCED,	/* nothing can, until a context and an address */
	LOST,		/* the same, and the gap is marked */
};

struct fast {
	struct walker *walker;
	const struct packet *end;
	enum fast_state state;
	uint64_t address;
	struct block *block; /* at `address`, or NULL if not looked up */
	bool has_context;
	bool anchor_is_due; /* a context or a sync point came, and no address since */
};

bool fast_applies(const struct raw_unit *unit, const struct packets *packets)
{
	const uint32_t others =
		CONFIGR_RETURN_STACK | CONFIGR_Q_ELEMENTS | CONFIGR_CONDITIONALS | CONFIGR_DATA;

	return !packets->needs_opencsd && !unit->idr8 && !(unit->configr & others);
}

static void object(struct fast *fast)
{
	walker_mismatch(fast->walker, fast->address);
	fast->state = LOST;
}

static void leave_code(struct fast *fast, uint64_t address)
{
	walker_no_code(fast->walker, address);
	fast->address = address;
	fast->state = OFF_CODE;
}

/* @block had no link for this atom. Returns the next block, or NULL with the state set. */
static struct block *follow_unlinked(struct fast *fast, struct block *block, bool taken)
{
	struct path *path = &fast->walker->path;
	struct block *next;

	fast->address = block->start;
	if (!(block->rules & (taken ? RULE_TAKEN : RULE_NOT_TAKEN))) {
		if (block->rules == RULE_CUT) {
			path->steps[path->n_steps++] = step_of(block, true);
			leave_code(fast, block->end);
		} else {
			object(fast);
		}
		return NULL;
	}
	path->steps[path->n_steps++] = step_of(block, taken);
	fast->address = taken ? block->target : block->end;
	if (fast->address < block->region->code.start || fast->address >= block->region->code.end)
		return NULL;
	next = blocks_get(&fast->walker->blocks, block->region, fast->address);
	if (next->rules == RULE_CUT)
		return NULL;
	block->stays[taken] = next->body == block->body && !(taken && block->ending == ENDING_CALL);
	return block->next[taken] = next;
}

static void skip_atoms(struct fast *fast)
{
	if (fast->state == UNSYNCED) {
		walker_gap(fast->walker, GAP_UNSYNCED, SCOPE_STREAM);
		fast->state = LOST;
	} else if (fast->state == AFTER_INDIRECT || fast->state == AFTER_BREAK) {
		object(fast);
	}
}

/* The block at the path's address, or NULL with the state set. */
static inline struct block *arrive(struct fast *fast)
{
	struct block *block = walker_block(fast->walker, fast->address);

	if (!block) {
		leave_code(fast, fast->address);
	} else if (G_UNLIKELY(block->place & PLACE_INTERIOR) &&
		   walker_reject_stray(fast->walker, block)) {
		fast->state = LOST;
		return NULL;
	}
	return block;
}

static inline void take_atoms(struct fast *fast, uint64_t atoms, unsigned count)
{
	struct path *path = &fast->walker->path;
	struct block *block = fast->block;

	path_reserve(path, count);
	while (count) {
		step_t *step;
		struct block *next;

		if (G_UNLIKELY(fast->state != ON_PATH)) {
			skip_atoms(fast);
			break;
		}
		if (!block && !(block = arrive(fast)))
			break;
		step = path->steps + path->n_steps;
		for (; count && (next = block->next[atoms & 1]); count--, atoms >>= 1, block = next)
			*step++ = step_of(block, atoms & 1);
		fast->address = block->start;
		if (count && atoms & 1 && block->rules & RULE_ADDRESS_DUE) {
			*step++ = step_of(block, true);
			path->n_steps = (size_t)(step - path->steps);
			fast->state = AFTER_INDIRECT;
			block = NULL;
		} else {
			path->n_steps = (size_t)(step - path->steps);
			if (!count)
				break;
			block = follow_unlinked(fast, block, atoms & 1);
		}
		count--;
		atoms >>= 1;
	}
	fast->block = block;
}

/* A filter stops the trace without a packet, and a sync point then gives an address that is not
 * traced. Only the Trace On after it tells.
 */
static bool is_filtered_out(const struct fast *fast, const struct packet *address)
{
	const struct packet *next = address + 1;

	while (next < fast->end && next - address < MAX_LOOKAHEAD &&
	       next->type != PACKET_TRACE_ON && next->type != PACKET_EXCEPTION &&
	       !(next->type == PACKET_ATOMS && next->count))
		next++;
	if (next < fast->end)
		return next->type == PACKET_TRACE_ON;
	return address[-1].type == PACKET_SYNC;
}

/* An address that is not due must agree with the path, as it does with branch broadcast. */
static void take_unexpected_address(struct fast *fast, const struct packet *packet)
{
	const uint64_t address = packet->value;

	if (fast->state == ON_PATH && address != fast->address && fast->anchor_is_due &&
	    is_filtered_out(fast, packet)) {
		fast->state = AFTER_BREAK;
		return;
	}
	if (fast->state == ON_PATH && address != fast->address)
		object(fast);
	if (fast->state >= UNSYNCED && !(fast->has_context && fast->anchor_is_due))
		return;
	if (fast->anchor_is_due)
		walker_anchor(fast->walker);
	if (fast->state != ON_PATH)
		fast->block = NULL;
	fast->anchor_is_due = false;
	fast->state = ON_PATH;
	fast->address = address;
}

/* The instructions from the path's address to the exception's, which hold no branch. */
static void run_up_to(struct fast *fast, uint64_t address)
{
	const struct block *block = fast->block ?: walker_block(fast->walker, fast->address);

	if (!block) {
		leave_code(fast, fast->address);
	} else if (block->rules == RULE_CUT && address > block->end) {
		walker_partial_step(fast->walker, block, block->end);
		leave_code(fast, block->end);
	} else if (address > block->start && address % A64_SIZE == 0 &&
		   address <= block->end - (block->ending == ENDING_NONE ? 0 : A64_SIZE)) {
		walker_partial_step(fast->walker, block, address);
	} else {
		object(fast);
	}
}

static void take_exception(struct fast *fast, const struct packet *packet)
{
	fast->walker->path.exceptions++;
	if (fast->state == ON_PATH && packet->value != fast->address)
		run_up_to(fast, packet->value);
	else if (fast->state == AFTER_INDIRECT && !packet->is_target)
		object(fast);
	if (fast->state >= UNSYNCED && !(fast->state == UNSYNCED && fast->has_context))
		return;
	walker_exception(fast->walker, packet->count, packet->value);
	fast->state = AFTER_BREAK;
	fast->block = NULL;
}

static void take_rare(struct fast *fast, const struct packet *packet)
{
	switch ((enum packet_type)packet->type) {
	case PACKET_ADDRESS:
		take_unexpected_address(fast, packet);
		break;
	case PACKET_TIME:
		if (!walker_time(fast->walker))
			fast->block = NULL;
		break;
	case PACKET_CONTEXT:
		walker_context(fast->walker, packet);
		fast->has_context = fast->anchor_is_due = true;
		fast->block = NULL;
		break;
	case PACKET_EXCEPTION:
		take_exception(fast, packet);
		break;
	case PACKET_TRACE_ON:
		walker_trace_on(fast->walker);
		fast->state = fast->state < UNSYNCED ? AFTER_BREAK : fast->state;
		fast->block = NULL;
		break;
	case PACKET_SYNC:
		walker_sync(fast->walker);
		fast->anchor_is_due = true;
		fast->block = NULL;
		break;
	case PACKET_LOSS:
		walker_loss(fast->walker, (enum gap_reason)packet->value);
		*fast = (struct fast){ .walker = fast->walker, .end = fast->end, .state = LOST };
		break;
	case PACKET_ATOMS:
		break;
	}
}

/* The block that the indirect branch of @from leads to, if nothing about it needs a closer look. */
static inline struct block *known_target(struct walker *walker, const struct block *from,
					 uint64_t address)
{
	struct block *block = *blocks_recent(&walker->blocks, address);

	if (G_LIKELY(block && block->start == address && block->region->stamp == walker->stamp &&
		     block->rules != RULE_CUT &&
		     (!(block->place & PLACE_INTERIOR) ||
		      (from->ending == ENDING_INDIRECT_JUMP && from->body->role != ROLE_STUB))))
		return block;
	return NULL;
}

/* Most packets: atoms over blocks that are linked, the addresses that they ask for, and timestamps
 * that change no mapping. All that they touch stays in registers. Returns the first packet that is
 * left, of whose atoms *@ret_done have been followed.
 */
static const struct packet *sprint(struct fast *fast, const struct packet *packet,
				   const struct packet *end, unsigned *ret_done)
{
	struct walker *walker = fast->walker;
	struct path *path = &walker->path;
	const int64_t calm_until = walker_calm_until(walker);
	const struct clock_moment *moment = walker->moment;
	step_t *const first = path->steps, *step = first + path->n_steps;
	step_t *const last = first + path->room - MAX_ATOMS;
	struct stamp *stamp = path->stamps + path->n_stamps;
	struct block *block = fast->block, *next;

	for (; packet < end; packet++) {
		uint64_t atoms = packet->value;
		unsigned count = packet->count;

		if (packet->type == PACKET_TIME &&
		    (calm_until == TIME_MAX || moment[2].ceiling < calm_until)) {
			*stamp++ = (struct stamp){ (size_t)(step - first), (++moment)->ns };
			continue;
		}
		if (G_UNLIKELY(packet->type != PACKET_ATOMS || step > last))
			break;
		for (; count && (next = block->next[atoms & 1]); count--, atoms >>= 1, block = next)
			*step++ = step_of(block, atoms & 1);
		if (!count)
			continue;
		if (G_UNLIKELY(count != 1 || !(atoms & 1) || !(block->rules & RULE_ADDRESS_DUE) ||
			       packet + 1 == end || packet[1].type != PACKET_ADDRESS ||
			       !(next = known_target(walker, block, packet[1].value)))) {
			*ret_done = packet->count - count;
			break;
		}
		*step++ = step_of(block, true);
		block = next;
		packet++;
	}
	path->n_steps = (size_t)(step - first);
	path->n_stamps = (size_t)(stamp - path->stamps);
	walker->moment = moment;
	fast->block = block;
	fast->address = block->start;
	return packet;
}

static void follow(struct fast *fast, const struct packet *packet, const struct packet *end)
{
	for (; packet < end; packet++) {
		unsigned done = 0;

		if (fast->state == ON_PATH && fast->block && !fast->anchor_is_due) {
			path_reserve(&fast->walker->path, MAX_ATOMS);
			packet = sprint(fast, packet, end, &done);
			if (packet == end)
				break;
		}
		if (packet->type == PACKET_ATOMS) {
			take_atoms(fast, packet->value >> done, packet->count - done);
		} else if (packet->type == PACKET_ADDRESS && fast->state == AFTER_INDIRECT &&
			   !fast->anchor_is_due) {
			fast->state = ON_PATH;
			fast->address = packet->value;
		} else {
			take_rare(fast, packet);
		}
	}
}

void fast_follow(struct walker *walker, const struct packets *packets)
{
	struct fast fast = { .walker = walker, .state = UNSYNCED };

	if (!packets->count)
		return;
	fast.end = packets->items + packets->count;
	if (packets->first) {
		follow(&fast, packets->items, packets->items + packets->first);
		walker_take_over(walker);
		fast.block = NULL;
		if (fast.state == LOST)
			walker_gap(walker, GAP_MISMATCH, SCOPE_THREAD);
		else if (fast.state == OFF_CODE)
			walker_no_code(walker, fast.address);
	}
	follow(&fast, packets->items + packets->first, fast.end);
}
