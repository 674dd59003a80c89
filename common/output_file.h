/* Where an export goes. A file gets its name only once it is whole, so a failure leaves nothing
 * behind and spares what had that name before.
 */
#pragma once

#include "common/util.h"

struct output_file {
	FILE *stream;
	char *name;	   /* for messages */
	char *path;	   /* what output_file_commit() renames `draft` to, or NULL */
	char *draft;	   /* the file behind `stream`, or NULL if that is the destination itself */
	FILE *destination; /* what a draft is copied to if it cannot be renamed, or NULL */
};

enum output_flag {
	OUTPUT_BINARY = 1 << 0,	  /* refuse a terminal */
	OUTPUT_SEEKABLE = 1 << 1, /* have a draft even for a pipe */
	OUTPUT_PRIVATE = 1 << 2,  /* closed to other users */
};

bool output_is_standard(const char *path);
/* For --json with a @format that is not JSON, which then needs a file. The code is EINVAL. */
bool output_leaves_room_for_json(const char *path, const char *format, GError **error);

/* @path may be a device or a pipe. NULL and "-" are standard output. */
struct output_file *output_file_open(const char *path, unsigned flags, GError **error);
/* Fails if any write did. */
bool output_file_commit(struct output_file *output, GError **error);
void output_file_free(struct output_file *output);
DEFINE_AUTO(output_file)
