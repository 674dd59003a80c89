/* The report's file: a bundle that is fit to be published.
 *
 * It is built up from a list of what may go in, and not by taking things out of a session, so that
 * whatever sessions come to hold stays out by itself.
 */
#pragma once

#include "client/doctor/report/rig.h"
#include "common/cli/output_file.h"

/* A session whose trace was held to the workload's user space. */
struct specimen {
	char *raw; /* its path; NULL for none */
	const char *check;
	int pid;
};

/* Whether rig->session, which is open, may be published. */
bool specimen_is_pure(const struct rig *rig);

/* @lines become the session's notes, and @json the table `report`. */
bool report_file_write(struct output_file *output, const struct workspace *workspace,
		       const struct specimen *specimen, const GPtrArray *lines, const char *json,
		       GError **error);
