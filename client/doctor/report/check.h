/* A check with a known answer. Each source of evidence has a suite of them, listed in report.c. */
#pragma once

#include "client/doctor/report/rig.h"
#include "client/doctor/report/transcript.h"

enum check_result { CHECK_NOT_MADE, CHECK_FAILED, CHECK_HELD };

struct check_outcome {
	enum check_result result;
	char *text;   /* what was seen, or why nothing was */
	bool by_luck; /* it was not made, but another try may be */
};

/* Set @outcome, and return whether the check held so far. */
bool check_conclude(struct check_outcome *outcome, enum check_result result, const char *format,
		    ...) G_GNUC_PRINTF(3, 4);

struct known_check {
	const char *name;
	enum rig_view view;
	/* It gets a rig that has begun. If it sets @error, the check was not made. */
	bool (*run)(struct rig *rig, struct check_outcome *outcome, GError **error);
};

struct check_suite {
	const char *source;		  /* as in the relation `sources` */
	const struct known_check *checks; /* the last has no name */
	/* Says what the machine has for this source, and readies the rig. If it fails, none of the
	 * checks is made.
	 */
	bool (*prepare)(struct rig *rig, struct transcript *transcript, json_object *facts,
			GError **error);
	/* Adds figures to the same @facts. */
	void (*measure)(struct rig *rig, struct transcript *transcript, json_object *facts);
	/* If it says no, the suite is left out and costs the verdict nothing. May be NULL. */
	bool (*applies)(void);
};

extern const struct check_suite trace_suite, spe_suite;
