#include "client/doctor/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/base/cpu_model.h"
#include "common/base/sysfs.h"
#include "common/perf/spe_pmu.h"

#define PMU "%s/bus/event_source/devices/cs_etm"
#define USE_SAMPLES "capture.mode 'auto', the default, records stack samples instead."
#define NEWER_KERNEL "Run Linux 6.12 or later, or boot with a device tree."
#define MAX_LOG_RECORD (8 * KIB)

struct machine {
	struct findings *findings;
	const char *root;
	char *sys, *virtual_sign;
	cpu_set_t online;
	int cpus, units, trbes, cannot_overwrite, broken;
	int64_t midr;
};

static bool file_has(const char *root, const char *path, const char *word)
{
	g_autofree char *text = sysfs_text("%s/%s", root, path);

	return text && strstr(text, word);
}

/* A cloud's metal instances have its name too. */
char *virtual_machine_sign(const char *root)
{
	static const struct {
		const char *path, *word, *sign;
	} signs[] = {
		{ "sys/firmware/devicetree/base/compatible", "linux,dummy-virt",
		  "QEMU's virt board" },
		{ "sys/firmware/devicetree/base/hypervisor/compatible", "",
		  "its device tree has a hypervisor" },
		{ "sys/hypervisor/type", "", "it has a hypervisor" },
		{ "sys/class/dmi/id/sys_vendor", "QEMU", "QEMU" },
		{ "sys/class/dmi/id/sys_vendor", "VMware", "VMware" },
		{ "sys/class/dmi/id/sys_vendor", "Amazon EC2", "Amazon EC2" },
		{ "sys/class/dmi/id/product_name", "Google Compute Engine",
		  "Google Compute Engine" },
		{ "sys/class/dmi/id/product_name", "Virtual", "by its product name" },
		{ "proc/cpuinfo", " hypervisor", "its CPU reports a hypervisor" },
	};

	if (file_has(root, "sys/class/dmi/id/product_name", "metal"))
		return NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(signs); i++)
		if (file_has(root, signs[i].path, signs[i].word))
			return g_strdup(signs[i].sign);
	return NULL;
}

static void count_cpus(struct machine *machine)
{
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		int64_t midr = cpu_in(cpu, &machine->online) ? cpu_midr(machine->sys, cpu) : -1;
		bool has_trbe = midr >= 0 && sysfs_exists(PMU "/sinks/trbe%d", machine->sys, cpu);

		if (midr < 0)
			continue;
		machine->midr = midr;
		machine->cpus++;
		machine->units += sysfs_exists(PMU "/cpu%d", machine->sys, cpu);
		machine->trbes += has_trbe;
		machine->cannot_overwrite += has_trbe && trbe_cannot_overwrite(midr);
		machine->broken += trbe_is_broken(midr);
	}
}

static bool is_loaded(const struct machine *machine, const char *module)
{
	return sysfs_exists("%s/module/%s", machine->sys, module);
}

/* Before Linux 6.8 the drivers find a TRBE, and a unit in system registers, only by device tree. */
static bool is_acpi_too_new(const struct machine *machine)
{
	g_autofree char *release = sysfs_text("%s/proc/sys/kernel/osrelease", machine->root);

	return release && strverscmp(release, "6.8") < 0 &&
	       sysfs_exists("%s/firmware/acpi", machine->sys);
}

static void check_units(const struct machine *machine)
{
	struct findings *findings = machine->findings;

	if (machine->units == machine->cpus)
		report(findings, VERDICT_OK, "units", NULL, "All %d CPUs have a trace unit.",
		       machine->cpus);
	else if (machine->units)
		report(findings, VERDICT_WARNING, "units",
		       "See what the kernel's log says of coresight, and update the firmware.",
		       "Only %d of %d CPUs have a trace unit.", machine->units, machine->cpus);
	else if (!sysfs_exists(PMU, machine->sys))
		report(findings, VERDICT_PROBLEM, "modules",
		       "modprobe -a coresight coresight-etm4x coresight-trbe coresight-tmc; the kernel needs CONFIG_CORESIGHT.",
		       "The coresight module is not loaded.");
	else if (!is_loaded(machine, "coresight_etm4x"))
		report(findings, VERDICT_PROBLEM, "modules", "modprobe coresight-etm4x",
		       "No CPU has a trace unit: the coresight-etm4x module is not loaded.");
	else if (machine->virtual_sign)
		return; /* which has been reported */
	else if (is_acpi_too_new(machine))
		report(findings, VERDICT_PROBLEM, "acpi", NEWER_KERNEL,
		       "No CPU has a trace unit: this kernel is too old to find them all through ACPI.");
	else
		report(findings, VERDICT_PROBLEM, "firmware",
		       "Switch on self-hosted trace (CoreSight) in the firmware's setup, or ask its vendor.",
		       "No CPU has a trace unit, although its driver is loaded: the firmware does not describe one, or does not permit it.");
}

