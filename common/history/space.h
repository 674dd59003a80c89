/* An address space: mappings that do not overlap, in a persistent search tree.
 *
 * NULL is the empty space. A space never changes while anybody else holds it, so a fork, or a
 * version kept for later, is one more reference: O(1). Mapping copies the O(log n) nodes on its
 * path that are shared, and reuses the rest. References may be taken and dropped on any thread.
 */
#pragma once

#include "common/base/util.h"

struct space;

enum image_role {
	IMAGE_EXACT,	 /* the bytes that ran, if there are any */
	IMAGE_LATE,	 /* read after the fact */
	IMAGE_ANONYMOUS, /* memory that a process wrote: its bytes come from CHANGE_CODE */
};

/* What a space knows of an image. Its owner may free it once nothing uses it. */
struct image_handle {
	int users; /* atomic */
	enum image_role role;
};

struct mapping {
	uint64_t start, end, offset;
	struct image_handle *image;
	int64_t since_ns; /* when it was last seen to be so */
};

void image_hold(struct image_handle *image);
void image_release(struct image_handle *image);

struct space *space_ref(struct space *space);
void space_free(struct space *space);
DEFINE_AUTO(space)

/* Replace what @mapping overlaps, or only remove it if mapping->image is NULL. */
void space_map(struct space **space, const struct mapping *mapping);

/* The mapping that holds @address, or NULL. Narrows [*@start, *@end) to that mapping, or to the
 * hole.
 */
const struct mapping *space_find(const struct space *space, uint64_t address, uint64_t *start,
				 uint64_t *end);

/* The first mapping that ends after @address, or NULL. */
const struct mapping *space_next(const struct space *space, uint64_t address);

#define SPACE_FOR_EACH_IN(each, space, from, until)                  \
	for (const struct mapping *(each) = space_next(space, from); \
	     (each) && (each)->start < (until); (each) = space_next(space, (each)->end))
#define SPACE_FOR_EACH(each, space) SPACE_FOR_EACH_IN(each, space, 0, UINT64_MAX)
