/* How a session is decoded, and where its images are looked for. */
#pragma once

#include "common/store/store.h"

enum engine { ENGINE_FAST, ENGINE_OPENCSD };

struct decode_options {
	enum engine engine;
	unsigned threads;
	const char *symfs;	 /* where to look for images that the session lacks, or NULL */
	const char *previous_db; /* an earlier decode, whose images are used again, or NULL */
	const char *pool;	 /* the store's; if NULL, no image is looked for */
	const char *debug_cache; /* what backtrail-fetch fills, or NULL */
	bool is_early;		 /* only what the triggering thread needs */
	bool debuginfod;
	bool progress; /* on standard error */
};
