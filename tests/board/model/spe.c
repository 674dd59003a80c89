/* One SPE unit: counts instructions down from its period, follows the one that it stops on, and
 * appends a record to virtual memory.
 *
 * The count goes by translated blocks, of which only the last instruction can be a branch. How a
 * block ended is known when the next one starts, or an exception is taken. No block is watched
 * until a unit has been enabled for the first time.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"

/* op2 of each, under CRm 9 and 10. */
enum { PMSCR, PMSICR = 2, PMSIRR, PMSFCR, PMSEVFR, PMSLATFR, PMSIDR };
enum { PMBLIMITR, PMBPTR, PMBSR = 3, PMBIDR = 7 };
enum { CRM_SAMPLING = 9, CRM_BUFFER };

/* All filters, data sources, whole instructions, records of up to 64 bytes, 12-bit counters. */
#define SAMPLING_IDENTITY 0x2601f
#define BUFFER_IDENTITY 0x20 /* records at any alignment */
#define MAX_RECORD 64

#define CONTROL_USER BIT(0)
#define CONTROL_KERNEL BIT(1)
#define CONTROL_CONTEXT BIT(3)
#define CONTROL_PHYSICAL BIT(4)
#define CONTROL_TIME BIT(5)
#define FILTER_EVENTS BIT(0)
#define FILTER_KINDS BIT(1)
#define FILTER_LATENCY BIT(2)
#define STATUS_FULL 1
#define STATUS_COLLISION BIT(16)
#define STATUS_STOPPED BIT(17)
#define STATUS_DATA_LOST BIT(19)

#define EVENT_RETIRED BIT(1)
#define EVENT_L1_ACCESS BIT(2)
#define EVENT_L1_REFILL BIT(3)
#define EVENT_TLB_ACCESS BIT(4)
#define EVENT_TLB_WALK BIT(5)
#define EVENT_NOT_TAKEN BIT(6)
#define EVENT_MISPREDICTED BIT(7)
#define EVENT_LAST_ACCESS BIT(8)
#define EVENT_LAST_MISS BIT(9)

#define ISSUE_CYCLES 3
#define WALK_CYCLES 30
#define RECORDS_PER_LOSS 997
#define ERET 0xd69f03e0

struct block {
	uint32_t length, last_op;
};

static bool is_watching; /* atomic */
static FILE *truth;

bool spe_open_truth(const char *path)
{
	truth = fopen(path, "a");
	if (!truth)
		perror(path);
	return truth;
}

static bool is_conditional(uint32_t op)
{
	return (op & 0x7c000000) == 0x34000000 || op >> 24 == 0x54;
}

static bool is_indirect(uint32_t op)
{
	return op >> 25 == 0x6b;
}

static bool is_branch(uint32_t op)
{
	return is_conditional(op) || is_indirect(op) || (op & 0x7c000000) == 0x14000000;
}

static uint8_t *put(uint8_t *at, uint8_t header, uint64_t value)
{
	const size_t size = (size_t)1 << (header >> 4 & 3);

	*at++ = header;
	memcpy(at, &value, size);
	return at + size;
}

static uint64_t code_address(uint64_t address, int el)
{
	return (address & (BIT(56) - 1)) | (uint64_t)el << 61 | BIT(63);
}

static size_t encode(const struct cpu *cpu, const struct sample *sample, uint8_t *record)
{
	const uint64_t control = cpu->pmscr[cpu_kernel_el(cpu)];
	uint8_t *at = put(record, 0xb0, code_address(sample->pc, sample->el));

	if (control & CONTROL_CONTEXT)
		at = put(at, cpu_kernel_el(cpu) == 2 ? 0x65 : 0x64, sample->thread);
	at = put(at,
		 sample->kind == 'O'   ? 0x48
		 : sample->kind == 'B' ? 0x4a
				       : 0x49,
		 sample->subclass);
	at = put(at, 0x52, sample->events);
	at = put(at, 0x99, ISSUE_CYCLES);
	at = put(at, 0x98, sample->cycles);
	if (sample->kind == 'B') {
		at = put(at, 0xb1,
			 code_address(sample->operand + 4 * is_broken(FAULT_SPE_TARGET),
				      sample->operand >> 63 ? cpu_kernel_el(cpu) : 0));
	} else if (sample->kind != 'O') {
		at = put(at, 0xb2, sample->operand & (BIT(56) - 1));
		at = put(at, 0x9a, sample->events & EVENT_TLB_WALK ? WALK_CYCLES : 1);
		if (control & CONTROL_PHYSICAL)
			at = put(at, 0xb3, sample->physical | BIT(63));
		if (sample->kind == 'L')
			at = put(at, 0x43, sample->origin);
	}
	if (control & CONTROL_TIME)
		return put(at, 0x71, sample->ticks) - record;
	*at++ = 1;
	return at - record;
}

