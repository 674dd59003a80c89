/* Files named by their content: the first 160 bits of its SHA-256, in hexadecimal. */
#pragma once

#include "common/base/util.h"

#define CONTENT_NAME_LENGTH 40
/* After an image's name: its separate debug file, as a bundle carries it. */
#define CONTENT_DEBUG_SUFFIX ".debug"

/* Starts the name of a file that is still being written. */
#define CONTENT_DRAFT_PREFIX ".draft-"

bool content_name_is_valid(const char *name);
char *content_name(const void *data, size_t size);

/* Put bytes in @directory, durably, unless they are there. Return their name.
 *
 * content_discard() spares the file until the descriptor *@ret_pin is closed, which gives the
 * caller time to link it or to claim it in another way.
 */
char *content_add(const char *directory, const void *data, size_t size, int *ret_pin,
		  GError **error);

/* The same for the whole of @fd. */
char *content_add_fd(const char *directory, int fd, int *ret_pin, GError **error);

/* The steps of those two, for a caller that must find room in between. Blocks of zeros are not
 * written, and take no space.
 */
uint64_t content_space(const void *data, size_t size);
/* The name of what @fd holds. Fails with code EFBIG beyond @max_size bytes. */
char *content_examine(int fd, uint64_t max_size, uint64_t *ret_space, GError **error);
/* Pin the file @name, if @directory has it and it is sound. */
bool content_find(const char *directory, const char *name, int *ret_pin);
bool content_write(const char *directory, const char *name, const void *data, size_t size,
		   int *ret_pin, GError **error);

struct content_limits {
	uint64_t max_size;  /* of the file; the code is EFBIG */
	uint64_t keep_free; /* give up when the disk has less; the code is EDQUOT */
};

/* By reflink where the filesystem can. The name is that of the copy, even if the file changes. */
char *content_copy(const char *directory, int fd, struct content_limits limits, int *ret_pin,
		   GError **error);

typedef bool content_claim_fn(void *context, const char *name);

/* Remove a dead writer's draft, or a file that has no pin, no other link and no claim.
 * @is_claimed may be NULL. Returns whether it did.
 */
bool content_discard(const char *directory, const char *name, content_claim_fn *is_claimed,
		     void *context);
