/* What the daemon knows of one mapped thing. The event loop makes and frees images; the keeper's
 * threads fill in their outcome.
 */
#pragma once

#include "daemon/history/mapped_file.h"
#include "daemon/history/space.h"
#include "daemon/history/watches.h"

enum image_kind {
	KIND_FILE,
	KIND_VDSO,
	KIND_ANONYMOUS, /* read at a snapshot */
	KIND_JITDUMP,	/* likewise */
	KIND_BPF,
};

struct image {
	struct image_handle handle;
	enum image_kind kind;
	struct sideband_file file; /* owns its path */

	/* Under the keeper's lock until `settled`, which is atomic. Then they do not change. */
	struct sighting sighting; /* the latest */
	char *content, *missing;
	char *build_id;
	GBytes *code;	 /* of BPF programs, which are small and many, in place of `content` */
	int64_t read_ns; /* when `code` was read */
	struct watch *watch;
	bool settled;

	int64_t expires_ns; /* atomic: mappings from this time on are of another image */
};

static inline struct image *image_of(const struct mapping *mapping)
{
	return (struct image *)mapping->image;
}

static inline bool image_is_settled(const struct image *image)
{
	return __atomic_load_n(&image->settled, __ATOMIC_ACQUIRE);
}

static inline void image_expire(struct image *image, int64_t at_ns)
{
	__atomic_store_n(&image->expires_ns, at_ns, __ATOMIC_RELAXED);
}
