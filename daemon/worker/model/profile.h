/* How often each range of instructions ran, by binary. Memory grows with the code that ran, and
 * not with the length of the trace.
 */
#pragma once

#include "daemon/worker/model/range.h"

struct profile_range {
	uint64_t start, end; /* offsets in the file */
	uint64_t target;     /* the offset that a direct branch goes to */
	enum ending ending;
	uint64_t count, taken;
};

/* Images of the same bytes are one binary. */
struct profile_binary {
	const struct replay_image *image;
	GHashTable *set;
	GPtrArray *ranges; /* in order, after profile_finish() */
	GArray *steps;
	GHashTable *loops;
};

struct profile {
	GPtrArray *binaries; /* in order of path, after profile_finish() */
	GHashTable *by_image, *by_file;
	uint64_t other_instructions; /* A32 and T32, which are left out */
};

struct profile *profile_new(void);
void profile_free(struct profile *profile);
DEFINE_AUTO(profile)

/* The range's image must outlive the profile. */
void profile_add(struct profile *profile, const struct replay_range *range, uint64_t count);
/* A branch that was taken from the offset @from to @to, of which nothing else is known. */
void profile_add_edge(struct profile *profile, const struct replay_image *image, uint64_t from,
		      uint64_t to, uint64_t count);
void profile_finish(struct profile *profile);

/* How often the instruction at @offset ran. */
uint64_t profile_count(const struct profile_binary *binary, uint64_t offset);
/* The same for a function's first instruction, less the function's own jumps back to it. */
uint64_t profile_entries(const struct profile_binary *binary, uint64_t offset);