/* The driver tells nobody else why it refused. A read of the device gives one record. */
static char *read_driver_log(const char *root, const char *driver)
{
	g_autofree char *path = g_build_filename(root, "dev/kmsg", NULL);
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	g_autoptr(GString) log = g_string_new(NULL), found = g_string_new(NULL);
	g_auto(GStrv) lines = NULL;
	char record[MAX_LOG_RECORD];
	ssize_t size;

	while ((size = read(fd, record, sizeof(record))) > 0 || (size < 0 && errno == EPIPE))
		g_string_append_len(log, record, MAX(size, 0));
	lines = g_strsplit(log->str, "\n", -1);
	for (char **line = lines; *line; line++)
		if (strstr(*line, driver) || strstr(*line, "page table isolation"))
			g_string_append_printf(found, "%s\n", *line);
	return g_strdup(found->str);
}

static bool isolates_page_tables(const struct machine *machine, const char *log)
{
	return strstr(log, "unmapped at EL0") || strstr(log, "Kernel page table isolation") ||
	       file_has(machine->sys, "devices/system/cpu/vulnerabilities/meltdown", "PTI");
}

static void explain_trbe(const struct machine *machine, enum verdict verdict)
{
	g_autofree char *log = read_driver_log(machine->root, "arm_trbe");
	struct findings *findings = machine->findings;

	if (machine->broken || strstr(log, "erratum"))
		report(findings, verdict, "errata",
		       "None for the TRBE; an ETR can serve in its place.",
		       "The kernel refuses this CPU's TRBE, which has an erratum that corrupts trace.");
	else if (strstr(log, "higher exception level"))
		report(findings, verdict, "firmware",
		       "Have the firmware give the TRBE to the kernel (ENABLE_TRBE_FOR_NS in Trusted Firmware).",
		       "TRBE is refused: the firmware or a hypervisor keeps it for itself.");
	else if (strstr(log, "not implemented"))
		report(findings, verdict, "trbe",
		       "None for the TRBE; an ETR can serve in its place.",
		       "This CPU has no TRBE.");
	else if (isolates_page_tables(machine, log))
		report(findings, verdict, "kpti",
		       "Boot with kpti=off, if this CPU does not need it against Meltdown.",
		       "TRBE is refused while the kernel uses page-table isolation.");
	else if (is_acpi_too_new(machine))
		report(findings, verdict, "acpi", NEWER_KERNEL,
		       "This kernel is too old to find a TRBE through ACPI.");
	else if (!is_loaded(machine, "coresight_trbe"))
		report(findings, verdict, "modules", "modprobe coresight-trbe",
		       "There is no TRBE: the coresight-trbe module is not loaded.");
	else if (verdict == VERDICT_PROBLEM)
		report(findings, verdict, "firmware",
		       "If the CPU has one (Armv9), update the firmware; as root, doctor also reads the kernel's log.",
		       "There is no TRBE, although its driver is loaded: the firmware does not describe one.");
}

/* Returns how many ETRs there are. */
static int check_devices(const struct machine *machine)
{
	g_autofree char *path = g_build_filename(machine->sys, "bus/coresight/devices", NULL);
	g_autoptr(GDir) devices = g_dir_open(path, 0, NULL);
	const char *name;
	int etrs = 0;

	while (devices && (name = g_dir_read_name(devices))) {
		const char *file = g_str_has_prefix(name, "tmc_") ? "enable_sink" : "enable_source";
		g_autofree char *remedy =
			g_strdup_printf("echo 0 >/sys/bus/coresight/devices/%s/%s", name, file);

		etrs += g_str_has_prefix(name, "tmc_etr");
		if (sysfs_number(0, "%s/%s/%s", path, name, file) > 0)
			report(machine->findings, VERDICT_WARNING, "busy", remedy,
			       "Another tool has switched %s on through sysfs.", name);
	}
	return etrs;
}