static bool passes_filters(const struct spe *spe, const struct sample *sample)
{
	const uint64_t filters = spe->sampling[PMSFCR], events = spe->sampling[PMSEVFR];
	const uint64_t kind = sample->kind == 'B'   ? BIT(16)
			      : sample->kind == 'L' ? BIT(17)
			      : sample->kind == 'S' ? BIT(18)
						    : 0;

	return (!(filters & FILTER_KINDS) || filters & kind) &&
	       (!(filters & FILTER_EVENTS) || (sample->events & events) == events) &&
	       (!(filters & FILTER_LATENCY) || sample->cycles >= spe->sampling[PMSLATFR]);
}

static void update_irq(struct spe *spe)
{
	cpu_set_irq(&spe->irq, spe->buffer[PMBSR] & STATUS_STOPPED);
}

static void emit(struct cpu *cpu, const struct sample *sample)
{
	struct spe *spe = &cpu->spe;
	uint8_t record[MAX_RECORD];
	const bool is_cut = is_broken(FAULT_SPE_LOSS) && ++spe->records % RECORDS_PER_LOSS == 0;
	const size_t size = encode(cpu, sample, record) / (is_cut ? 2 : 1);

	if (cpu_store(cpu, spe->buffer[PMBPTR], record, size) != size)
		abort();
	spe->buffer[PMBPTR] += size;
	if (truth && !is_cut)
		fprintf(truth, "%d %" PRIu32 " %" PRIx64 " %c %" PRIx64 " %x %u %d %" PRIu64 "\n",
			cpu->index, sample->thread, sample->pc, sample->kind, sample->operand,
			sample->events, sample->cycles,
			sample->kind == 'L' ? (int)sample->origin : -1, sample->ticks);
	if (is_cut || (spe->buffer[PMBLIMITR] & -BIT(12)) - spe->buffer[PMBPTR] < MAX_RECORD) {
		spe->buffer[PMBSR] |=
			STATUS_STOPPED | STATUS_FULL | (is_cut ? STATUS_DATA_LOST : 0);
		update_irq(spe);
	}
}

/* Returns are always predicted. */
static unsigned resolve_branch(int cpu, uint32_t op, uint64_t pc, uint64_t next)
{
	const bool is_return = (op & 0xffdff000) == 0xd65f0000 || (op & 0xfffff000) == 0xd69f0000;

	if (is_conditional(op))
		return (next == pc + 4 ? EVENT_NOT_TAKEN : 0) |
		       (core_mispredicts_direction(cpu, pc, next != pc + 4) ? EVENT_MISPREDICTED
									    : 0);
	return is_indirect(op) && !is_return && core_mispredicts_target(cpu, pc, next)
		       ? EVENT_MISPREDICTED
		       : 0;
}

/* The whole block has run, and execution goes on at @next. */
static void finish_block(struct cpu *cpu, uint64_t next)
{
	struct spe *spe = &cpu->spe;
	struct sample *sample = &spe->sample;
	const uint32_t op = spe->block->last_op;
	const uint64_t last = spe->block_start + 4 * (spe->block->length - 1);
	const unsigned events = resolve_branch(cpu->index, op, last, next);

	spe->block = NULL;
	if (!sample->kind)
		return;
	if (sample->pc == last && is_branch(op)) {
		sample->kind = 'B';
		sample->subclass = is_conditional(op) | is_indirect(op) << 1;
		sample->events |= events;
		sample->operand = next;
	}
	spe->busy_until = sample->number + sample->cycles;
	if (passes_filters(spe, sample))
		emit(cpu, sample);
	sample->kind = 0;
}

static uint64_t next_interval(struct spe *spe)
{
	return (spe->sampling[PMSIRR] & 0xffffff00) +
	       (spe->sampling[PMSIRR] & 1 ? rand_r(&spe->seed) & 255 : 0);
}

static void choose(struct cpu *cpu, unsigned index, int el)
{
	struct spe *spe = &cpu->spe;

	if (spe->sample.kind || spe->instructions + index < spe->busy_until) {
		spe->buffer[PMBSR] |= STATUS_COLLISION;
		return;
	}
	spe->sample = (struct sample){ .kind = 'O',
				       .pc = spe->block_start + 4 * index,
				       .number = spe->instructions + index,
				       .ticks = cpu_counter(cpu),
				       .thread = cpu->contextidr[cpu_kernel_el(cpu)],
				       .el = el,
				       .events = EVENT_RETIRED,
				       .cycles = ISSUE_CYCLES + 1 };
}

static bool is_running(const struct spe *spe)
{
	return spe->buffer[PMBLIMITR] & 1 && !(spe->buffer[PMBSR] & STATUS_STOPPED);
}

static void on_block(unsigned index, void *data)
{
	struct cpu *cpu = &cpus[index];
	struct spe *spe = &cpu->spe;
	const struct block *block = data;
	uint64_t *count = &spe->sampling[PMSICR];
	int el;

	if (spe->block)
		finish_block(cpu, cpu->state->pc);
	if (!is_running(spe) || (el = cpu_el(cpu)) == EL_AARCH32 ||
	    !((cpu->pmscr[1] | cpu->pmscr[2]) & (el ? CONTROL_KERNEL : CONTROL_USER)))
		return;
	spe->block = block;
	spe->block_start = cpu->state->pc;
	*count = *count ?: next_interval(spe);
	for (; *count <= block->length; *count += next_interval(spe))
		choose(cpu, *count - 1, el);
	*count -= block->length;
	spe->instructions += block->length;
}

