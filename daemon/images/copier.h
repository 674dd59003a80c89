/* The threads that bring images into the pool. */
#pragma once

#include "daemon/images/held_files.h"
#include "daemon/images/image.h"
#include "daemon/tracker/self_mapping.h"

struct copier;

struct copier *copier_new(struct held_files *held_files, struct watches *watches,
			  const struct perf_clock *clock);
/* Drop what is still queued, and end the threads. Returns false if one is stuck on a dead mount:
 * then nothing that the copier uses may be freed.
 */
bool copier_stop(struct copier *copier);
void copier_free(struct copier *copier);

void copier_set_max_size(struct copier *copier, uint64_t max_size);

/* Settle @image, some time from now. */
void copier_add(struct copier *copier, struct tracked_image *image);
/* @image, which is not settled yet, was mapped again: a second chance to open it. */
void copier_add_sighting(struct copier *copier, struct tracked_image *image,
			 const struct sighting *sighting);
/* Copy the settled @image again, if it has no copy and one may fit now. Returns whether it still
 * lacks one that it could have. @sighting is NULL if nothing has it mapped.
 */
bool copier_retry(struct copier *copier, struct tracked_image *image,
		  const struct sighting *sighting, enum copy_purpose purpose);
/* A session has linked @image: a copy that was made for that alone is no longer held. */
void copier_return(struct copier *copier, struct tracked_image *image);
/* Release @held_file, off the calling thread. */
void copier_discard(struct copier *copier, struct held_file *held_file);

unsigned copier_pending(struct copier *copier);
/* Wait until no copy of @image is under way, that is stuck, or @deadline_us of
 * g_get_monotonic_time(). Returns whether the image is settled.
 */
bool copier_wait(struct copier *copier, const struct tracked_image *image, int64_t deadline_us);

/* Of a settled image. The name of its content or NULL, which lasts as long as the image. */
const char *copier_content(struct copier *copier, const struct tracked_image *image);
bool copier_has_copy(struct copier *copier, const struct tracked_image *image);
/* Why it has none. */
char *copier_why_missing(struct copier *copier, const struct tracked_image *image);
