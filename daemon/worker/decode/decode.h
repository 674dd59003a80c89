/* Turning ID.raw into ID.db. */
#pragma once

#include "common/store.h"

enum engine { ENGINE_FAST, ENGINE_OPENCSD };

struct decode_options {
	enum engine engine;
	unsigned threads;
	const char *symfs;	 /* where to look for images that the session lacks, or NULL */
	const char *previous_db; /* an earlier decode, whose images are used again, or NULL */
	const char *pool;	 /* the store's; if NULL, no image is looked for */
	bool debuginfod;
	bool progress; /* on standard error */
};

/* Read STAGE_RAW and STAGE_IMAGES in @directory and write STAGE_DB there. Images that are found
 * elsewhere are added to the pool and to STAGE_IMAGES. The work is done in a child process, so
 * that trace which crashes or hangs the decoder costs only itself.
 */
bool decode_stage(const char *directory, const struct decode_options *options, GError **error);
