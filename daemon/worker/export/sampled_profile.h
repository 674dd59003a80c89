/* A profile from the branches that SPE sampled, each weighted by its period. */
#pragma once

#include "daemon/worker/export/session_profile.h"

/* Fill read->images and read->profile. */
bool sampled_profile_read(struct session_profile *read, const struct export *export,
			  GError **error);
