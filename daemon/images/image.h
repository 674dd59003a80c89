/* What the daemon knows of one mapped thing. The event loop makes and frees images; the keeper's
 * threads fill in their outcome.
 */
#pragma once

#include "common/base/file_stamp.h"
#include "common/history/state.h"
#include "daemon/images/mapped_file.h"
#include "daemon/images/watches.h"

enum image_kind {
	KIND_FILE,
	KIND_VDSO,
	KIND_ANONYMOUS, /* read at a snapshot */
	KIND_JITDUMP,	/* likewise */
	KIND_BPF,
};

struct tracked_image {
	struct image_handle handle;
	enum image_kind kind;
	struct sideband_file file; /* owns its path */
	bool scanned;		   /* as in its first sighting */

	/* Under the copier's lock until `settled`, which is atomic. Then they do not change. */
	struct sighting sighting; /* the latest */
	char *build_id;
	GBytes *code;	 /* of BPF programs, which are small and many, in place of a copy */
	int64_t read_ns; /* when `code` was read */
	struct file_stamp stamp;
	bool identified; /* the mapped file was opened, and had `stamp` */
	bool settled;

	/* Under the copier's lock, since a copy can fail or be lost, and is then tried again. */
	struct held_file *held_file;
	char *content;	/* once it is known, also without a copy */
	char *missing;	/* why the last try failed */
	uint64_t space; /* that a copy takes */
	bool retrying;
	bool borrowed;	  /* it is held only until a session has linked it */
	int64_t retry_us; /* not before this time of g_get_monotonic_time() */

	struct file_watch *watch; /* atomic; set once */
	int64_t expires_ns;	  /* atomic: mappings from this time on are of another image */
};

static inline struct tracked_image *image_of(const struct mapping *mapping)
{
	return (struct tracked_image *)mapping->image;
}

static inline bool image_is_settled(const struct tracked_image *image)
{
	return __atomic_load_n(&image->settled, __ATOMIC_ACQUIRE);
}

static inline struct file_watch *image_watch(const struct tracked_image *image)
{
	return __atomic_load_n(&image->watch, __ATOMIC_ACQUIRE);
}

/* When the file was overwritten in place, or 0. */
static inline int64_t image_time_written(const struct tracked_image *image)
{
	const struct file_watch *watch = image_watch(image);

	return watch ? __atomic_load_n(&watch->written_ns, __ATOMIC_RELAXED) : 0;
}

/* Where the file that @process has at @mapping can be opened now. */
static inline struct sighting image_sighting_in(const struct mapping *mapping,
						const struct process *process)
{
	const struct life *life = process->running.head ? process->running.head->data : NULL;

	return (struct sighting){ .pid = process->pid,
				  .tid = life ? life->thread.tid : process->pid,
				  .parent_pid = process->parent_pid,
				  .start = mapping->start,
				  .end = mapping->end,
				  .scanned = image_of(mapping)->scanned };
}

static inline void image_expire(struct tracked_image *image, int64_t at_ns)
{
	__atomic_store_n(&image->expires_ns, at_ns, __ATOMIC_RELAXED);
}