static void on_access(unsigned index, uint32_t info, uint64_t address, void *place_in_block)
{
	struct spe *spe = &cpus[index].spe;
	struct sample *sample = &spe->sample;
	struct access access;
	void *physical;

	if (!spe->block)
		return;
	access = core_access(index, address, qemu_plugin_mem_is_store(info));
	if (sample->kind != 'O' || sample->pc != spe->block_start + 4 * (uintptr_t)place_in_block)
		return;
	physical = qemu_plugin_get_hwaddr(info, address);
	sample->subclass = qemu_plugin_mem_is_store(info);
	sample->kind = sample->subclass ? 'S' : 'L';
	sample->operand = address;
	sample->physical = physical ? qemu_plugin_hwaddr_phys_addr(physical) : 0;
	sample->origin = access.origin;
	sample->cycles += core_cycles(access.origin) + (access.walked ? WALK_CYCLES - 1 : 0);
	sample->events |= EVENT_L1_ACCESS | EVENT_TLB_ACCESS |
			  (access.walked ? EVENT_TLB_WALK : 0) |
			  (access.origin > FROM_L1 ? EVENT_L1_REFILL : 0) |
			  (access.origin > FROM_L2 ? EVENT_LAST_ACCESS : 0) |
			  (access.origin == FROM_DRAM ? EVENT_LAST_MISS : 0);
}

static void drop_block(struct spe *spe)
{
	spe->block = NULL;
	spe->sample.kind = 0;
}

/* The sample of a block that may have been cut short is dropped. So is that of a return. */
static void before_el_change(struct qemu_cpu *qemu, void *data)
{
	struct cpu *cpu = data;
	struct spe *spe = &cpu->spe;

	if (!spe->block)
		return;
	if (spe->block->last_op == ERET ||
	    cpu->state->pc - spe->block_start < 4 * spe->block->length)
		drop_block(spe);
	else
		finish_block(cpu, cpu->state->pc);
}

/* Blocks are never freed: a CPU may still point at one whose translation is gone. */
void spe_translate(const struct qemu_plugin_tb *tb)
{
	const size_t length = qemu_plugin_tb_n_insns(tb);
	struct block *block;

	if (!__atomic_load_n(&is_watching, __ATOMIC_SEQ_CST) || !length)
		return;
	if (!(block = malloc(sizeof(*block))))
		abort();
	*block = (struct block){ length, flow_opcode(tb, length - 1) };
	qemu_plugin_register_vcpu_insn_exec_cb(qemu_plugin_tb_get_insn(tb, 0), on_block, 0, block);
	for (size_t i = 0; i < length; i++)
		if ((flow_opcode(tb, i) & 0x0a000000) == 0x08000000)
			qemu_plugin_register_vcpu_mem_cb(qemu_plugin_tb_get_insn(tb, i), on_access,
							 0, QEMU_LOADS_AND_STORES, (void *)i);
}

static uint64_t *registers_of(struct spe *spe, const struct qemu_sysreg *reg)
{
	return reg->crm == CRM_BUFFER ? spe->buffer : spe->sampling;
}

static uint64_t read_register(struct qemu_state *state, const struct qemu_sysreg *reg)
{
	return registers_of(&cpu_of(state)->spe, reg)[reg->op2];
}

static void write_register(struct qemu_state *state, const struct qemu_sysreg *reg, uint64_t value)
{
	struct cpu *cpu = cpu_of(state);

	registers_of(&cpu->spe, reg)[reg->op2] = value;
	drop_block(&cpu->spe);
	update_irq(&cpu->spe);
	if (reg->crm != CRM_BUFFER || reg->op2 != PMBLIMITR)
		return;
	faults_refresh();
	if (value & 1 && !__atomic_exchange_n(&is_watching, true, __ATOMIC_SEQ_CST))
		tb_flush(cpu->qemu);
	if (!(value & 1) && truth && fflush(truth))
		perror("board: SPE's truth log");
}

void spe_attach(struct cpu *cpu, struct qemu_irq *irq)
{
	cpu->spe = (struct spe){ .sampling[PMSIDR] = SAMPLING_IDENTITY,
				 .buffer[PMBIDR] = BUFFER_IDENTITY,
				 .irq.line = irq,
				 .seed = cpu->index };
	core_attach(cpu->index);
	arm_register_pre_el_change_hook(cpu->qemu, before_el_change, cpu);
	for (int crm = CRM_SAMPLING; crm <= CRM_BUFFER; crm++)
		for (int op2 = crm == CRM_SAMPLING; op2 <= PMSIDR; op2++)
			cpu_add_sysreg(cpu, (struct sysreg_id){ 3, 0, 9, crm, op2 }, read_register,
				       write_register);
}
