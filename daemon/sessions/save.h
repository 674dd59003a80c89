/* Writing an incident as ID.raw. It blocks on the disk. */
#pragma once

#include "daemon/trigger/incident.h"

enum save_step { SAVE_MAKING_ROOM, SAVE_TAKING_ID, SAVE_READING_CODE, SAVE_COPYING, SAVE_WRITING };

/* What a save waits for in @step, to follow "for". */
const char *save_step_awaits(enum save_step step);

struct save {
	_Atomic enum save_step step; /* for other threads to read */
};

/* Closes @incident. On success the session is `saved`. After a failure it may be called again.  */
bool save_incident(struct incident *incident, const struct stage *stage, struct save *save,
		   GError **error);
