/* OpenCSD's full decoder as an engine. It asks for code without saying when, so it is fed from one
 * timestamp to the next. Its A64 ranges are checked against our own blocks.
 */
#include <string.h>

#include "daemon/worker/decode/follow/engines.h"
#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/decode/follow/opcodes.h"
#include "daemon/worker/decode/guard.h"

struct reference {
	struct walker *walker;
	dcd_tree_handle_t tree;
	struct raw_unit unit;

	const struct packets *packets;
	size_t passed;	/* times and sync points before this packet have been passed */
	uint32_t fed;	/* the offset of the bytes being fed */
	uint64_t atoms; /* fed, less those that gave a range */
	const struct packet *exception; /* the last one passed */
	const struct packet *target;	/* the last address passed, if no range has come since */
	bool taken_over, a64, has_arrived;
	bool lost, off_code, anchor_is_due, may_skip_atoms;
	bool knows_next; /* the next range must start at `next` */
	uint64_t next;
};

struct reference *reference_new(struct walker *walker)
{
	struct reference *reference = g_new0(struct reference, 1);

	reference->walker = walker;
	return reference;
}

void reference_free(struct reference *reference)
{
	ocsd_tree_free(reference->tree);
	g_free(reference);
}

static void take_over(struct reference *reference)
{
	reference->taken_over = true;
	walker_take_over(reference->walker);
	if (reference->lost)
		walker_gap(reference->walker, GAP_MISMATCH, SCOPE_THREAD);
	else if (reference->off_code)
		walker_no_code(reference->walker, reference->next);
}

/* OpenCSD holds some elements back until the next branch, so times are passed by offset. So is a
 * Trace On in an excerpt, where times follow it that must not count for the thread before.
 */
static void catch_up(struct reference *reference, uint64_t offset)
{
	const struct packets *packets = reference->packets;

	for (; reference->passed < packets->count; reference->passed++) {
		const struct packet *packet = &packets->items[reference->passed];

		if (packet->offset > offset)
			return;
		if (reference->passed == packets->first && !reference->taken_over)
			take_over(reference);
		if (packet->type == PACKET_TIME)
			walker_time(reference->walker);
		if (packet->type == PACKET_TRACE_ON && reference->walker->source->is_excerpt)
			walker_trace_on(reference->walker);
		if (packet->type == PACKET_ADDRESS)
			reference->target = packet;
		if (packet->type == PACKET_EXCEPTION)
			reference->exception = packet;
		if (packet->type == PACKET_SYNC) {
			walker_sync(reference->walker);
			reference->anchor_is_due = true;
		}
	}
}

static uint32_t read_memory(const void *context, ocsd_vaddr_t address,
			    UNUSED ocsd_mem_space_acc_t space, uint32_t wanted, uint8_t *bytes)
{
	struct reference *reference = (struct reference *)context;
	const struct region *region;
	enum gap_reason reason;
	uint32_t size;
	BLAME(BLAME_CALLBACK);

	catch_up(reference, reference->fed);
	region = walker_region(reference->walker, address, &reason);
	if (!region)
		return 0;
	size = (uint32_t)MIN(wanted, region->code.end - address);
	memcpy(bytes, region_bytes(region, address), size);
	if (reference->unit.profile == 'M')
		return opcodes_adapt_m_profile(bytes, size);
	return reference->a64 ? opcodes_adapt_a64(bytes, size) : size;
}

static void object(struct reference *reference, uint64_t address)
{
	if (!reference->lost)
		walker_mismatch(reference->walker, address);
	reference->lost = true;
	reference->knows_next = false;
}

/* Execution goes on at @address. Returns false if it cannot be trusted. */
static bool arrive(struct reference *reference, uint64_t address)
{
	if (reference->knows_next && address != reference->next)
		object(reference, address);
	if (reference->anchor_is_due) {
		walker_anchor(reference->walker);
		reference->lost = reference->anchor_is_due = false;
	}
	reference->knows_next = reference->off_code = false;
	reference->has_arrived = true;
	return !reference->lost;
}

static enum ending ending_of(const ocsd_generic_trace_elem *range)
{
	bool links = range->last_i_subtype == OCSD_S_INSTR_BR_LINK;

	if (range->last_i_type == OCSD_INSTR_BR)
		return links ? ENDING_CALL : ENDING_JUMP;
	if (range->last_i_type != OCSD_INSTR_BR_INDIRECT)
		return range->last_i_type == OCSD_INSTR_OTHER ? ENDING_NONE : ENDING_BARRIER;
	if (range->last_i_subtype == OCSD_S_INSTR_V8_ERET)
		return ENDING_EXCEPTION_RETURN;
	if (range->last_i_subtype == OCSD_S_INSTR_NONE)
		return ENDING_INDIRECT_JUMP;
	return links ? ENDING_INDIRECT_CALL : ENDING_RETURN;
}

