/* Which image a mapping is of, and keeping each image's bytes for as long as history uses it. */
#pragma once

#include "daemon/images/copier.h"

struct keeper {
	struct held_files *held_files;
	struct watches *watches;
	struct copier *copier;
	GHashTable *current; /* the latest image of each file */
	GPtrArray *images;   /* all of them */
	uint64_t vdso_size;  /* our own */
};

struct keeper *keeper_new(const struct store *store, const struct perf_clock *clock,
			  GError **error);
/* Nothing may use its images any more. */
void keeper_free(struct keeper *keeper);

/* The image of @file, held for the caller. A new one sets *@ret_new, and is copied in the
 * background.
 */
struct tracked_image *keeper_find(struct keeper *keeper, const struct sideband_file *file,
				  struct sighting sighting, bool *ret_new);
/* A new image, held for the caller, for the kernel's code @name in the range of @sighting. */
struct tracked_image *keeper_add_bpf(struct keeper *keeper, const char *name,
				     const struct sighting *sighting);

/* Free the images that nothing uses. Returns whether that may make room. */
bool keeper_collect(struct keeper *keeper);
/* Note which files are mapped in @state, and try again to copy those that have no copy. Returns
 * whether there are any such.
 */
bool keeper_review(struct keeper *keeper, const struct state *state);

unsigned keeper_count_missing(const struct keeper *keeper);
