/* Writing an incident as ID.raw. It blocks on the disk. */
#pragma once

#include "daemon/trigger/incident.h"

/* Closes @incident. On success the session is `saved`. */
bool save_incident(struct incident *incident, const struct stage *stage, GError **error);
