/* The profile of the binaries that an export asks for, from trace, a branch list or SPE. */
#pragma once

#include "daemon/worker/export/export.h"
#include "daemon/worker/model/profile.h"

struct session_profile {
	struct profile *profile;
	GPtrArray *binaries; /* of the profile: the wanted ones that are ELF files; at least one */
	struct replay *replay;
	struct images *images;
};

struct session_profile *session_profile_read(const struct export *export, GError **error);
void session_profile_free(struct session_profile *profile);
DEFINE_AUTO(session_profile)

/* Does --image, if it was given, name @path or its last part? */
bool export_wants(const struct export *export, const char *path);
/* Fail, saying why the export has nothing in it. */
bool export_fail_empty(const struct export *export, GError **error);

/* @build_id padded to the 20 bytes that simpleperf writes; empty for NULL. */
char *padded_build_id(const char *build_id);
/* The image's recorded build id, or else the one in its file, or NULL. */
char *image_build_id(const struct replay_image *image);
