/* Lending the worker a file that has no copy, and that its user may be unable to reach: in a
 * container, or in a closed directory.
 */
#pragma once

#include "daemon/images/mapped_file.h"

struct tracked_image;
struct loan;

struct loan *loan_new(const struct tracked_image *image, const struct sighting *sighting);
void loan_free(struct loan *loan);

/* These two wait for the file's filesystem, but not for one that is dead. */

/* Is the file at its path, for any user to read? */
bool loan_is_needless(const struct loan *loan);
/* A descriptor of the file, if it is still in place, or -1. @loan may be NULL. */
int loan_open(const struct loan *loan);
