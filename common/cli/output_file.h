/* Where an export goes. A file gets its name only once it is whole, so a failure or a signal
 * leaves nothing behind and spares what had that name before.
 */
#pragma once

#include "common/base/util.h"

struct output_file {
	FILE *stream;
	char *name;	   /* for messages */
	char *path;	   /* the name that output_file_commit() gives the draft, or NULL */
	char *draft;	   /* leads to the file behind `stream`; NULL if that is the destination */
	char *hidden;	   /* the draft's name, where it must have one */
	FILE *destination; /* what a draft is copied to if it cannot be named, or NULL */
	bool is_part;
};

enum output_flag {
	OUTPUT_BINARY = 1 << 0,	  /* refuse a terminal */
	OUTPUT_SEEKABLE = 1 << 1, /* have a draft even for a pipe */
	OUTPUT_PRIVATE = 1 << 2,  /* closed to other users */
	OUTPUT_PART = 1 << 3, /* of another output, which is still open; it replaces even a link */
};

bool output_is_standard(const char *path);
/* For --json with a @format that is not JSON, which then needs a file. The code is EINVAL. */
bool output_leaves_room_for_json(const char *path, const char *format, GError **error);

/* @path may be a device or a pipe. NULL and "-" are standard output. */
struct output_file *output_file_open(const char *path, unsigned flags, GError **error);
/* Fails if any write did. What was given to undo_add() stays only if this succeeds. */
bool output_file_commit(struct output_file *output, GError **error);
void output_file_free(struct output_file *output);
DEFINE_AUTO(output_file)
