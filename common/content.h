/* Files named by their content: the first 160 bits of its SHA-256, in hexadecimal. */
#pragma once

#include "common/util.h"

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

/* The same for the whole of @fd, by reflink where the filesystem can. The name is that of the
 * copy, even if the file changes meanwhile. Fails with code EFBIG beyond @max_size bytes.
 */
char *content_add_fd(const char *directory, int fd, uint64_t max_size, int *ret_pin,
		     GError **error);

typedef bool content_claim_fn(void *context, const char *name);

/* Remove a dead writer's draft, or a file that has no pin, no other link and no claim.
 * @is_claimed may be NULL. Returns whether it did.
 */
bool content_discard(const char *directory, const char *name, content_claim_fn *is_claimed,
		     void *context);
