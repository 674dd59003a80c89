/* Removing what unfinished work has made, however the process ends.
 *
 * A file without a name needs none of this; a directory has no such form. So a child process holds
 * the list, and acts when this one has gone. For single-threaded callers.
 */
#pragma once

/* @path, a file or a directory, is about to be made. Later paths are removed first. */
void undo_add(const char *path);
/* The work is done: keep what was added. */
void undo_forget(void);
/* Remove it now. */
void undo_run(void);
