/* Giving the images of a slice their rows in ID.raw, and their links in the stage. */
#pragma once

#include "daemon/images/copier.h"
#include "daemon/images/needs.h"
#include "daemon/images/output.h"

struct image_rows;

/* With a NULL @needs, every image is linked. */
struct image_rows *image_rows_new(const struct slice_output *output, struct copier *copier,
				  struct held_files *held_files, const struct needs *needs);
void image_rows_free(struct image_rows *rows);
DEFINE_AUTO(image_rows)

/* Give @image a row. If it is needed, this waits for its copy, for a limited time in all. */
void image_rows_add(struct image_rows *rows, struct tracked_image *image);
/* Link the copies that there are. */
bool image_rows_link(struct image_rows *rows, GError **error);
/* Try once more to copy the rest, and write the rows. Images that turned out to be the same file
 * share one.
 */
bool image_rows_write(struct image_rows *rows, GError **error);
/* Of the needed files that are left without a copy, the one to lend to the worker, or NULL. */
struct loan *image_rows_choose_loan(const struct image_rows *rows);

/* Make @change, a mapping of @image, refer to its row. */
void image_rows_resolve(const struct image_rows *rows, const struct tracked_image *image,
			struct change *change);
