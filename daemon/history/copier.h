/* The threads that bring images into the pool. */
#pragma once

#include "daemon/history/holdings.h"
#include "daemon/history/image.h"
#include "daemon/history/probe.h"

struct copier;

struct copier *copier_new(struct holdings *holdings, struct watches *watches,
			  const struct perf_clock *clock);
/* Drop what is still queued, and end the threads. Returns false if one is stuck on a dead mount:
 * then nothing that the copier uses may be freed.
 */
bool copier_stop(struct copier *copier);
void copier_free(struct copier *copier);

void copier_set_max_size(struct copier *copier, uint64_t max_size);

/* Settle @image, some time from now. */
void copier_add(struct copier *copier, struct image *image);
/* @image, which is not settled yet, was mapped again: a second chance to open it. */
void copier_add_sighting(struct copier *copier, struct image *image,
			 const struct sighting *sighting);
/* Release the holding @name, off the calling thread. Takes over the string. */
void copier_discard(struct copier *copier, char *name);

unsigned copier_pending(struct copier *copier);
/* Wait until @image is settled, its copy is stuck, or @deadline_us of g_get_monotonic_time(). */
bool copier_wait(struct copier *copier, const struct image *image, int64_t deadline_us);
