/* Has backtrail-fetch get the debug files that a decode lacked. */
#pragma once

#include "daemon/config/config.h"

/* @output is the worker's, from decoding the raw file at @raw_path. Blocks, and logs what fails.
 * Returns whether the cache has gained a file.
 */
bool fetch_wanted_names(const struct config *config, const char *raw_path, const char *output);
