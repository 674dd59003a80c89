/* Giving the images of a slice their rows in ID.raw, and their links in the stage. */
#pragma once

#include "daemon/history/copier.h"
#include "daemon/history/output.h"

struct image_rows;

struct image_rows *image_rows_new(const struct slice_output *output, struct copier *copier);
void image_rows_free(struct image_rows *rows);
DEFINE_AUTO(image_rows)

/* Say that @image will be used. Waits for its copy, for a limited time in all. */
void image_rows_need(struct image_rows *rows, struct image *image);
/* Write the rows. Images that turned out to be the same file share one. */
bool image_rows_write(struct image_rows *rows, GError **error);

/* Make @change, a mapping of @image, refer to its row. */
void image_rows_resolve(const struct image_rows *rows, const struct image *image,
			struct change *change);
