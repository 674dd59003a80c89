/* Power: the OS lock, with which a kernel stops the trace unit to save it, and deep idle, in which
 * the trace unit and the TRBE lose their registers.
 *
 * QEMU handles both instructions itself, so they are only watched.
 */
#include "board.h"

#define WRITE_OSLAR 0xd5101080 /* with the register's number in the low bits */
#define HVC 0xd4000002
#define SMC 0xd4000003
#define ZERO_REGISTER 31
#define PSCI_CPU_SUSPEND 0xc4000001

static void on_lock_write(unsigned index, void *op)
{
	cpus[index].lock_write = (uintptr_t)op;
}

/* Linux sets x0 in an earlier block, so it is current. */
static void on_firmware_call(unsigned index, void *unused)
{
	struct cpu *cpu = &cpus[index];

	if (cpu->state && cpu->state->x[0] == PSCI_CPU_SUSPEND) {
		ete_power_down(cpu);
		trbe_power_down(cpu);
	}
}

void power_watch(struct qemu_plugin_insn *insn, uint32_t op)
{
	if ((op & ~31u) == WRITE_OSLAR)
		qemu_plugin_register_vcpu_insn_exec_cb(insn, on_lock_write, 0,
						       (void *)(uintptr_t)op);
	else if (op == HVC || op == SMC)
		qemu_plugin_register_vcpu_insn_exec_cb(insn, on_firmware_call, 0, NULL);
}

void power_finish_lock_write(struct cpu *cpu)
{
	unsigned source = cpu->lock_write & 31;

	cpu->lock_write = 0;
	if (cpu->state)
		ete_set_os_lock(cpu, source != ZERO_REGISTER && cpu->state->x[source] & 1);
}
