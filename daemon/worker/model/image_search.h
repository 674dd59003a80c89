/* Finding the files that a session names but does not hold. */
#pragma once

#include "daemon/worker/model/images.h"

/* Give @image its content, copied into the pool and @directory, or else its state and problem.
 * Fails only if a file that was found cannot be kept.
 */
bool image_search(struct image *image, const char *directory, const struct decode_options *options,
		  GError **error);

/* What to tell the user if the file that @image was read from is cut short; else NULL. */
char *image_shortfall_advice(const struct image *image);
/* What to tell the user about an image whose code does not fit the trace. */
char *image_mismatch_advice(const struct image *image);

/* Where to read the very file that was mapped, if the session has no copy of it, or NULL. */
const char *image_find_in_place(const struct image *image);
bool image_is_in_symfs(const struct image *image, const struct decode_options *options);
