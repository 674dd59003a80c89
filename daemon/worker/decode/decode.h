/* Turning ID.raw into ID.db. */
#pragma once

#include "common/store/store.h"
#include "daemon/worker/model/decode_options.h"

/* Read STAGE_RAW and STAGE_IMAGES in @directory and write STAGE_DB there. Images that are found
 * elsewhere are added to the pool and to STAGE_IMAGES. The work is done in a child process, so
 * that trace which crashes or hangs the decoder costs only itself.
 */
bool decode_stage(const char *directory, const struct decode_options *options, GError **error);