static void check_sinks(const struct machine *machine)
{
	struct findings *findings = machine->findings;
	int etrs = check_devices(machine);

	if (machine->trbes || etrs)
		report(findings, VERDICT_OK, "sink", NULL, "Sinks: %d TRBE and %d ETR.",
		       machine->trbes, etrs);
	else
		report(findings, VERDICT_PROBLEM, "sink",
		       is_loaded(machine, "coresight_tmc")
			       ? "Get the TRBE going, or have the firmware describe an ETR with non-secure access."
			       : "Get the TRBE going, or for an ETR: modprobe -a coresight-tmc coresight-funnel coresight-replicator coresight-catu",
		       "There is no sink for the trace: neither a TRBE nor an ETR.");
	if (machine->trbes < machine->cpus)
		explain_trbe(machine, machine->trbes || etrs ? VERDICT_WARNING : VERDICT_PROBLEM);
	if (machine->cannot_overwrite)
		report(findings, VERDICT_WARNING, "errata",
		       "None is needed: Backtrail drops the oldest trace itself, which wakes it more often.",
		       "%d CPUs have TRBE errata (as Neoverse N2 has) that break the overwrite mode.",
		       machine->cannot_overwrite);
}

/* Sessions lose only `memory` and `branches` without it, so its absence is a warning. */
static void explain_spe(const struct machine *machine)
{
	g_autofree char *log = read_driver_log(machine->root, "arm_spe");
	const char *remedy =
		"If the CPU has it (Armv8.2 and later), switch it on in the firmware's setup, or ask its vendor.";
	const char *why = "its driver is loaded, but the firmware describes no interrupt for it";

	if (strstr(log, "higher exception level")) {
		remedy =
			"Have the firmware give SPE to the kernel (ENABLE_SPE_FOR_NS in Trusted Firmware).";
		why = "the firmware or a hypervisor keeps it for itself";
	} else if (strstr(log, "unsupported ID_AA64DFR0") && !machine->virtual_sign) {
		remedy = "None.";
		why = "this CPU does not have it";
	} else if (isolates_page_tables(machine, log) || strstr(log, "kpti=off")) {
		remedy = "Boot with kpti=off, if this CPU does not need it against Meltdown.";
		why = "the driver refuses it while the kernel uses page-table isolation";
	} else if (machine->virtual_sign &&
		   (!machine->units || is_loaded(machine, "arm_spe_pmu"))) {
		remedy = "Use a bare-metal instance.";
		why = "hypervisors hide it from their guests";
	} else if (!is_loaded(machine, "arm_spe_pmu")) {
		remedy = "modprobe arm_spe_pmu; the kernel needs CONFIG_ARM_SPE_PMU.";
		why = "the arm_spe_pmu module is not loaded";
	}
	report(machine->findings, VERDICT_WARNING, "spe", remedy, "There is no SPE: %s.", why);
}

static void check_spe(const struct machine *machine)
{
	g_autoptr(GPtrArray) pmus = spe_pmus(machine->sys);
	int count = 0;

	for (unsigned i = 0; i < pmus->len; i++) {
		cpu_set_t cpus = spe_pmu_cpus(pmus->pdata[i]);

		CPU_AND(&cpus, &cpus, &machine->online);
		count += CPU_COUNT(&cpus);
	}
	if (count)
		report(machine->findings, VERDICT_OK, "spe", NULL, "%d of %d CPUs have SPE.", count,
		       machine->cpus);
	else
		explain_spe(machine);
}

static void check_arm(const struct machine *machine)
{
	report(machine->findings, VERDICT_OK, "architecture", NULL,
	       "This is an Arm machine (MIDR 0x%08" PRIx64 ").", (uint64_t)machine->midr);
	if (machine->virtual_sign && !machine->units)
		report(machine->findings, VERDICT_PROBLEM, "virtual-machine",
		       "Use a bare-metal instance. Until then, " USE_SAMPLES,
		       "This is a virtual machine (%s), and hypervisors give their guests no trace unit.",
		       machine->virtual_sign);
	else if (machine->virtual_sign)
		report(machine->findings, VERDICT_WARNING, "virtual-machine",
		       "Measure times and overhead on real hardware.",
		       "This is a virtual machine (%s), so its trace hardware is emulated.",
		       machine->virtual_sign);
	check_units(machine);
	if (machine->units)
		check_sinks(machine);
	check_spe(machine);
}

void check_machine(struct findings *findings, const char *root)
{
	g_autofree char *sys = g_build_filename(root, "sys", NULL),
			*sign = virtual_machine_sign(root);
	struct machine machine = { findings, root, sys, sign,
				   .online = cpus_in_state(sys, "online") };

	count_cpus(&machine);
	if (machine.cpus) {
		check_arm(&machine);
		return;
	}
	report(findings, VERDICT_PROBLEM, "architecture", "None for trace; " USE_SAMPLES,
	       "This is not an Arm machine, so it has no CoreSight trace hardware.");
	if (sign)
		report(findings, VERDICT_WARNING, "virtual-machine",
		       "If it has no PMU, samples follow the CPU clock, and only software events count.",
		       "This is a virtual machine (%s).", sign);
}
