/* SPE against the workload, whose instructions and their number are known. */
#include <string.h>

#include "client/doctor/report/check.h"
#include "client/support/operation_tally.h"
#include "common/base/units.h"
#include "common/perf/spe_pmu.h"

#define STEPS 200000
/* A core may sample the parts of an instruction, and more often some instructions than others. */
#define COUNT_TOLERANCE 3

struct spe_findings {
	uint64_t samples, branches, wrong_kinds, wrong_targets, untimed;
	double instructions;
};

static bool applies(void)
{
	return spe_is_present("/sys");
}

static bool prepare(struct rig *rig, struct transcript *transcript, json_object *facts,
		    GError **error)
{
	json_object *status;

	if (!rig_set_view(rig, VIEW_SPE, error) || (!rig->n_cpus && !rig_choose_cpus(rig, error)))
		return false;
	status = examined_daemon_source(rig->daemon, source_kind_name(SOURCE_SPE));
	if (!number_in(status, "recording"))
		return fail(error, "%s", text_in(status, "reason"));
	json_set_int(facts, "cpus", number_in(status, "recording_cpus"));
	json_set_int(facts, "period", number_in(status, "period"));
	transcript_add(transcript, STYLE_PLAIN, "spe", "%s CPUs sample one operation in %s.",
		       text_in(status, "recording_cpus"), text_in(status, "period"));
	return true;
}

/* The workload's only branches with a fixed target are B, BL, B.cond, CBZ and TBZ. */
static bool branch_distance(uint32_t instruction, int64_t *ret_distance)
{
	const bool is_long = (instruction & 0x7c000000) == 0x14000000;
	const bool is_test = (instruction & 0x7e000000) == 0x36000000;
	const int bits = is_long ? 26 : is_test ? 14 : 19;

	*ret_distance = (int64_t)((int32_t)(instruction << (32 - bits - (is_long ? 0 : 5))) >>
				  (32 - bits)) *
			4;
	return is_long || (instruction & 0x7c000000) == 0x34000000 || instruction >> 24 == 0x54;
}

static void judge(struct spe_findings *findings, const struct operation *operation,
		  const struct operation_site *site)
{
	size_t size;
	const char *program = workload_program(&size);
	uint32_t instruction = 0;
	int64_t distance;
	bool is_direct;

	if (site->file_offset <= size - sizeof(instruction))
		memcpy(&instruction, program + site->file_offset, sizeof(instruction));
	is_direct = branch_distance(instruction, &distance);
	findings->samples++;
	findings->untimed += operation->at_ns == NO_TIME;
	findings->wrong_kinds += !instruction || (operation->kind == OPERATION_BRANCH) !=
							 (is_direct || instruction >> 25 == 0x6b);
	if (!is_direct || operation->kind != OPERATION_BRANCH || !operation_is_taken(operation))
		return;
	findings->branches++;
	findings->wrong_targets += operation->operand != site->address + (uint64_t)distance;
}

/* Of the walk alone: a system call counts as a branch on some cores. */
static struct spe_findings examine(struct rig *rig)
{
	AUTO_OPERATIONS struct operation_cursor cursor =
		operation_cursor_open(rig->session, TIME_MIN, TIME_MAX);
	const struct session_thread *thread =
		session_thread_by_tid(rig->session, rig->workload->pid, 0);
	struct spe_findings findings = { 0 };
	const struct operation *operation;

	while (thread && (operation = operation_cursor_next(&cursor))) {
		const struct operation_site *site =
			operation_site(rig->session, operation->site_id);

		if (operation->thread_id != thread->id || !(operation->events & EVENT_RETIRED) ||
		    strcmp(session_function(rig->session, site->function_id)->name, "_start") == 0)
			continue;
		judge(&findings, operation, site);
		findings.instructions += (double)cursor.weight;
	}
	return findings;
}

static bool check_operations(struct rig *rig, struct check_outcome *outcome, GError **error)
{
	struct spe_findings found;
	double ratio;
	int64_t id;

	if (!workload_walk(rig->workload, STEPS, NULL, error) || !rig_snapshot(rig, &id, error) ||
	    !rig_open_session(rig, id, error))
		return false;
	found = examine(rig);
	ratio = found.instructions / (double)rig->workload->instructions;
	if (ratio > COUNT_TOLERANCE || ratio * COUNT_TOLERANCE < 1)
		return check_conclude(outcome, CHECK_FAILED,
				      "the workload's %" PRIu64
				      " samples stand for %.2f times the instructions that it ran",
				      found.samples, ratio);
	if (found.wrong_kinds || found.wrong_targets || found.untimed)
		return check_conclude(
			outcome, CHECK_FAILED,
			"of %" PRIu64 " samples, %" PRIu64 " are of the wrong kind, %" PRIu64
			" have a wrong target, and %" PRIu64 " have no time",
			found.samples, found.wrong_kinds, found.wrong_targets, found.untimed);
	return check_conclude(outcome, CHECK_HELD,
			      "%" PRIu64
			      " samples fit the workload's code, with the targets of %" PRIu64
			      " branches, and stand for %.2f times the instructions that it ran",
			      found.samples, found.branches, ratio);
}

static void measure(struct rig *rig, struct transcript *transcript, json_object *facts)
{
	json_object *status;

	if (!rig->daemon || !examined_daemon_refresh(rig->daemon, NULL))
		return;
	status = examined_daemon_source(rig->daemon, source_kind_name(SOURCE_SPE));
	json_set_int(facts, "collisions", number_in(status, "collisions"));
	json_set_int(facts, "losses", number_in(status, "losses"));
	transcript_add(transcript, STYLE_PLAIN, "spe", "It reported %s collisions and %s losses.",
		       text_in(status, "collisions"), text_in(status, "losses"));
}

static const struct known_check checks[] = { { "spe-operations", VIEW_SPE, check_operations },
					     { 0 } };

const struct check_suite spe_suite = { "spe", checks, prepare, measure, applies };