/* A range that is no A64 basic block. */
static const struct block *odd_block(struct walker *walker, const ocsd_generic_trace_elem *range)
{
	enum gap_reason reason;
	struct region *region = walker_region(walker, range->st_addr, &reason);
	struct block *block = region ? blocks_new(&walker->blocks, region, range->st_addr) : NULL;

	if (block) {
		block->end = range->en_addr;
		block->instructions = range->num_instr_range;
		block->ending = (uint8_t)ending_of(range);
		block->a64 = range->isa == ocsd_isa_aarch64;
	}
	return block;
}

/* After a source address packet a range may pass branches that were not taken. */
static const struct block *last_block(struct reference *reference,
				      const ocsd_generic_trace_elem *range)
{
	const struct block *block = walker_block(reference->walker, range->st_addr);

	while (block && block->end < range->en_addr && block->rules & RULE_NOT_TAKEN &&
	       reference->packets->needs_opencsd)
		block = walker_block(reference->walker, block->end);
	return block;
}

static bool fits(const struct block *last, const ocsd_generic_trace_elem *range)
{
	if (range->last_i_type == OCSD_INSTR_OTHER)
		return range->en_addr <= last->end;
	return range->en_addr == last->end &&
	       last->rules & (range->last_instr_exec ? RULE_TAKEN : RULE_NOT_TAKEN);
}

static const struct block *checked_block(struct reference *reference,
					 const ocsd_generic_trace_elem *range)
{
	const struct block *last = last_block(reference, range);
	bool taken = range->last_instr_exec;

	if (!last || !fits(last, range))
		return NULL;
	reference->knows_next =
		!(reference->unit.configr & CONFIGR_Q_ELEMENTS) &&
		(range->last_i_type == OCSD_INSTR_OTHER || !(last->rules & RULE_ADDRESS_DUE));
	reference->next =
		taken && range->last_i_type != OCSD_INSTR_OTHER ? last->target : range->en_addr;
	if (last->start == range->st_addr && last->end == range->en_addr)
		return last;
	return odd_block(reference->walker, range);
}

static void take_range(struct reference *reference, const ocsd_generic_trace_elem *range)
{
	struct path *path = &reference->walker->path;
	const struct block *block;

	reference->target = NULL;
	reference->atoms -= reference->atoms && range->last_i_type != OCSD_INSTR_OTHER;
	if (!arrive(reference, range->st_addr))
		return;
	block = range->isa == ocsd_isa_aarch64 ? checked_block(reference, range)
					       : odd_block(reference->walker, range);
	if (!block) {
		object(reference, range->st_addr);
		return;
	}
	if (block->place & PLACE_INTERIOR && range->last_i_type != OCSD_INSTR_OTHER &&
	    walker_reject_stray(reference->walker, block)) {
		reference->lost = true;
		reference->knows_next = false;
		return;
	}
	path_reserve(path, 1);
	path->steps[path->n_steps++] = step_of(block, range->last_instr_exec);
}

/* OpenCSD goes to a source address from wherever it is, even if no path leads there. */
static bool was_in_code(const struct reference *reference, ocsd_trc_index_t offset)
{
	const struct packet *target = reference->target;

	return reference->packets->needs_opencsd && target && target->offset < offset &&
	       walker_block(reference->walker, target->value);
}

static void take_no_access(struct reference *reference, ocsd_trc_index_t offset, uint64_t address)
{
	reference->may_skip_atoms = true;
	if (!arrive(reference, address))
		return;
	if (reference->a64 &&
	    (walker_block(reference->walker, address) || was_in_code(reference, offset))) {
		object(reference, address);
		return;
	}
	walker_no_code(reference->walker, address);
	reference->off_code = true;
	reference->next = address;
}

static void take_exception(struct reference *reference, const ocsd_generic_trace_elem *exception)
{
	reference->target = NULL;
	reference->walker->path.exceptions++;
	if (!exception->excep_ret_addr)
		reference->knows_next = false;
	else if (arrive(reference, exception->en_addr))
		walker_exception(reference->walker, exception->exception_number,
				 exception->en_addr);
}

static void take_context(struct reference *reference, const ocsd_pe_context *context)
{
	const struct packet packet = {
		.count = (uint16_t)((context->el_valid ? context->exception_level & CONTEXT_LEVEL
						       : 0) |
				    (context->ctxt_id_valid ? CONTEXT_HAS_ID : 0) |
				    (context->vmid_valid ? CONTEXT_HAS_VMID : 0)),
		.value = (uint64_t)context->vmid << 32 | context->context_id,
	};

	walker_context(reference->walker, &packet);
	reference->a64 = context->bits64;
	reference->anchor_is_due = true;
}

static void lose(struct reference *reference, enum gap_reason reason)
{
	walker_loss(reference->walker, reason);
	reference->target = NULL;
	reference->lost = reference->may_skip_atoms = true;
	reference->knows_next = reference->anchor_is_due = false;
}

static void take_break(struct reference *reference, const ocsd_generic_trace_elem *element)
{
	if (element->elem_type == OCSD_GEN_TRC_ELEM_TRACE_ON)
		walker_trace_on(reference->walker);
	else if (element->elem_type == OCSD_GEN_TRC_ELEM_I_RANGE_NOPATH)
		walker_gap(reference->walker, GAP_NO_PATH, SCOPE_THREAD);
	reference->knows_next = false;
}

