/* Comparing the calls in a session with the steps that the workload took. */
#pragma once

#include "client/doctor/report/workload.h"
#include "common/session/session.h"

struct walk_match {
	/* Between its gaps the trace has calls that the workload did not make in that order. */
	bool is_wrong;
	unsigned seen;
	unsigned first;	    /* the earliest step that was seen; else the number of steps */
	unsigned misplaced; /* steps that are shown on another CPU than they ran on */
	char *gaps;	    /* the reasons of its own and of the CPUs'; may be empty */
};

void walk_match_free(struct walk_match *match);
DEFINE_AUTO(walk_match)

/* Against the workload's first @n_steps. */
struct walk_match *walk_match_new(struct session *session, const struct workload *workload,
				  unsigned n_steps, GError **error);

/* The one number that @query gives, or 0. Its parameter is the workload's id. */
int64_t ask_about_workload(struct session *session, const struct workload *workload,
			   const char *query);
