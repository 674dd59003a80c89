/* What the daemon and backtrail-fetch say to one another: lines of a word and a value. The request
 * ends with its stream, and the reply has a line for each build that was asked of a server.
 */
#pragma once

#include <string.h>

#include "common/base/util.h"

#define DEFAULT_DEBUG_CACHE "/var/cache/backtrail"
/* A file in the cache is named by its build id and this. */
#define DEBUG_CACHE_SUFFIX ".debug"

#define FETCH_CACHE "cache "   /* a directory */
#define FETCH_SERVER "server " /* a URL */
#define FETCH_BUILD "build "   /* a build id; the most wanted come first */

#define FETCH_DONE "fetched "  /* a build id */
#define FETCH_FAILED "failed " /* a cause */

/* For one request. */
#define FETCH_PATIENCE_S 120
#define MAX_FETCHED_BUILDS 32

/* After a decode the worker writes this, and the ids of the images that lack names. */
#define NAMES_WANTED "names wanted:"

static inline bool build_id_is_valid(const char *text)
{
	const size_t length = strspn(text, "0123456789abcdef");

	return length >= 2 && length <= 128 && !text[length];
}