/* After a Q element an exception may lie behind the path. Older OpenCSD then walks on in search of
 * it, to the end of the image.
 */
static bool is_runaway(const struct reference *reference, ocsd_trc_index_t offset,
		       const ocsd_generic_trace_elem *element)
{
	return reference->unit.configr & CONFIGR_Q_ELEMENTS && reference->exception &&
	       reference->exception->offset == offset &&
	       element->st_addr > reference->exception->value &&
	       (element->elem_type == OCSD_GEN_TRC_ELEM_INSTR_RANGE ||
		element->elem_type == OCSD_GEN_TRC_ELEM_ADDR_NACC);
}

static ocsd_datapath_resp_t on_element(const void *context, ocsd_trc_index_t offset,
				       UNUSED uint8_t id, const ocsd_generic_trace_elem *element)
{
	struct reference *reference = (struct reference *)context;
	BLAME(BLAME_CALLBACK);

	catch_up(reference, offset);
	if (is_runaway(reference, offset, element))
		return OCSD_RESP_CONT;
	switch (element->elem_type) {
	case OCSD_GEN_TRC_ELEM_INSTR_RANGE:
		take_range(reference, element);
		break;
	case OCSD_GEN_TRC_ELEM_ADDR_NACC:
		take_no_access(reference, offset, element->st_addr);
		break;
	case OCSD_GEN_TRC_ELEM_EXCEPTION:
		take_exception(reference, element);
		break;
	case OCSD_GEN_TRC_ELEM_PE_CONTEXT:
		take_context(reference, &element->context);
		break;
	case OCSD_GEN_TRC_ELEM_TRACE_ON:
	case OCSD_GEN_TRC_ELEM_I_RANGE_NOPATH:
	case OCSD_GEN_TRC_ELEM_ADDR_UNKNOWN:
	case OCSD_GEN_TRC_ELEM_MEMTRANS:
		take_break(reference, element);
		break;
	case OCSD_GEN_TRC_ELEM_NO_SYNC:
		if (element->unsync_eot_info == UNSYNC_BAD_PACKET)
			lose(reference, GAP_DAMAGED);
#if OCSD_VER_NUM >= 0x010504
		if (element->unsync_eot_info == UNSYNC_BAD_IMAGE)
			lose(reference, GAP_MISMATCH);
#endif
		break;
	default:
		break;
	}
	return OCSD_RESP_CONT;
}

static void on_fatal_error(void *reference, UNUSED uint32_t offset, UNUSED bool own_fault)
{
	lose(reference, GAP_DAMAGED);
}

/* OpenCSD passes over an atom in silence where an address was due. */
static void feed_up_to(struct reference *reference, const uint8_t *bytes, uint32_t offset)
{
	if (offset <= reference->fed)
		return;
	reference->may_skip_atoms |= reference->off_code;
	ocsd_feed(reference->tree, bytes, reference->fed, offset, on_fatal_error, reference);
	if (reference->atoms && !reference->may_skip_atoms &&
	    fast_applies(&reference->unit, reference->packets))
		object(reference, reference->next);
	reference->fed = offset;
	reference->atoms = 0;
	reference->may_skip_atoms = reference->lost || !reference->has_arrived;
}

static bool begin(struct reference *reference, const struct packets *packets)
{
	const struct raw_unit *unit = &reference->walker->piece->stream->unit;

	if (!reference->tree || !ocsd_same_configuration(&reference->unit, unit)) {
		ocsd_tree_free(reference->tree);
		reference->tree = ocsd_full_tree(unit, on_element, read_memory, reference);
	}
	*reference = (struct reference){ reference->walker,
					 reference->tree,
					 *unit,
					 packets,
					 .taken_over = !packets->first,
					 .may_skip_atoms = true };
	if (!reference->tree || reference->walker->piece->failure)
		return false;
	ocsd_reset(reference->tree);
	return true;
}

static void flush(struct reference *reference, const uint8_t *bytes, uint32_t offset)
{
	feed_up_to(reference, bytes, offset);
	ocsd_end(reference->tree);
	catch_up(reference, offset);
}

void reference_follow(struct reference *reference, const struct packets *packets,
		      const uint8_t *bytes)
{
	if (!begin(reference, packets)) {
		walker_loss(reference->walker, reference->walker->piece->failure ?: GAP_DECODER);
		return;
	}
	for (const struct packet *p = packets->items; p < packets->items + packets->count; p++) {
		if (p->type == PACKET_ATOMS) {
			reference->atoms += p->count;
		} else if (p->type == PACKET_TIME || p->type == PACKET_SYNC) {
			feed_up_to(reference, bytes, p->offset);
		} else if (p->type == PACKET_LOSS) {
			flush(reference, bytes, p->offset);
			lose(reference, (enum gap_reason)p->value);
			ocsd_reset(reference->tree);
		}
	}
	flush(reference, bytes, packets->end_offset);
}
